//! A direct-mapped cache of tensor names as `str`. Messages repeat their names, and making and hashing
//! a new `str` for each would take a seventh of the time to decode many small tensors.

use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

const SLOTS: usize = 4096;
const LONGEST_KEPT: usize = 64;

type Slots = [Option<(String, Py<PyString>)>; SLOTS];

/// A name replaces whichever one has its slot, so no input makes this grow or slow down.
static RECENT: Mutex<Slots> = Mutex::new([const { None }; SLOTS]);

pub struct NameCache(Option<MutexGuard<'static, Slots>>);

impl NameCache {
    /// Never waits: whoever holds the lock may be waiting for the GIL.
    #[inline]
    pub fn open() -> Self {
        Self(RECENT.try_lock().ok())
    }

    /// Sets `dict[name]`.
    #[inline(always)]
    pub fn set_item(&mut self, dict: &Bound<'_, PyDict>, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let slot = self
            .0
            .as_mut()
            .map(|slots| &mut slots[foldhash::fast::FixedState::default().hash_one(name) as usize % SLOTS]);
        if let Some(Some((kept, string))) = &slot
            && kept == name
        {
            return dict.set_item(string, value);
        }
        let string = PyString::from_bytes(dict.py(), name.as_bytes())?;
        if let Some(slot) = slot.filter(|_| name.len() <= LONGEST_KEPT) {
            *slot = Some((name.to_owned(), string.clone().unbind()));
        }
        dict.set_item(string, value)
    }
}
