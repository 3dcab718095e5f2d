//! Control calls, as the Python threads that answer them see them.

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use tokio::sync::{mpsc, oneshot};

use super::caller::Caller;
use crate::protocols::common::control::{self, Answer, Command, Unserved};
use crate::transport::{Code, Result, Status};

/// Yields `(method, arguments, reply)` until the server has closed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct ControlCalls(pub Mutex<mpsc::Receiver<control::ControlCall>>);

#[pymethods]
impl ControlCalls {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<(&'static str, Bound<'py, PyTuple>, ControlReply)>> {
        let next_wanted = || std::iter::from_fn(|| self.0.lock().blocking_recv()).find(|call| !call.reply.is_closed());
        let Some(control::ControlCall { command, reply }) = py.detach(next_wanted) else { return Ok(None) };
        let (method, arguments) = match command {
            Command::Index => ("unavailable", PyTuple::empty(py)),
            Command::Metrics => ("render", PyTuple::empty(py)),
            Command::Load(name) => ("load", (name,).into_pyobject(py)?),
            Command::Unload(name, with_needed) => ("unload", (name, with_needed).into_pyobject(py)?),
            Command::Upload(weights, call) => {
                ("upload", (PyBytes::new(py, &weights), Caller { call, rows: 1 }).into_pyobject(py)?)
            }
        };
        Ok(Some((method, arguments, ControlReply(Mutex::new(Some(reply))))))
    }
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct ControlReply(Mutex<Option<oneshot::Sender<Result<Answer>>>>);

impl ControlReply {
    fn send(&self, outcome: Result<Answer>) {
        let _ = self.0.lock().take().map(|reply| reply.send(outcome));
    }
}

#[pymethods]
impl ControlReply {
    fn finish(&self, unserved: Vec<Unserved>) {
        self.send(Ok(Answer { unserved, ..Answer::default() }));
    }

    fn finish_with_metrics(&self, metrics: String) {
        self.send(Ok(Answer { metrics, ..Answer::default() }));
    }

    fn fail(&self, code: i32, message: &str) {
        self.send(Err(Status::new(Code::from_i32(code), message)));
    }
}
