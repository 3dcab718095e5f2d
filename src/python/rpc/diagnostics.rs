//! The core's log messages, for Python's `logging`.

use log::Level;
use pyo3::prelude::*;

use crate::transport::diagnostics;

/// The messages since the last call, each with the number of its level.
#[pyfunction]
pub fn take_log() -> Vec<(u8, String)> {
    let number = |level| match level {
        Level::Error => 40,
        Level::Warn => 30,
        _ => 20,
    };
    diagnostics::take().into_iter().map(|(level, text)| (number(level), text)).collect()
}
