//! The `tensorwire._native` module: the only part of the crate that knows Python.

mod array;
mod bytes_object;
mod codec;
mod errors;
mod gil;
mod message;
#[cfg(feature = "server")]
mod rpc;
mod weights;

use pyo3::exceptions::PyValueError;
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

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(descriptors, module)?)?;
    codec::register(module)?;
    #[cfg(feature = "server")]
    add_submodule(module, "rpc", rpc::register)?;
    add_submodule(module, "weights", weights::register)?;
    add_submodule(module, "message", message::register)
}
