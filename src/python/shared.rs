//! Python's `bytes` as Rust's `Bytes`, without a copy.

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// The result may be dropped on any thread: PyO3 defers the release until the GIL is next held.
pub fn share(bytes: &Bound<'_, PyBytes>) -> Bytes {
    Bytes::from_owner(PyBackedBytes::from(bytes.clone()))
}
