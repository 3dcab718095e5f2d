//! Tensor names as `str`. Messages repeat their names, and making and hashing a new `str` for each
//! takes a seventh of the time to decode a small tensor.

use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};

use foldhash::fast::FixedState;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::codec::Text;

const SLOTS: usize = 4096;
const LONGEST_KEPT: usize = 64;

type Slots = [Option<(Text, Py<PyString>)>; SLOTS];

/// A name replaces whichever one has its slot, so no input makes this grow or slow down.
static RECENT: Mutex<Slots> = Mutex::new([const { None }; SLOTS]);

pub struct NameCache(Option<MutexGuard<'static, Slots>>);

impl NameCache {
    /// Never waits: whoever holds the lock may be waiting for the GIL.
    #[inline]
    pub fn open() -> Self {
        Self(RECENT.try_lock().ok())
    }

    #[inline]
    pub fn get<'py>(&mut self, py: Python<'py>, name: &Text) -> PyResult<Bound<'py, PyString>> {
        let create = || PyString::from_bytes(py, name.as_bytes());
        let Some(slots) = self.0.as_mut().filter(|_| name.len() <= LONGEST_KEPT) else { return create() };
        match &mut slots[FixedState::default().hash_one(name) as usize % SLOTS] {
            Some((kept, string)) if kept == name => Ok(string.bind(py).clone()),
            slot => Ok(slot.insert((name.clone(), create()?.unbind())).1.bind(py).clone()),
        }
    }
}
