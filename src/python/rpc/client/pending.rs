//! A call under way. A blocking caller runs it, and an event loop is woken for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::results::{Outcome, to_python};
use crate::client::{Driver, Loans};
use crate::python::rpc::process::ThisProcess;
use crate::python::rpc::waking::Waker;
use crate::transport::{Result, Status};

/// Who runs a client's connections.
#[derive(Clone)]
pub enum Engine {
    Callers(Arc<Driver>),
    Shared(Handle),
}

struct Work {
    outcomes: BoxStream<'static, Result<Outcome>>,
    has_more_than_one: bool,
    loans: Option<Arc<Loans>>,
    engine: Engine,
}

impl Work {
    fn poll(&mut self, runtime: &Handle, waker: &std::task::Waker) -> Poll<Option<Result<Outcome>>> {
        let _context = runtime.enter();
        self.outcomes.poll_next_unpin(&mut Context::from_waker(waker))
    }

    /// Cancels what has not ended. After this, nothing reads the caller's arrays.
    fn end(self, is_cut_short: bool) {
        drop(self.outcomes);
        if let Engine::Callers(driver) = &self.engine {
            if is_cut_short {
                driver.flush();
            }
            self.loans.inspect(|loans| driver.recall(loans));
        }
    }
}

/// The work is absent once it has ended, and while a thread waits for it.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Pending(Mutex<ThisProcess<Work>>);

impl Pending {
    pub(super) fn of_one(
        engine: Engine,
        outcome: impl Future<Output = Result<Outcome>> + Send + 'static,
        loans: Option<Arc<Loans>>,
    ) -> Self {
        let outcomes = match &engine {
            Engine::Callers(_) => outcome.into_stream().boxed(),
            Engine::Shared(runtime) => Task(runtime.spawn(outcome)).into_stream().boxed(),
        };
        Self(Mutex::new(ThisProcess::new(Work { outcomes, has_more_than_one: false, loans, engine })))
    }

    /// Its reader polls it, so nothing is read ahead but what the connection's window holds.
    pub(super) fn of_many(engine: Engine, outcomes: BoxStream<'static, Result<Outcome>>) -> Self {
        Self(Mutex::new(ThisProcess::new(Work { outcomes, has_more_than_one: true, loans: None, engine })))
    }

    fn take(&self) -> PyResult<Work> {
        let mut slot = self.0.lock();
        slot.get("call")?;
        slot.take().ok_or_else(|| PyRuntimeError::new_err("the call is closed"))
    }

    fn deliver<'py>(
        &self,
        py: Python<'py>,
        work: Work,
        outcome: Option<Result<Outcome>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if work.has_more_than_one && matches!(outcome, Some(Ok(_))) {
            self.put_back(work);
        }
        to_python(py, outcome)
    }

    fn put_back(&self, work: Work) {
        *self.0.lock() = ThisProcess::new(work);
    }
}

#[pymethods]
impl Pending {
    /// The next result, or None at the end. A signal's exception cancels the call.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut work = self.take()?;
        let engine = work.engine.clone();
        // A reply that has arrived is taken without giving up the GIL.
        if let Engine::Shared(runtime) = &engine
            && let Poll::Ready(outcome) = work.poll(runtime, std::task::Waker::noop())
        {
            return self.deliver(py, work, outcome);
        }
        loop {
            let step = py.detach(|| {
                let outcome = match &engine {
                    Engine::Callers(driver) => driver.advance(Pin::new(&mut work.outcomes.next())),
                    Engine::Shared(runtime) => {
                        runtime.block_on(async { timeout(Driver::HEARTBEAT, work.outcomes.next()).await.ok() })
                    }
                };
                let Some(outcome) = outcome else { return Err(work) };
                match outcome {
                    Some(Ok(_)) if work.has_more_than_one => self.put_back(work),
                    _ => work.end(matches!(outcome, Some(Err(_)))),
                }
                Ok(outcome)
            });
            match step {
                Ok(outcome) => return to_python(py, outcome),
                Err(unfinished) => work = unfinished,
            }
            if let Err(signal) = py.check_signals() {
                py.detach(|| work.end(true));
                return Err(signal);
            }
        }
    }

    /// For an async client: like `wait`, but NotImplemented if `waker` will say when to ask again.
    fn poll<'py>(&self, py: Python<'py>, waker: &Waker) -> PyResult<Bound<'py, PyAny>> {
        let mut work = self.take()?;
        let Engine::Shared(runtime) = work.engine.clone() else {
            return Err(PyRuntimeError::new_err("a blocking call must be waited for"));
        };
        match work.poll(&runtime, &waker.0) {
            Poll::Ready(outcome) => self.deliver(py, work, outcome),
            Poll::Pending => {
                self.put_back(work);
                Ok(py.NotImplemented().into_bound(py))
            }
        }
    }

    fn cancel(&self, py: Python<'_>) {
        let work = self.0.lock().take();
        if let Some(work) = work {
            py.detach(|| work.end(true));
        }
    }
}

/// A task that ends when this is dropped.
struct Task(JoinHandle<Result<Outcome>>);

impl Future for Task {
    type Output = Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|ended| ended.unwrap_or_else(|error| Err(Status::internal(error.to_string()))))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
