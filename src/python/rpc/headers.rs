//! Metadata to and from Python.

use http::{HeaderMap, HeaderName, HeaderValue};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub fn header_map(metadata: Vec<(String, Vec<u8>)>) -> PyResult<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (key, value) in metadata {
        let invalid = |part| PyValueError::new_err(format!("metadata {key:?}: the {part} is not valid in a header"));
        let name = HeaderName::try_from(&key).map_err(|_| invalid("key"))?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid("value"))?;
        headers.try_append(name, value).map_err(|error| PyValueError::new_err(format!("metadata: {error}")))?;
    }
    Ok(headers)
}

pub fn header_pairs(headers: &HeaderMap) -> Vec<(&str, &[u8])> {
    headers.iter().map(|(key, value)| (key.as_str(), value.as_bytes())).collect()
}
