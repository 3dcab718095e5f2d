//! The drop-in message classes: `crate::message` as Python objects.
//!
//! An object is a short-lived handle on a message or a container. What is rarely called is written
//! in Python, as base classes in `tensorwire.pb2`.
//!
//! Python code may change any message, and may let other threads do so. So none runs while a part
//! of a message is borrowed, and an index is checked after the last that may. Python code runs in a
//! conversion from an object, in a hook, and in the collector, which making a container or an
//! exception can start. Making a number, a string, `bytes` or one of our objects runs none.

mod classes;
mod convert;
mod cpython;
mod formats;
mod hooks;
mod payloads;
mod registry;

use pyo3::prelude::*;

use crate::wire::Outline;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    formats::register(module)?;
    module.add_class::<classes::PyExtension>()?;
    module.add_class::<classes::PyFile>()
}

/// The full name and the wire form of `object`, if it is one of our messages.
pub fn outline(object: &Bound<'_, PyAny>) -> PyResult<Option<(String, Outline)>> {
    let Some(node) = registry::message_of(object) else { return Ok(None) };
    let outline = cpython::catching(|| Ok(cpython::locked(object.py(), node.place().lock_id, || node.outline())))?;
    Ok(Some((node.ty.full_name.clone(), outline)))
}
