//! Allocates our objects. Most live for one expression, so with the GIL a free list keeps the last few
//! blocks, as CPython does for floats.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use pyo3::ffi::{self, PyObject};

/// A header, and the largest payload.
pub const SIZE: usize = size_of::<PyObject>() + 32;

/// An object of [`SIZE`] bytes with one reference, of which only the header is set.
///
/// # Safety
///
/// The thread is attached, and `class` is a heap type that is never freed, with no support for the cycle collector.
pub unsafe fn new_object(class: *mut PyObject) -> Option<NonNull<PyObject>> {
    // SAFETY: the caller's promises. This is how CPython itself would allocate.
    unsafe {
        #[cfg(not(Py_GIL_DISABLED))]
        if let Some(object) = spare::take(class) {
            return Some(object);
        }
        let block = NonNull::new(ffi::PyObject_Malloc(SIZE))?;
        NonNull::new(ffi::PyObject_Init(block.as_ptr().cast(), class.cast()))
    }
}

/// # Safety
///
/// The thread is attached, and the object is from [`new_object`] and has no references left.
pub unsafe fn free_object(object: *mut PyObject) {
    // SAFETY: the caller's promises. An instance owns a reference to its class.
    unsafe {
        #[cfg(not(Py_GIL_DISABLED))]
        if spare::keep(object) {
            return;
        }
        let class = ffi::Py_TYPE(object);
        ffi::PyObject_Free(object.cast());
        ffi::Py_DECREF(class.cast());
    }
}

/// The GIL guards these statics. Counts are changed in place, as the stable ABI of 3.11 has it.
#[cfg(not(Py_GIL_DISABLED))]
mod spare {
    use std::ptr::{NonNull, null_mut};

    use pyo3::ffi::PyObject;

    const MOST: usize = 32;
    static mut BLOCKS: [*mut PyObject; MOST] = [null_mut(); MOST];
    static mut LEN: usize = 0;

    /// # Safety
    ///
    /// As for [`super::new_object`].
    pub unsafe fn take(class: *mut PyObject) -> Option<NonNull<PyObject>> {
        // SAFETY: the caller's promises, and the first `LEN` blocks are ours alone.
        unsafe {
            LEN = LEN.checked_sub(1)?;
            let object = BLOCKS[LEN % MOST];
            (*class).ob_refcnt += 1;
            ((*object).ob_refcnt, (*object).ob_type) = (1, class.cast());
            Some(NonNull::new_unchecked(object))
        }
    }

    /// # Safety
    ///
    /// As for [`super::free_object`].
    pub unsafe fn keep(object: *mut PyObject) -> bool {
        // SAFETY: the caller's promises. This is not the last reference to the class, which is never freed.
        unsafe {
            let has_room = LEN < MOST;
            if has_room {
                (*(*object).ob_type.cast::<PyObject>()).ob_refcnt -= 1;
                BLOCKS[LEN] = object;
                LEN += 1;
            }
            has_room
        }
    }
}
