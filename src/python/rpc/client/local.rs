//! The native half of `Server.predict`: a client that needs no connection.

use std::sync::Weak;
use std::task::{self, Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::time::Instant;

use super::inputs;
use super::options::CallOptions;
use super::results::{Outcome, exception, to_python};
use crate::client::deadline_in;
use crate::codec::Direction;
use crate::protocols::common::Host;
use crate::protocols::local::{self, LocalRequest};
use crate::python::rpc::headers::header_map;
use crate::python::rpc::literals::take_declared_dtypes;
use crate::python::rpc::process::ThisProcess;
use crate::python::rpc::waking::{Waker, park, with_thread_waker};
use crate::python::rpc::work::current_waiter;
use crate::transport::{Result, Status};

/// How soon Ctrl-C interrupts a wait.
const HEARTBEAT: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct LocalClient(pub ThisProcess<Weak<Host>>);

#[pymethods]
impl LocalClient {
    /// The inputs are copied, so that the callee may change them.
    fn start(
        &self,
        inputs: &Bound<'_, PyAny>,
        options: &Bound<'_, PyDict>,
        is_stream: bool,
        is_blocking: bool,
    ) -> PyResult<LocalCall> {
        let host = self.0.get("server")?.upgrade().ok_or_else(|| PyRuntimeError::new_err("the server has stopped"))?;
        let CallOptions { header, headers, timeout, .. } = CallOptions::read(options)?;
        let mut arrays = inputs::take(inputs, false)?.0;
        if let Ok(model) = host.models.find(&header.model, header.version.as_ref(), header.label.as_deref())
            && let Ok(signature) = model.signature(&header.signature)
            && let Err(misfit) =
                take_declared_dtypes(inputs, &mut arrays, signature.inputs.as_ref(), Direction::Request)
        {
            // As a client's call would end, since the value may be the outer caller's.
            return Err(exception(inputs.py(), &Status::invalid_argument(misfit.to_string()))?);
        }
        let request = LocalRequest {
            header,
            deadline: timeout.and_then(deadline_in),
            inputs: arrays,
            headers: header_map(headers)?,
            waiter: current_waiter(inputs.py(), is_blocking)?,
            is_stream,
        };
        let call = Some(local::LocalCall::start(host, request));
        Ok(LocalCall(Mutex::new(State { call, is_stream, reader: None })))
    }
}

/// As `Pending`. Any thread may cancel it.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct LocalCall(Mutex<State>);

struct State {
    /// Until it has ended.
    call: Option<local::LocalCall>,
    is_stream: bool,
    reader: Option<task::Waker>,
}

impl State {
    fn poll(&mut self, reader: &task::Waker) -> Poll<Option<Result<Outcome>>> {
        let Some(call) = &mut self.call else { return Some(Err(Status::cancelled("the call has ended"))).into() };
        let reply = call.poll(&mut Context::from_waker(reader));
        match reply {
            Poll::Pending => self.reader = Some(reader.clone()),
            Poll::Ready(Some(Ok(_))) if self.is_stream => {}
            Poll::Ready(_) => self.call = None,
        }
        reply.map_ok(Outcome::Outputs)
    }
}

#[pymethods]
impl LocalCall {
    /// The next result, or None at the end. A signal's exception cancels the call.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        loop {
            // The first poll wakes a worker, which must find the GIL free.
            let step = py.detach(|| {
                let heartbeat = Instant::now() + HEARTBEAT;
                loop {
                    let mut state = self.0.lock();
                    let reply = with_thread_waker(|waker| state.poll(waker));
                    if reply.is_ready() || Instant::now() >= heartbeat {
                        return reply;
                    }
                    let deadline = state.call.as_ref().and_then(local::LocalCall::deadline);
                    drop(state);
                    park(Some(deadline.map_or(heartbeat, |deadline| deadline.min(heartbeat))));
                }
            });
            match step {
                Poll::Ready(outcome) => return to_python(py, outcome),
                Poll::Pending => py.check_signals().inspect_err(|_| self.cancel())?,
            }
        }
    }

    /// Like `wait`, but NotImplemented if `waker` will say when to ask again. It does not tell of a timeout.
    fn poll<'py>(&self, py: Python<'py>, waker: &Waker) -> PyResult<Bound<'py, PyAny>> {
        let reply = self.0.lock().poll(&waker.0);
        match reply {
            Poll::Ready(outcome) => to_python(py, outcome),
            Poll::Pending => Ok(py.NotImplemented().into_bound(py)),
        }
    }

    /// Has its reader poll again.
    fn wake(&self) {
        self.0.lock().reader.take().into_iter().for_each(task::Waker::wake);
    }

    fn cancel(&self) {
        if self.0.lock().call.take().is_some() {
            self.wake();
        }
    }
}
