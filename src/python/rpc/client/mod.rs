//! The native half of `Client` and `AsyncClient`. Every method of theirs starts a [`Pending`] call.

mod grpc;
mod inputs;
mod local;
mod options;
mod pending;
mod results;

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::runtime::{Handle, Runtime};

pub use grpc::{GrpcCall, GrpcChannel};
pub use local::{LocalCall, LocalClient};
use options::{CallOptions, ChannelOptions};
use pending::Engine;
pub use pending::Pending;
use results::Outcome;

use super::headers::header_map;
use super::literals::takes_declared_dtype;
use super::model::duration;
use super::process::{ThisProcess, process_id};
use crate::client::{Channel, ClientCall, Driver, HttpRequest, Transport};
use crate::codec::Direction;
use crate::protocols::common::client::{Load, RemoteOptions, Request, Session};
use crate::scheduler::Method;
use crate::transport::{Compression, start_runtime};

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
    session: Arc<Session>,
    compression: Option<Compression>,
    channel: Arc<Channel>,
    engine: Engine,
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Client(Mutex<ThisProcess<Open>>);

#[pymethods]
impl Client {
    #[new]
    fn new(
        options: &Bound<'_, PyAny>,
        protocol: &str,
        gzip: bool,
        shared_memory: bool,
        is_blocking: bool,
    ) -> PyResult<Self> {
        let (targets, settings) = options.extract::<ChannelOptions>()?.into_parts()?;
        let session = Session::new(protocol, RemoteOptions { transport: settings.transport, shared_memory });
        let open = Open {
            session: Arc::new(session.map_err(PyValueError::new_err)?),
            compression: gzip.then_some(Compression::Gzip),
            channel: Arc::new(Channel::new(&targets, settings)),
            engine: match is_blocking {
                true => Engine::Callers(Arc::new(Driver::start()?)),
                false => Engine::Shared(shared_runtime(options.py())?),
            },
        };
        Ok(Self(Mutex::new(ThisProcess::new(open))))
    }

    /// `method` is the name of the public method. One without inputs ignores them.
    fn start(&self, method: &str, inputs: &Bound<'_, PyAny>, options: &Bound<'_, PyDict>) -> PyResult<Pending> {
        let Open { session, compression, channel, engine } = self.0.lock().get("client")?.clone();
        let CallOptions { header, typed, headers, timeout, wait_for_ready } = CallOptions::read(options)?;
        let mut call =
            ClientCall { compression, ..ClientCall::new(channel, header_map(headers)?, timeout, wait_for_ready) };
        // A blocking caller cannot change its arrays meanwhile, so large ones are sent from where they lie.
        let may_borrow = method == "predict" && matches!(engine, Engine::Callers(_));
        let (values, (inputs, has_borrowed)) = (inputs, inputs::take(inputs, may_borrow)?);
        let literals: Vec<_> = (0..inputs.len())
            .filter(|&at| takes_declared_dtype(values, &inputs[at].0, inputs[at].1.dtype, Direction::Request))
            .collect();
        call.loans = has_borrowed.then(Arc::default);
        let (request, loans) = (Request { header, inputs, typed }, call.loans.clone());
        let outcome = match method {
            "stream" => {
                check_can_stream(&call)?;
                let replies = session.stream(call, request, literals);
                return Ok(Pending::of_many(engine, replies.map_ok(Outcome::Outputs).boxed()));
            }
            "predict" => async move { session.predict(&call, request, &literals).await.map(Outcome::Outputs) }.boxed(),
            "classify" | "regress" => {
                let method = if method == "classify" { Method::Classify } else { Method::Regress };
                async move { session.classify_or_regress(&call, method, request).await.map(Outcome::Outputs) }.boxed()
            }
            "describe" => {
                async move { session.describe(&call, &request.header).await.map(Outcome::Description) }.boxed()
            }
            "ready" => async move { session.is_ready(&call, &request.header).await.map(Outcome::Flag) }.boxed(),
            "wait_until_ready" => {
                async move { session.wait_until_ready(&call, &request.header).await.map(|()| Outcome::Done) }.boxed()
            }
            "close" => async move { session.release(&call).await.map(|()| Outcome::Done) }.boxed(),
            _ => return Err(PyValueError::new_err(format!("a client has no method {method:?}"))),
        };
        Ok(Pending::of_one(engine, outcome, loans))
    }

    /// The body of the reply to a GET. The client's transport must be HTTP.
    fn get(&self, path: String, options: &Bound<'_, PyDict>) -> PyResult<Pending> {
        let Open { channel, engine, .. } = self.0.lock().get("client")?.clone();
        let CallOptions { headers, timeout, .. } = CallOptions::read(options)?;
        let call = ClientCall::new(channel, header_map(headers)?, timeout, false);
        let body = async move { Ok(Outcome::Message(call.within(call.fetch(HttpRequest::get(path))).await?.body)) };
        Ok(Pending::of_one(engine, body, None))
    }

    /// Repeats `requests`, which are pairs of inputs and options. The first one's metadata and timeout are for all.
    fn load(
        &self,
        requests: Vec<(Bound<'_, PyAny>, Bound<'_, PyDict>)>,
        is_stream: bool,
        callers: usize,
        seconds: f64,
        keep: (usize, usize),
    ) -> PyResult<Pending> {
        let Open { session, compression, channel, engine } = self.0.lock().get("client")?.clone();
        let (_, first) = requests.first().ok_or_else(|| PyValueError::new_err("a load needs a request"))?;
        let CallOptions { headers, timeout, .. } = CallOptions::read(first)?;
        let call = ClientCall { compression, ..ClientCall::new(channel, header_map(headers)?, None, false) };
        if is_stream {
            check_can_stream(&call)?;
        }
        let request = |(inputs, options): &(Bound<PyAny>, Bound<PyDict>)| {
            let CallOptions { header, typed, .. } = CallOptions::read(options)?;
            Ok(Request { header, inputs: inputs::take(inputs, false)?.0, typed })
        };
        let requests = requests.iter().map(request).collect::<PyResult<_>>()?;
        let timeout = timeout.and_then(|seconds| duration(seconds).ok());
        let load = Load { requests, is_stream, callers, duration: duration(seconds)?, timeout, keep };
        Ok(Pending::of_one(engine, load.run(session, call).map(|report| Ok(Outcome::Load(report))), None))
    }

    fn close(&self) {
        let open = self.0.lock().take();
        drop(open);
    }
}

fn check_can_stream(call: &ClientCall) -> PyResult<()> {
    match call.channel.settings.transport {
        Transport::Grpc => Ok(()),
        Transport::Http => Err(PyValueError::new_err("stream needs a client with transport=\"grpc\"")),
    }
}
