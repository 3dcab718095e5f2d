//! The instances of our classes. A payload is only reached through its object, by a thread that is
//! attached and has the lock of its tree.

use std::marker::PhantomData;
use std::ptr::NonNull;

use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::free_list;
use super::lock::locked;
use crate::message::{Handle, LockId};

pub type Object<'py> = Bound<'py, PyAny>;
pub type ObjectResult<'py> = PyResult<Object<'py>>;

pub trait Payload: Sized + 'static {
    /// This must need no lock.
    fn lock_id(&self) -> LockId;

    /// Where the payload remembers its object, if it has an identity.
    fn handle(&self) -> Option<&Handle> {
        None
    }
}

#[repr(C)]
pub struct Instance<T> {
    header: PyObject,
    pub payload: T,
}

/// A class whose instances hold a `T`.
pub struct ClassOf<T>(Py<PyType>, PhantomData<fn(T)>);

#[allow(unsafe_code)]
impl<T: Payload> ClassOf<T> {
    /// # Safety
    ///
    /// The instances of `class` are an `Instance<T>` and nothing more, and [`dealloc`] frees them.
    pub unsafe fn new(class: Bound<'_, PyType>) -> Self {
        Self(class.unbind(), PhantomData)
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> &Bound<'py, PyType> {
        self.0.bind(py)
    }

    /// The payload's object: the one that is alive, or else a new one.
    #[inline(always)]
    pub fn wrap<'py>(&self, py: Python<'py>, payload: T) -> ObjectResult<'py> {
        // SAFETY: a handle is set only below, and `dealloc` clears it, under the lock, before the object goes.
        if let Some(object) = payload.handle().and_then(Handle::get).and_then(|object| unsafe { revive(py, object) }) {
            return Ok(object);
        }
        // SAFETY: the class has this layout and no support for the cycle collector, so this is how
        // CPython itself would allocate. Both fields are set before anything can see the object.
        unsafe {
            const { assert!(size_of::<Instance<T>>() <= free_list::SIZE) };
            let object = free_list::new_object(self.0.as_ptr()).ok_or_else(|| PyMemoryError::new_err(()))?;
            if let Some(handle) = payload.handle() {
                handle.set(Some(object.cast()));
            }
            let object = object.as_ptr();
            (&raw mut (*object.cast::<Instance<T>>()).payload).write(payload);
            #[cfg(Py_GIL_DISABLED)]
            ffi::PyUnstable_EnableTryIncRef(object);
            Ok(Bound::from_owned_ptr(py, object))
        }
    }

    /// The payload of an instance of this class or of a subclass.
    pub fn payload<'a>(&self, object: &'a Object<'_>) -> Option<&'a T> {
        // SAFETY: both are live objects. Only `wrap` makes instances, so the payload is there.
        unsafe {
            (ffi::PyObject_TypeCheck(object.as_ptr(), self.0.as_ptr().cast()) != 0)
                .then(|| &(*object.as_ptr().cast::<Instance<T>>()).payload)
        }
    }
}

/// A new reference, unless another thread has dropped the last one and waits to free the object.
///
/// # Safety
///
/// [`ClassOf::wrap`] made the object, and its memory has not been freed.
#[allow(unsafe_code)]
unsafe fn revive(py: Python<'_>, object: NonNull<()>) -> Option<Object<'_>> {
    let object = object.as_ptr().cast();
    // SAFETY: the caller's promise. With the GIL, nothing runs between the last reference and `dealloc`.
    unsafe {
        #[cfg(Py_GIL_DISABLED)]
        return (ffi::PyUnstable_TryIncRef(object) != 0).then(|| Bound::from_owned_ptr(py, object));
        #[cfg(not(Py_GIL_DISABLED))]
        return Some(Bound::from_borrowed_ptr(py, object));
    }
}

/// # Safety
///
/// For CPython to call, once, on an object that [`ClassOf::wrap`] made with a `T`.
#[allow(unsafe_code)]
pub unsafe extern "C" fn dealloc<T: Payload>(object: *mut PyObject) {
    // SAFETY: the caller's promise. An instance owns a reference to its class.
    unsafe {
        let payload = (&raw const (*object.cast::<Instance<T>>()).payload).read();
        if let Some(handle) = payload.handle() {
            locked(Python::assume_attached(), payload.lock_id(), || {
                handle.set(handle.get().filter(|noted| cfg!(Py_GIL_DISABLED) && noted.as_ptr() != object.cast()));
            });
        }
        free_list::free_object(object);
        drop(payload);
    }
}
