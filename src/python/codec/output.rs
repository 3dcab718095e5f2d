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
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(memory);
    detach_if_large(py, size, || plan.write(&mut Output::new(memory))).map_err(encode_error)?;
    Ok(bytes)
}

/// Faulting in fresh memory 4 KiB at a time costs several times the copy that fills it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[inline]
fn ask_for_huge_pages(memory: &mut [MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    if memory.len() >= 2 * HUGE_PAGE {
        let skipped = memory.as_ptr().align_offset(HUGE_PAGE);
        let pages = &mut memory[skipped..];
        // SAFETY: the range is ours, and this advice changes no contents. It may be refused, harmlessly.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}
