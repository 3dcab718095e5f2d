//! TLS settings from Python.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::transport::tls::Pem;

pub type PemParts = (Option<Vec<u8>>, Option<Vec<u8>>, Option<Vec<u8>>);

pub fn pem((cert, key, ca): PemParts) -> Pem {
    Pem { cert, key, ca }
}

pub fn tls_error(error: Box<dyn std::error::Error>) -> PyErr {
    PyValueError::new_err(format!("tls: {error}"))
}
