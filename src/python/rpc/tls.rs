//! TLS settings from Python.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::transport::tls::{Pem, PemFile};

#[derive(FromPyObject)]
pub struct PemParts {
    cert: Option<PemPart>,
    key: Option<PemPart>,
    ca: Option<PemPart>,
}

#[derive(FromPyObject)]
struct PemPart {
    contents: Vec<u8>,
    path: Option<PathBuf>,
}

pub fn pem(PemParts { cert, key, ca }: PemParts) -> Pem {
    let file = |PemPart { contents, path }| PemFile { contents, path };
    Pem { cert: cert.map(file), key: key.map(file), ca: ca.map(file) }
}

pub fn tls_error(error: Box<dyn std::error::Error>) -> PyErr {
    PyValueError::new_err(format!("tls: {error}"))
}
