//! The drop-in message classes.

use pyo3::prelude::*;

use crate::wire::Outline;

pub fn register(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}

/// The full name and the wire form of `object`, if it is one of our messages.
pub fn outline(_object: &Bound<'_, PyAny>) -> PyResult<Option<(String, Outline)>> {
    Ok(None)
}
