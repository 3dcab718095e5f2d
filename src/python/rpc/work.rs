//! What a worker sees of a model's queue. The loop that calls the handler is in Python, so no Rust
//! frame lies under a handler that is still running when the interpreter exits.

use std::cell::OnceCell;
use std::sync::{Arc, OnceLock, Weak};
use std::task;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern};
use tokio::time::Instant;

use super::arrays;
use super::caller::{Caller, seconds_until};
use super::trace::{Trace, epoch_nanoseconds};
use super::waking::{Waker, sleep, with_thread_waker};
use crate::python::errors::{EncodeError, Failure};
use crate::python::gil::detach_if_large;
use crate::scheduler::{self, Call, Children, Flow, Model, NoBatch, Signature, Waiter};
use crate::tensor::Arrays;
use crate::transport::{Code, Result, Status, busy_poll};

/// An array that was sent without a copy can only be freed under the GIL. So while one is in
/// flight, an idle worker comes back this often.
const COLLECTION_INTERVAL: Duration = Duration::from_millis(500);
/// How long a generator releases the GIL for a stream that is about to start.
const GIL_HANDOVER: Duration = Duration::from_micros(500);

thread_local! {
    /// The calls that block this thread, once an event loop on it has polled a queue.
    static EVENT_LOOP: OnceCell<Arc<Children>> = const { OnceCell::new() };
}

/// A `ContextVar` with the batch that a thread or task works on.
fn current_batch(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let new = || py.import("contextvars")?.call_method1("ContextVar", ("tensorwire batch",)).map(Bound::unbind);
    Ok(VARIABLE.get_or_try_init(py, new)?.bind(py))
}

/// Who waits for a call that this thread or task makes now.
pub fn current_waiter(py: Python<'_>, is_blocking: bool) -> PyResult<Waiter> {
    let event_loop = EVENT_LOOP.with(|blocking| blocking.get().filter(|_| is_blocking).cloned());
    let batch = current_batch(py)?.call_method1(intern!(py, "get"), (py.None(),))?;
    let Ok(Batch { inner, app_task, .. }) = batch.cast::<Batch>().map(Bound::get) else {
        return Ok(Waiter { event_loop, ..Waiter::default() });
    };
    // On any other server, a disconnect leaves an app's tasks alone, and so apps share them among requests.
    let outlives_parent = !is_blocking && app_task.get().is_some_and(|&own| current_task(py) != Some(own));
    Ok(Waiter { parent: inner.lock().as_parent(), event_loop, outlives_parent })
}

/// The address of asyncio's task. A reference would make a cycle through the task's context.
fn current_task(py: Python<'_>) -> Option<usize> {
    static CURRENT_TASK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Some(CURRENT_TASK.import(py, "asyncio", "current_task").ok()?.call0().ok()?.as_ptr().addr())
}

/// Yields batches until its model has been removed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Queue {
    queue: Arc<scheduler::Queue>,
    /// Weak, since the queue ends when its model is dropped.
    pub model: Weak<Model>,
    tracer: OnceLock<Arc<Py<PyAny>>>,
}

impl Queue {
    pub fn of(model: &Arc<Model>) -> Self {
        Self { queue: model.queue.clone(), model: Arc::downgrade(model), tracer: OnceLock::new() }
    }

