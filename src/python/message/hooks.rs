//! Calls `tensorwire.pb2._hooks`, for whatever involves Google's package or numpy.

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::cpython::ObjectResult;
use crate::message::{MessageType, ParseError, TooDeep};

pub fn call<'py>(py: Python<'py>, name: &str, arguments: impl PyCallArgs<'py>) -> ObjectResult<'py> {
    static HOOKS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    HOOKS
        .get_or_try_init(py, || py.import("tensorwire.pb2._hooks").map(Bound::unbind))?
        .bind(py)
        .call_method1(name, arguments)
}

#[cold]
fn exception(py: Python<'_>, kind: &str, message: String) -> PyErr {
    call(py, "exception", (kind, message)).map_or_else(|error| error, PyErr::from_value)
}

pub fn decode_error(py: Python<'_>, ty: &MessageType, error: &ParseError) -> PyErr {
    exception(py, "DecodeError", format!("Error parsing message with type '{}': {error}", ty.full_name))
}

pub fn encode_error(py: Python<'_>, ty: &MessageType, problem: &str) -> PyErr {
    exception(py, "EncodeError", format!("Message {} {problem}", ty.full_name))
}

impl From<TooDeep> for PyErr {
    #[cold]
    fn from(error: TooDeep) -> Self {
        PyRecursionError::new_err(error.to_string())
    }
}
