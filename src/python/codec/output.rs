//! Writes a planned message straight into a new `bytes`.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::codec::Plan;
use crate::python::errors::encode_error;
use crate::python::gil::detach_if_large;
use crate::wire::Output;

#[allow(unsafe_code)]
#[inline]
pub fn to_bytes<'py>(py: Python<'py>, plan: &Plan) -> PyResult<Bound<'py, PyAny>> {
    let size = plan.size();
    // SAFETY: given null, CPython allocates `size` bytes for us to fill. Nothing else sees the
    // object unless `write` succeeds, which means that it filled them all.
    let (bytes, memory) = unsafe {
        let bytes = Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(ptr::null(), size as isize))?;
        let start = ffi::PyBytes_AsString(bytes.as_ptr()).cast::<MaybeUninit<u8>>();
        (bytes, slice::from_raw_parts_mut(start, size))
    };
    detach_if_large(py, size, || plan.write(&mut Output::new(memory))).map_err(encode_error)?;
    Ok(bytes)
}