    fn take(&self, worker: &task::Waker) -> std::result::Result<Batch, NoBatch> {
        match scheduler::Batch::take(&self.queue, worker) {
            Ok(batch) => {
                busy_poll::note_work();
                Ok(Batch::new(batch, self.tracer.get().cloned().map_or(Span::Off, Span::Due)))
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
        self.queue.event_loop.get_or_init(|| EVENT_LOOP.with(|blocking| blocking.get_or_init(Arc::default).clone()));
        match self.take(&waker.0) {
            Ok(batch) => batch.into_bound_py_any(py).map(Some),
            Err(NoBatch::Yet(due)) => due.map_or(f64::INFINITY, seconds_until).into_bound_py_any(py).map(Some),
            Err(NoBatch::Ended) => Ok(None),
        }
    }

    /// As each batch starts, `tracer` gets `(trace, time of arrival)` for its calls. It returns a function that
    /// ends the handler's span, and takes the handler's exception or None.
    fn trace(&self, tracer: Py<PyAny>) {
        self.tracer.get_or_init(|| Arc::new(tracer));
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

#[derive(Default)]
enum Span {
    #[default]
    Off,
    /// With the queue's tracer.
    Due(Arc<Py<PyAny>>),
    /// With the function that ends it.
    Open(Py<PyAny>),
}

/// No Python code runs while its locks are held.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Batch {
    pub inner: Mutex<scheduler::Batch>,
    span: Mutex<Span>,
    /// For a request to a mounted app: the task that runs it.
    app_task: OnceLock<usize>,
}

impl Batch {
    fn new(batch: scheduler::Batch, span: Span) -> Self {
        Self { inner: Mutex::new(batch), span: Mutex::new(span), app_task: OnceLock::new() }
    }

    /// As [`Self::enter`], for the task of a request to a mounted app.
    pub fn enter_app(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.get().app_task.get_or_init(|| current_task(slf.py()).unwrap_or_default());
        Self::enter(slf)
    }

    /// Makes it the parent of the calls and spans that this thread or task makes from now on.
    pub fn enter(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, Self { inner: batch, span, .. }) = (slf.py(), slf.get());
        if !batch.lock().holds_worker() {
            return Ok(());
        }
        current_batch(py)?.call_method1(intern!(py, "set"), (slf,))?;
        let Span::Due(tracer) = std::mem::take(&mut *span.lock()) else { return Ok(()) };
        let traced =
            |(call, arrived, _): (&Arc<Call>, _, _)| Some((Trace(call.trace.clone()?), epoch_nanoseconds(arrived)));
        let calls: Vec<_> = batch.lock().arrivals().filter_map(traced).collect();
        let end = tracer.call1(py, (calls,))?;
        *span.lock() = Span::Open(end);
        Ok(())
    }

    /// Comes before the answer, so that the handler's span lies within the call's.
    fn end_span(&self, error: Option<&Bound<'_, PyAny>>, py: Python<'_>) {
        let span = std::mem::take(&mut *self.span.lock());
        if let Span::Open(end) = span
            && let Err(fault) = end.call1(py, (error,))
        {
            fault.write_unraisable(py, None);
        }
    }

    /// For a servicer or a mounted app, whose batches have one call.
    pub fn only_call(&self) -> PyResult<Arc<Call>> {
        let call = self.inner.lock().calls().next().map(|(call, _)| call.clone());
        call.ok_or_else(|| PyValueError::new_err("the batch has been answered"))
    }

    fn signature(&self) -> Arc<Signature> {
        self.inner.lock().calls().next().map(|(call, _)| call.inference().signature.clone()).unwrap_or_default()
    }

    /// If the outputs are at fault, it tells the callers and then raises.
    fn answer(
        &self,
        outputs: &Bound<'_, PyAny>,
        deliver: fn(&mut scheduler::Batch, Arrays) -> Result<()>,
    ) -> PyResult<()> {
        let fault = match arrays::from_handler(outputs, &self.signature()) {
            Ok(outputs) => deliver(&mut self.inner.lock(), outputs).err(),
            Err(Failure::Data(error)) => self.inner.lock().blame_handler(Status::internal(error.to_string())).err(),
            Err(Failure::Python(error)) => return Err(error),
        };
        fault.map_or(Ok(()), |fault| Err(EncodeError::new_err(fault.message().to_owned())))
    }
}

#[pymethods]
impl Batch {
    /// The handler's inputs, or None if there is nothing left to run.
    fn start<'py>(slf: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (py, this) = (slf.py(), slf.get());
        let work = this.inner.lock().work();
        let refusal = match detach_if_large(py, work, || this.inner.lock().start()) {
            None => return Ok(None),
            Some(Err(refusal)) => refusal,
            Some(Ok(inputs)) => match arrays::to_handler(py, inputs, &this.signature()) {
                Ok(inputs) => return Self::enter(slf).map(|()| Some(inputs)),
                Err(Failure::Data(error)) => error.into(),
                Err(Failure::Python(error)) => return Err(error),
            },
        };
        this.inner.lock().fail(refusal);
        Ok(None)
    }

    /// A batch for each call. This one then only holds the worker, until `end`.
    fn split(slf: &Bound<'_, Self>) -> PyResult<Vec<Self>> {
        Self::enter(slf)?;
        Ok(slf.get().inner.lock().split().into_iter().map(|part| Self::new(part, Span::Off)).collect())
    }

    fn callers(&self) -> Vec<Caller> {
        self.inner.lock().calls().map(|(call, rows)| Caller { call: call.clone(), rows }).collect()
    }

    fn finish(&self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        self.end_span(None, outputs.py());
        self.answer(outputs, scheduler::Batch::finish)
    }

    /// Passes on one reply of a stream.
    fn send(&self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        self.answer(outputs, scheduler::Batch::send)
    }

    /// Ends a stream with a reply that says so.
    fn send_last(&self, outputs: &Bound<'_, PyAny>) -> PyResult<()> {
        self.answer(outputs, scheduler::Batch::send_last)
    }

    /// Passes on a failure that does not end the stream.
    fn send_failure(&self, code: i32, message: &str) {
        self.inner.lock().send_failure(Status::new(Code::from_i32(code), message));
    }

    /// Blocks while the stream's reader lags, and says whether it is still there.
    fn wait_for_reader(&self, py: Python<'_>) -> bool {
        // A quick generator would keep the GIL for milliseconds from a stream that has yet to begin.
        if self.inner.lock().has_newcomer() {
            sleep(py, Some(Instant::now() + GIL_HANDOVER));
        }
        loop {
            match with_thread_waker(|waker| self.inner.lock().flow(waker)) {
                (Flow::Wait, deadline) => sleep(py, deadline),
                (flow, _) => return flow == Flow::Go,
            }
        }
    }

    /// Like `wait_for_reader`, but None instead of blocking. The waker tells of each change.
    fn poll_reader(&self, waker: &Waker) -> Option<bool> {
        Some(self.inner.lock().flow(&waker.0).0).filter(|&flow| flow != Flow::Wait).map(|flow| flow == Flow::Go)
    }

    /// After `poll_reader` gave None: the seconds after which to ask again, unless woken sooner.
    fn seconds_to_wait(&self, waker: &Waker) -> Option<f64> {
        match self.inner.lock().flow(&waker.0) {
            (Flow::Wait, until) => until.map(seconds_until),
            _ => Some(0.0),
        }
    }

    /// Ends a stream.
    fn end(&self, py: Python<'_>) {
        self.end_span(None, py);
        self.inner.lock().end();
    }

    /// None unless it has one call that is still to be answered. Generated if the caller sent none.
    #[getter]
    fn request_id(&self) -> Option<String> {
        self.inner.lock().request_id()
    }

    /// Says whether the failure is final. If not, the calls will run again one by one.
    #[pyo3(signature = (code, message, error = None))]
    fn fail(&self, py: Python<'_>, code: i32, message: &str, error: Option<&Bound<'_, PyAny>>) -> bool {
        self.end_span(error, py);
        self.inner.lock().fail(Status::new(Code::from_i32(code), message))
    }
}
