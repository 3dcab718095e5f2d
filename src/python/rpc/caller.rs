//! What a handler sees of one call: its header, its deadline and whether anyone still waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::time::Instant;

use super::headers::{header_map, header_pairs};
use crate::codec::Parameters;
use crate::scheduler::Call;

pub fn seconds_until(instant: Instant) -> f64 {
    instant.saturating_duration_since(Instant::now()).as_secs_f64()
}

/// Below zero once the deadline has passed.
pub fn seconds_left(call: &Call) -> Option<f64> {
    call.origin.deadline.map(|deadline| seconds_until(deadline) - deadline.elapsed().as_secs_f64())
}

/// One call in a batch.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Caller {
    pub call: Arc<Call>,
    #[pyo3(get)]
    pub rows: usize,
}

#[pymethods]
impl Caller {
    #[getter]
    fn protocol(&self) -> &str {
        self.call.inference().protocol
    }

    #[getter]
    fn method(&self) -> &str {
        self.call.inference().method.name()
    }

    #[getter]
    fn signature(&self) -> &str {
        &self.call.inference().signature.name
    }

    #[getter]
    fn id(&self) -> &str {
        &self.call.inference().header.id
    }

    #[getter]
    fn outputs(&self) -> &[String] {
        &self.call.inference().header.outputs
    }

    #[getter]
    fn parameters(&self) -> &Parameters {
        &self.call.inference().header.parameters
    }

    #[getter]
    fn input_parameters(&self) -> &BTreeMap<String, Parameters> {
        &self.call.inference().header.input_parameters
    }

    #[getter]
    fn output_parameters(&self) -> &BTreeMap<String, Parameters> {
        &self.call.inference().header.output_parameters
    }

    #[getter]
    fn headers(&self) -> Vec<(&str, &[u8])> {
        header_pairs(&self.call.origin.headers)
    }

    #[getter]
    fn seconds_left(&self) -> Option<f64> {
        seconds_left(&self.call)
    }

    fn is_cancelled(&self) -> bool {
        self.call.is_cancelled()
    }

    fn set_reply_headers(&self, headers: Vec<(String, Vec<u8>)>) -> PyResult<()> {
        match self.call.set_reply_headers(header_map(headers)?) {
            true => Ok(()),
            false => Err(PyRuntimeError::new_err("reply metadata must be set before the first reply")),
        }
    }
}
