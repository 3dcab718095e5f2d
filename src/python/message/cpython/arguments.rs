//! The arguments of a method call.

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, Py_ssize_t, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::object::{Object, ObjectResult};
use super::trampoline::borrow;

pub struct Arguments<'a, 'py> {
    pub positional: &'a [Object<'py>],
    names: Option<&'a Bound<'py, PyTuple>>,
    named: &'a [Object<'py>],
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn keywords(&self) -> impl Iterator<Item = (Borrowed<'a, 'py, PyAny>, &'a Object<'py>)> {
        self.named.iter().enumerate().map(|(index, value)| {
            let name = self.names.and_then(|names| names.get_borrowed_item(index).ok());
            (name.expect("each value has a name"), value)
        })
    }

    /// Matches the arguments with parameters, all of them optional.
    pub fn optional<const N: usize>(&self, parameters: [&str; N]) -> PyResult<[Option<&'a Object<'py>>; N]> {
        let mut values = std::array::from_fn(|index| self.positional.get(index));
        if self.positional.len() > N || self.names.is_some() {
            self.match_keywords(&parameters, &mut values)?;
        }
        Ok(values)
    }

    pub fn required<const N: usize>(&self, parameters: [&str; N]) -> PyResult<[&'a Object<'py>; N]> {
        let values = self.optional(parameters)?;
        match values.iter().position(Option::is_none) {
            Some(index) => Err(missing_argument(parameters[index])),
            None => Ok(values.map(|value| value.expect("none is missing"))),
        }
    }

    /// A method with no parameters and no result.
    pub fn act(&self, py: Python<'py>, action: impl FnOnce()) -> ObjectResult<'py> {
        self.optional([])?;
        action();
        Ok(py.None().into_bound(py))
    }

    #[inline(never)]
    fn match_keywords(&self, parameters: &[&str], values: &mut [Option<&'a Object<'py>>]) -> PyResult<()> {
        if self.positional.len() > parameters.len() {
            let (most, given) = (parameters.len(), self.positional.len());
            return Err(PyTypeError::new_err(format!("expected at most {most} arguments, got {given}")));
        }
        for (name, value) in self.keywords() {
            let name: &str = name.extract()?;
            match parameters.iter().position(|&parameter| parameter == name) {
                Some(index) if values[index].is_none() => values[index] = Some(value),
                _ => return Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'"))),
            }
        }
        Ok(())
    }
}

#[cold]
pub fn missing_argument(name: &str) -> PyErr {
    PyTypeError::new_err(format!("missing required argument '{name}'"))
}

/// # Safety
///
/// These are the arguments of a vector call that outlasts the result.
#[allow(unsafe_code)]
pub unsafe fn arguments<'a, 'py>(
    py: Python<'py>,
    values: *const *mut PyObject,
    count: Py_ssize_t,
    names: &'a *mut PyObject,
) -> Arguments<'a, 'py> {
    // SAFETY: `values` has `count` objects and then one for each name, and a `Bound` is a bare pointer.
    unsafe {
        let total = count + if names.is_null() { 0 } else { ffi::PyTuple_Size(*names) };
        let values = if total == 0 { &[] } else { std::slice::from_raw_parts(values.cast(), total as usize) };
        let (positional, named) = values.split_at(count as usize);
        Arguments { positional, names: borrow(py, names).map(|names| names.cast_unchecked()), named }
    }
}
