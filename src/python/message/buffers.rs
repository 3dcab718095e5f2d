//! Python's memory, without a copy: `bytes` that a message holds, and vectors that it reads.

use std::ptr::NonNull;

use bytes::Bytes;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::call::Object;
use crate::message::Foreign;
use crate::python::bytes_object::share;

/// An exact `bytes` object that a message refers to. Releasing it runs no Python code.
pub struct HeldBytes {
    object: Bound<'static, PyBytes>,
    contents: NonNull<[u8]>,
}

#[allow(unsafe_code)]
impl HeldBytes {
    pub fn new(bytes: Bound<'_, PyBytes>) -> Self {
        let contents = NonNull::from(bytes.as_bytes());
        // SAFETY: this goes into a payload, which only an attached thread uses or drops.
        Self { object: bytes.unbind().into_bound(unsafe { Python::assume_attached() }), contents }
    }

    pub fn object<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.object.as_unbound().bind(py).clone().into_any()
    }
}

#[allow(unsafe_code)]
impl Foreign for HeldBytes {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the object is held, and the contents of `bytes` neither move nor change.
        unsafe { self.contents.as_ref() }
    }

    fn share(&self) -> Bytes {
        share(&self.object)
    }
}

/// Shows `read` the `struct` format, the item size and the contents of a contiguous vector.
/// Returns `None` for any other object. `read` must not run Python code.
#[allow(unsafe_code)]
pub fn with_vector<R>(object: &Object<'_>, read: impl FnOnce(&[u8], usize, &[u8]) -> Option<R>) -> Option<R> {
    struct Release<'a>(&'a mut ffi::Py_buffer);
    impl Drop for Release<'_> {
        fn drop(&mut self) {
            // SAFETY: this is made once for a view that was filled, within a call that is attached.
            unsafe { ffi::PyBuffer_Release(self.0) }
        }
    }
    let mut view = ffi::Py_buffer::new();
    // SAFETY: a view that was filled is valid until its one release, and with these flags it has a
    // format, and `len` contiguous bytes.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), &mut view, ffi::PyBUF_C_CONTIGUOUS | ffi::PyBUF_FORMAT) != 0 {
            ffi::PyErr_Clear();
            return None;
        }
        let Release(view) = &Release(&mut view);
        if view.ndim != 1 || view.len <= 0 || view.format.is_null() {
            return None;
        }
        let contents = std::slice::from_raw_parts(view.buf.cast(), view.len as usize);
        read(std::ffi::CStr::from_ptr(view.format).to_bytes(), view.itemsize as usize, contents)
    }
}
