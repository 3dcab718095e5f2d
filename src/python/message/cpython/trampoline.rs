//! Calls a safe Rust function from a C slot.
//!
//! These slots do not tell PyO3 that the thread is attached, so it would put off releasing a `Py`
//! or a `PyErr`: functions hold `Bound` references, and either return an error or pass it to
//! [`discard`].

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use pyo3::exceptions::{PyMemoryError, PySystemError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::lock::locked;
use super::object::{Instance, Object, Payload};
use crate::message::memory::OutOfMemory;

/// Turns running out of memory, or a panic, into an exception.
pub fn catching<R>(body: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(exception_for(payload)))
}

#[cold]
fn exception_for(payload: Box<dyn Any + Send>) -> PyErr {
    match payload.is::<OutOfMemory>() {
        true => PyMemoryError::new_err(()),
        false => PySystemError::new_err("tensorwire panicked; please report what it printed"),
    }
}

/// Drops an error now.
#[cold]
#[allow(unsafe_code)]
pub fn discard(_py: Python<'_>, error: PyErr) {
    // SAFETY: the token shows that this thread is attached.
    unsafe { Python::attach_unchecked(|_| drop(error)) }
}

/// Calls the closure `F`. It captures nothing and so has no size, and its type is enough to call it.
pub struct Trampoline<T, F>(PhantomData<(T, F)>);

#[allow(unsafe_code)]
impl<T: Payload, F: Copy> Trampoline<T, F> {
    /// Runs the body of a slot, and turns an error or a panic into an exception and `failure`.
    ///
    /// # Safety
    ///
    /// The thread is attached, and a value of `F` has existed.
    pub unsafe fn guard<'py, R>(failure: R, body: impl FnOnce(Python<'py>, F) -> PyResult<R>) -> R {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: the caller's promises; a `Copy` type of no size has one value, with no bytes.
        let (py, function) = unsafe { (Python::assume_attached(), ptr::dangling::<F>().read()) };
        catching(|| body(py, function)).unwrap_or_else(|error| {
            raise(py, error);
            failure
        })
    }

    /// [`Self::guard`] for a slot of an instance, with the lock of its tree.
    ///
    /// # Safety
    ///
    /// As for `guard`, and `this` is an instance that holds a `T` and outlives the call.
    pub unsafe fn enter<'py, R>(
        this: *mut PyObject,
        failure: R,
        body: impl FnOnce(Python<'py>, &T, F) -> PyResult<R>,
    ) -> R {
        // SAFETY: the caller's promises.
        unsafe { Self::enter_unlocked(this, failure, |py, this, f| locked(py, this.lock_id(), || body(py, this, f))) }
    }

    /// # Safety
    ///
    /// As for [`Self::enter`], and `body` takes the lock before it looks into the payload.
    pub unsafe fn enter_unlocked<'py, R>(
        this: *mut PyObject,
        failure: R,
        body: impl FnOnce(Python<'py>, &T, F) -> PyResult<R>,
    ) -> R {
        // SAFETY: the caller's promises.
        unsafe { Self::guard(failure, |py, function| body(py, &(*this.cast::<Instance<T>>()).payload, function)) }
    }
}

#[cold]
#[allow(unsafe_code)]
fn raise(_py: Python<'_>, error: PyErr) {
    // SAFETY: the token shows that this thread is attached.
    unsafe { Python::attach_unchecked(|py| error.restore(py)) }
}

/// # Safety
///
/// `pointer` is null, or an object that outlives the result.
#[allow(unsafe_code)]
pub unsafe fn borrow<'a, 'py>(py: Python<'py>, pointer: &'a *mut PyObject) -> Option<&'a Object<'py>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { Bound::ref_from_ptr(py, pointer) })
}
