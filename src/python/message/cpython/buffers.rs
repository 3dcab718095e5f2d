//! Python's memory: `bytes` that a message holds, vectors that it reads, and large objects that it fills.

use std::ptr::NonNull;

use bytes::Bytes;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use smallvec::SmallVec;

use super::object::{Object, ObjectResult};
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

/// Like `PyByteArray::new`, which panics where this raises `MemoryError`.
#[allow(unsafe_code)]
pub fn new_bytearray<'py>(py: Python<'py>, bytes: &[u8]) -> ObjectResult<'py> {
    // SAFETY: the call copies a valid slice, and returns a new reference or sets an exception.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyByteArray_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as _))
    }
}

/// Like `PyList::new`, which panics where this raises `MemoryError`.
#[allow(unsafe_code)]
pub fn new_list<'py>(py: Python<'py>, items: SmallVec<[Object<'py>; 8]>) -> ObjectResult<'py> {
    // SAFETY: each slot of the new list takes over a reference before any Python code can run.
    unsafe {
        let list = Bound::from_owned_ptr_or_err(py, ffi::PyList_New(items.len() as _))?;
        for (index, item) in items.into_iter().enumerate() {
            ffi::PyList_SetItem(list.as_ptr(), index as _, item.into_ptr());
        }
        Ok(list)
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
