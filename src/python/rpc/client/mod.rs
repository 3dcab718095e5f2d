//! The native half of `Client` and `AsyncClient`. Every method of theirs starts a [`Pending`] call.

mod inputs;
mod options;
mod pending;
mod results;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::runtime::{Handle, Runtime};
use tokio::time::Instant;

use options::{Options, Question};
use pending::Engine;
pub use pending::Pending;
use results::Outcome;

use super::headers::header_map;
use super::process::{ThisProcess, process_id};
use crate::client::{Channel, ClientCall, Driver, Transport};
use crate::protocols::common::client::{Remote, Request, means_not_ready, wait_until_ready};
use crate::protocols::{self, Protocol, kserve};
use crate::python::exit;
use crate::scheduler::Method;
use crate::transport::{Code, Result, Status, start_runtime};

/// The network threads of all async clients: started on first use in each process, and never
/// stopped. `_attached` keeps a fork from finding the lock held.
fn shared_runtime(_attached: Python<'_>) -> PyResult<Handle> {
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut slot = RUNTIME.lock();
    let runtime = match *slot {
        Some((pid, runtime)) if pid == process_id() => runtime,
        _ => Box::leak(Box::new(start_runtime()?)),
    };
    *slot = Some((process_id(), runtime));
    Ok(runtime.handle().clone())
}

/// Each call under way holds a clone, so closing the client lets them end.
#[derive(Clone)]
struct Open {
    protocol: &'static Protocol,
    remote: Arc<dyn Remote>,
    channel: Arc<Channel>,
    engine: Engine,
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Client(Mutex<ThisProcess<Open>>);

#[pymethods]
impl Client {
    #[new]
    fn new(options: &Bound<'_, PyAny>) -> PyResult<Self> {
        exit::protect_thread();
        let (py, options) = (options.py(), options.extract::<Options>()?);
        let (protocol, remote) = options.remote()?;
        let is_blocking = options.is_blocking;
        let channel = Arc::new(options.into_channel()?);
        let engine =
            if is_blocking { Engine::Callers(Arc::new(Driver::start()?)) } else { Engine::Shared(shared_runtime(py)?) };
        Ok(Self(Mutex::new(ThisProcess::new(Open { protocol, remote: remote.into(), channel, engine }))))
    }

    /// `method` is the name of the public method. One without inputs ignores them.
    fn start(&self, method: &str, inputs: &Bound<'_, PyAny>, question: &Bound<'_, PyDict>) -> PyResult<Pending> {
        exit::protect_thread();
        let Open { protocol, remote, channel, engine } = self.0.lock().get("client")?.clone();
        let Question { header, typed, headers, timeout, wait_for_ready } = Question::read(question)?;
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut call = ClientCall {
            channel,
            headers: header_map(headers)?,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            wait_for_ready,
            may_retry: true,
            loans: None,
        };
        // A blocking caller cannot change its arrays meanwhile, so large ones are sent from where they lie.
        let may_borrow = method == "predict" && matches!(engine, Engine::Callers(_));
        let (inputs, has_borrowed) = inputs::take(inputs, may_borrow)?;
        call.loans = has_borrowed.then(Arc::default);
        let (request, loans) = (Request { header, inputs, typed }, call.loans.clone());
        let outcome = match method {
            "stream" if call.channel.settings.transport == Transport::Http => {
                return Err(PyValueError::new_err("stream needs a client with transport=\"grpc\""));
            }
            "stream" => {
                let replies = kserve::client::stream(call, request).map_ok(Outcome::Outputs).map_err(|failure| {
                    advised(failure, || {
                        "stream needs Triton's ModelStreamInfer, which Triton and tensorwire have".into()
                    })
                });
                return Ok(Pending::of_many(engine, replies.boxed()));
            }
            "predict" => async move { call.within(remote.predict(&call, request)).await.map(Outcome::Outputs) }.boxed(),
            "classify" | "regress" => {
                let method = if method == "classify" { Method::Classify } else { Method::Regress };
                async move { call.within(remote.classify_or_regress(&call, method, request)).await.map(Outcome::Outputs) }.boxed()
            }
            "describe" => {
                async move { call.within(remote.describe(&call, &request.header)).await.map(Outcome::Description) }
                    .boxed()
            }
            "ready" => async move { is_ready(call.within(remote.check_ready(&call, &request.header)).await) }.boxed(),
            "wait_until_ready" => {
                async move { wait_until_ready(&*remote, &call, &request.header).await.map(|()| Outcome::Done) }.boxed()
            }
            "close" => async move { call.within(remote.release(&call).map(|()| Ok(Outcome::Done))).await }.boxed(),
            _ => return Err(PyValueError::new_err(format!("a client has no method {method:?}"))),
        };
        let outcome = outcome.map(|outcome| outcome.map_err(|failure| advised(failure, || other_protocols(protocol))));
        Ok(Pending::of_one(engine, outcome, loans))
    }

    fn close(&self) {
        let open = self.0.lock().take();
        drop(open);
    }
}

fn is_ready(checked: Result<()>) -> Result<Outcome> {
    match checked {
        Err(failure) if !means_not_ready(&failure) => Err(failure),
        checked => Ok(Outcome::Ready(checked.is_ok())),
    }
}

/// Adds advice if the server lacks the method or the route, which each kind of server words its own way.
fn advised(failure: Status, advice: impl FnOnce() -> String) -> Status {
    let text = failure.message().to_lowercase();
    let is_unknown_to_server = match failure.code() {
        Code::Unimplemented => text.is_empty() || text.contains("method") || text.contains("service"),
        Code::NotFound => text.starts_with("http 404") || text == "not found",
        _ => false,
    };
    if !is_unknown_to_server {
        return failure;
    }
    let said = if text.is_empty() { "the server lacks the method" } else { failure.message() };
    Status::with_metadata(failure.code(), format!("{said}; {}", advice()), failure.metadata().clone())
}

fn other_protocols(own: &Protocol) -> String {
    let own = own.name;
    let others = protocols::with_clients().map(|(protocol, _)| protocol.name).filter(|&name| name != own);
    let others: Vec<_> = others.map(|name| format!("protocol={name:?}")).collect();
    format!(
        "this client speaks {own}, so check the address or try {} (Triton and MLServer speak kserve)",
        others.join(", ")
    )
}
