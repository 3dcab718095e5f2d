//! The `tensorwire._native` module: the only part of the crate that knows Python.

mod array;
mod bytes_object;
mod codec;
mod compiler;
mod config;
mod errors;
mod examples;
mod exit;
mod gil;
mod message;
#[cfg(feature = "server")]
mod rpc;
mod weights;

use pyo3::exceptions::{PyImportError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

/// The serialized `FileDescriptorSet` of a format.
#[pyfunction]
fn descriptors(format: &str) -> PyResult<&'static [u8]> {
    crate::schema::descriptors(format).ok_or_else(|| PyValueError::new_err(format!("no format is named {format:?}")))
}

fn add_submodule(
    parent: &Bound<'_, PyModule>,
    name: &str,
    register: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let full_name = format!("tensorwire._native.{name}");
    let module = PyModule::new(parent.py(), &full_name)?;
    register(&module)?;
    parent.setattr(name, &module)?;
    parent.py().import("sys")?.getattr("modules")?.set_item(full_name, module)
}

/// Classes and caches are kept in statics, and so belong to one interpreter.
#[allow(unsafe_code)]
fn refuse_subinterpreter(_attached: Python<'_>) -> PyResult<()> {
    // SAFETY: an attached thread has an interpreter.
    match unsafe { ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) } {
        0 => Ok(()),
        _ => Err(PyImportError::new_err(
            "tensorwire can be imported only in the main interpreter, not in a subinterpreter",
        )),
    }
}

#[pymodule(gil_used = false)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    refuse_subinterpreter(module.py())?;
    exit::park_threads_that_python_ends();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(descriptors, module)?)?;
    codec::register(module)?;
    #[cfg(feature = "server")]
    add_submodule(module, "rpc", rpc::register)?;
    add_submodule(module, "examples", examples::register)?;
    add_submodule(module, "compiler", compiler::register)?;
    add_submodule(module, "config", config::register)?;
    add_submodule(module, "weights", weights::register)?;
    add_submodule(module, "message", message::register)
}
