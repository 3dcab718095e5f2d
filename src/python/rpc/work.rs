//! What a worker sees of a model's queue. The loop that calls the handler is in Python, so no Rust
//! frame lies under a handler that is still running when the interpreter exits.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::time::Instant;

use super::arrays;
use super::headers::header_map;
use super::waking::{Waker, sleep, with_thread_waker};
use crate::codec::Parameters;
use crate::python::errors::{EncodeError, Failure};
use crate::python::gil::detach_if_large;
use crate::scheduler::{self, Call, Flow, Model, NoBatch, Signature};
use crate::tensor::Arrays;
use crate::transport::{Code, Result, Status, busy_poll};

/// An array that was sent without a copy can only be freed under the GIL. So while one is in
/// flight, an idle worker comes back this often.
const COLLECTION_INTERVAL: Duration = Duration::from_millis(500);
/// How long a generator releases the GIL for a stream that is about to start.
const GIL_HANDOVER: Duration = Duration::from_micros(500);

/// Yields batches until its model has been removed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Queue {
    queue: Arc<scheduler::Queue>,
    /// Weak, since the queue ends when its model is dropped.
    pub model: Weak<Model>,
}

impl Queue {
    pub fn of(model: &Arc<Model>) -> Self {
        Self { queue: model.queue.clone(), model: Arc::downgrade(model) }
    }

    fn take(&self, worker: &task::Waker) -> std::result::Result<Batch, NoBatch> {
        match scheduler::Batch::take(&self.queue, worker) {
            Ok(batch) => {
                busy_poll::note_work();
                Ok(Batch(Mutex::new(batch)))
            }
            Err(NoBatch::Yet(None)) if arrays::are_any_lent() => {
                Err(NoBatch::Yet(Some(Instant::now() + COLLECTION_INTERVAL)))
            }
            Err(none) => Err(none),
        }
    }
}

#[pymethods]
impl Queue {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    /// Keeps the GIL while there is work.
    fn __next__(&self, py: Python<'_>) -> Option<Batch> {
        loop {
            match with_thread_waker(|waker| self.take(waker)) {
                Ok(batch) => return Some(batch),
                Err(NoBatch::Yet(due)) => sleep(py, due),
                Err(NoBatch::Ended) => return None,
            }
        }
    }

    /// A batch; or the seconds after which to ask again, unless woken sooner; or None at the end.
    fn poll<'py>(&self, py: Python<'py>, waker: &Waker) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.take(&waker.0) {
            Ok(batch) => batch.into_bound_py_any(py).map(Some),
            Err(NoBatch::Yet(due)) => due.map_or(f64::INFINITY, seconds_until).into_bound_py_any(py).map(Some),
            Err(NoBatch::Ended) => Ok(None),
        }
    }

    /// For an event loop that has nothing to do: whether to poll again rather than sleep.
    #[staticmethod]
    fn looks_again(py: Python<'_>) -> bool {
        py.detach(busy_poll::looks_again)
    }

    /// About how many batches could be taken now.
    fn takeable(&self) -> usize {
        self.queue.takeable()
    }
}

fn seconds_until(instant: Instant) -> f64 {
    instant.saturating_duration_since(Instant::now()).as_secs_f64()
}

/// Below zero once the deadline has passed.
pub fn seconds_left(call: &Call) -> Option<f64> {
    call.origin.deadline.map(|deadline| seconds_until(deadline) - deadline.elapsed().as_secs_f64())
}

pub fn request_headers(call: &Call) -> Vec<(&str, &[u8])> {
    call.origin.headers.iter().map(|(key, value)| (key.as_str(), value.as_bytes())).collect()
}

/// No Python code runs while its lock is held.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Batch(pub Mutex<scheduler::Batch>);

impl Batch {
    fn signature(&self) -> Arc<Signature> {
        self.0.lock().calls().next().map(|(call, _)| call.inference().signature.clone()).unwrap_or_default()
    }

    /// If the outputs are at fault, it tells the callers and then raises.
    fn answer(
        &self,
        outputs: &Bound<'_, PyAny>,
        deliver: fn(&mut scheduler::Batch, Arrays) -> Result<()>,
    ) -> PyResult<()> {
        let fault = match arrays::from_outputs(outputs) {
            Ok(outputs) => deliver(&mut self.0.lock(), outputs).err(),
            Err(Failure::Data(error)) => {
                Some(Status::internal(error.to_string())).filter(|fault| self.0.lock().fail(fault.clone()))
            }
            Err(Failure::Python(error)) => return Err(error),
        };
        fault.map_or(Ok(()), |fault| Err(EncodeError::new_err(fault.message().to_owned())))
    }
}

#[pymethods]
impl Batch {
    /// The handler's inputs, or None if there is nothing left to run.
    fn start<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let work = self.0.lock().work();
        let refusal = match detach_if_large(py, work, || self.0.lock().start()) {
            None => return Ok(None),
            Some(Err(refusal)) => refusal,
            Some(Ok(inputs)) => match arrays::to_handler(py, inputs, &self.signature()) {
                Ok(inputs) => return Ok(Some(inputs)),
                Err(Failure::Data(error)) => error.into(),
                Err(Failure::Python(error)) => return Err(error),
            },
        };
        self.0.lock().fail(refusal);
        Ok(None)
    }

    fn callers(&self) -> Vec<Caller> {
        self.0.lock().calls().map(|(call, rows)| Caller { call: call.clone(), rows }).collect()
    }

    fn finish(&self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        self.answer(outputs, scheduler::Batch::finish)
    }

    /// Passes on one reply of a stream.
    fn send(&self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        self.answer(outputs, scheduler::Batch::send)
    }

    /// Blocks while the stream's reader lags, and says whether it is still there.
    fn wait_for_reader(&self, py: Python<'_>) -> bool {
        // A quick generator would keep the GIL for milliseconds from a stream that has yet to begin.
        if self.0.lock().has_newcomer() {
            sleep(py, Some(Instant::now() + GIL_HANDOVER));
        }
        loop {
            match with_thread_waker(|waker| self.0.lock().flow(waker)) {
                (Flow::Wait, deadline) => sleep(py, deadline),
                (flow, _) => return flow == Flow::Go,
            }
        }
    }

    /// Like `wait_for_reader`, but None instead of blocking. The waker tells of each change.
    fn poll_reader(&self, waker: &Waker) -> Option<bool> {
        Some(self.0.lock().flow(&waker.0).0).filter(|&flow| flow != Flow::Wait).map(|flow| flow == Flow::Go)
    }

    /// After `poll_reader` gave None: the seconds after which to ask again, unless woken sooner.
    fn seconds_to_wait(&self, waker: &Waker) -> Option<f64> {
        match self.0.lock().flow(&waker.0) {
            (Flow::Wait, until) => until.map(seconds_until),
            _ => Some(0.0),
        }
    }

    /// Ends a stream.
    fn end(&self) {
        self.0.lock().end();
    }

    /// Says whether the failure is final. If not, the calls will run again one by one.
    fn fail(&self, code: i32, message: &str) -> bool {
        self.0.lock().fail(Status::new(Code::from_i32(code), message))
    }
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
        request_headers(&self.call)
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
