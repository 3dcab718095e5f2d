//! What a worker thread sees of a model's queue. The loop that calls the handler is in Python,
//! so no Rust frame lies under a handler that is still running when the interpreter exits.

use std::sync::Arc;
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::arrays;
use crate::codec::Direction;
use crate::python::errors::{EncodeError, Failure};
use crate::python::gil::detach_if_large;
use crate::rpc::{Code, Status};
use crate::server;

/// Yields batches until its model has been removed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Queue(pub Arc<server::Queue>);

#[pymethods]
impl Queue {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    /// Keeps the GIL while there is work.
    fn __next__(&self, py: Python<'_>) -> Option<Batch> {
        self.0.try_take().or_else(|| py.detach(|| self.0.take())).map(Batch)
    }
}

#[pyclass(module = "tensorwire._native.rpc")]
pub struct Batch(server::Batch);

#[pymethods]
impl Batch {
    /// The handler's inputs, or None if there is nothing left to run.
    fn start<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let refusal = match detach_if_large(py, self.0.work(), || self.0.start()) {
            None => return Ok(None),
            Some(Err(refusal)) => refusal,
            Some(Ok(inputs)) => match arrays::to_numpy(py, inputs, Direction::Request) {
                Ok(inputs) => return Ok(Some(inputs)),
                Err(Failure::Data(error)) => error.into(),
                Err(Failure::Python(error)) => return Err(error),
            },
        };
        self.0.fail(refusal);
        Ok(None)
    }

    /// For each call: protocol, signature, id, outputs, parameters, metadata, and seconds left.
    fn calls<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let describe = |server::Call { protocol, signature, header, metadata, deadline }: &server::Call| {
            let metadata: Vec<_> =
                metadata.iter().flatten().map(|(key, value)| (key.as_str(), value.as_bytes())).collect();
            let left = deadline.map(|end| end.saturating_duration_since(Instant::now()).as_secs_f64());
            let protocol = protocol.format().name();
            (protocol, &signature.name, &header.id, &header.outputs, &header.parameters, metadata, left)
                .into_pyobject(py)
        };
        self.0.calls().map(describe).collect()
    }

    /// Answers the calls. If the outputs are at fault, it tells the callers and then raises.
    fn finish(&mut self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        let fault = match arrays::from_outputs(outputs) {
            Ok(outputs) => self.0.finish(outputs).err(),
            Err(Failure::Data(error)) => {
                Some(Status::internal(error.to_string())).filter(|fault| self.0.fail(fault.clone()))
            }
            Err(Failure::Python(error)) => return Err(error),
        };
        fault.map_or(Ok(()), |fault| Err(EncodeError::new_err(fault.message().to_owned())))
    }

    /// Says whether the failure is final. If not, the calls will run again one by one.
    fn fail(&mut self, code: i32, message: &str) -> bool {
        self.0.fail(Status::new(Code::from_i32(code), message))
    }
}
