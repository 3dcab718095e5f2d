//! Makes Python's `bytes`, and shares them with Rust.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use bytes::Bytes;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::wire::Output;

/// Huge pages pay when large messages are made over and over, as requests are. For one that is
/// made once, such as a saved model, they measured slower on a virtual machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    Ordinary,
    Huge,
}

/// The result may be dropped on any thread: PyO3 defers the release until the GIL is next held.
pub fn share(bytes: &Bound<'_, PyBytes>) -> Bytes {
    Bytes::from_owner(PyBackedBytes::from(bytes.clone()))
}

/// Like `as_bytes`, which under the stable ABI makes two calls into the interpreter.
#[allow(unsafe_code)]
#[inline]
pub fn contents<'a>(bytes: &'a Bound<'_, PyBytes>) -> &'a [u8] {
    // SAFETY: a `bytes` has `ob_size` bytes, which never change or move while it lives.
    unsafe {
        slice::from_raw_parts(ffi::PyBytes_AsString(bytes.as_ptr()).cast(), ffi::Py_SIZE(bytes.as_ptr()) as usize)
    }
}

/// Like `PyBytes::new`, which panics where this raises `MemoryError`.
#[allow(unsafe_code)]
#[inline]
pub fn new_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the call copies a valid slice, and returns a new reference or sets an exception.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as _)) }
}

/// `size` bytes that are not zeroed first. `fill` writes all of them, or fails.
#[allow(unsafe_code)]
#[inline]
pub fn filled_bytes<'py>(
    py: Python<'py>,
    size: usize,
    pages: Pages,
    fill: impl FnOnce(&mut Output) -> PyResult<()>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: given null, CPython allocates `size` bytes for us to fill. Nothing else sees the
    // object until they are checked to be full.
    let (bytes, memory) = unsafe {
        let bytes = Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(ptr::null(), size as isize))?;
        let start = ffi::PyBytes_AsString(bytes.as_ptr()).cast::<MaybeUninit<u8>>();
        (bytes, slice::from_raw_parts_mut(start, size))
    };
    if pages == Pages::Huge {
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(memory);
    }
    let mut out = Output::new(memory);
    fill(&mut out)?;
    assert_eq!(out.remaining(), 0, "bytes are returned only when they are full");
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
