//! The drop-in message classes: `crate::message` as Python objects.
//!
//! An object is a short-lived handle on a message or a container. What is rarely called is written
//! in Python, as base classes in `tensorwire.pb2`.

mod arguments;
mod arrays;
mod buffers;
mod call;
mod class;
mod convert;
mod extend;
mod fields;
mod file;
mod hooks;
mod map;
mod methods;
mod object;
mod registry;
mod repeated;
mod slices;

use pyo3::prelude::*;

use crate::wire::Outline;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<file::PyFile>()
}

/// The full name and the wire form of `object`, if it is one of our messages.
pub fn outline(object: &Bound<'_, PyAny>) -> PyResult<Option<(String, Outline)>> {
    Ok(object::message_of(object).map(|node| (node.ty.full_name.clone(), node.outline())))
}
