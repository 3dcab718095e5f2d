//! The instances of our classes.
//!
//! Payloads count references without atomics. That is sound because the module asks for the GIL,
//! and a payload is only reached through an object, by a thread that is attached.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::rc::Rc;

use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::call::{Object, Reply};
use crate::message::{Handle, Node};

pub trait Payload: Sized + 'static {
    /// The one base of all the classes that hold this type.
    fn layout(py: Python<'_>) -> PyResult<&'static ClassOf<Self>>;

    /// Where the payload remembers its object, if it has an identity.
    fn handle(&self) -> Option<&Handle> {
        None
    }
}

/// Makes each type a payload. `handle` is given for those that have an identity.
macro_rules! payloads {
    ($($type:ty $(: $handle:path)?),*) => {$(
        impl $crate::python::message::object::Payload for $type {
            #[inline(always)]
            fn layout(py: Python<'_>) -> PyResult<&'static $crate::python::message::object::ClassOf<Self>> {
                static LAYOUT: pyo3::sync::PyOnceLock<$crate::python::message::object::ClassOf<$type>> =
                    pyo3::sync::PyOnceLock::new();
                LAYOUT.get_or_try_init(py, || Class::layout(py))
            }
            $(
                #[inline(always)]
                fn handle(&self) -> Option<&Handle> {
                    Some($handle(self))
                }
            )?
        }
    )*};
}

pub(super) use payloads;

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
    pub fn wrap<'py>(&self, py: Python<'py>, payload: T) -> Reply<'py> {
        if let Some(object) = payload.handle().and_then(Handle::get) {
            // SAFETY: a handle is set only below, and `dealloc` clears it before the object goes.
            return Ok(unsafe { Bound::from_borrowed_ptr(py, object.as_ptr().cast()) });
        }
        // SAFETY: the class has this layout and no support for the cycle collector, so this is how
        // CPython itself would allocate. Both fields are set before anything can see the object.
        unsafe {
            let instance = NonNull::new(ffi::PyObject_Malloc(size_of::<Instance<T>>()).cast::<Instance<T>>())
                .ok_or_else(|| PyMemoryError::new_err(()))?;
            if let Some(handle) = payload.handle() {
                handle.set(Some(instance.cast()));
            }
            (&raw mut (*instance.as_ptr()).payload).write(payload);
            Ok(Bound::from_owned_ptr(py, ffi::PyObject_Init(instance.as_ptr().cast(), self.0.as_ptr().cast())))
        }
    }

    /// The payload of an instance of this class or of a subclass.
    #[inline(always)]
    pub fn payload<'a>(&self, object: &'a Object<'_>) -> Option<&'a T> {
        // SAFETY: both are live objects. Only `wrap` makes instances, so the payload is there.
        unsafe {
            (ffi::PyObject_TypeCheck(object.as_ptr(), self.0.as_ptr().cast()) != 0)
                .then(|| &(*object.as_ptr().cast::<Instance<T>>()).payload)
        }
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
            handle.set(None);
        }
        let class = ffi::Py_TYPE(object);
        ffi::PyObject_Free(object.cast());
        ffi::Py_DECREF(class.cast());
        drop(payload);
    }
}

#[inline]
pub fn message_of<'a>(object: &'a Object<'_>) -> Option<&'a Rc<Node>> {
    Rc::<Node>::layout(object.py()).ok()?.payload(object)
}
