//! The native half of `tensorwire.grpc`'s channels: calls to any method, with messages as bytes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::options::ChannelOptions;
use super::pending::{Engine, Pending};
use super::results::Outcome;
use super::shared_runtime;
use crate::client::{BackgroundCall, Channel, ClientCall, Driver, GrpcMethod, Progress};
use crate::python::rpc::headers::header_map;
use crate::python::rpc::process::ThisProcess;
use crate::python::rpc::servicer::{compression_numbered, framed};
use crate::transport::{Code, Status};

type Headers = Vec<(String, Vec<u8>)>;

/// The metadata, the timeout, `wait_for_ready` and grpcio's number for the compression.
#[derive(FromPyObject)]
struct CallSettings(Headers, Option<f64>, bool, u8);

impl CallSettings {
    fn on(self, channel: Arc<Channel>) -> PyResult<ClientCall> {
        let Self(headers, timeout, wait_for_ready, compression) = self;
        let call = ClientCall::new(channel, header_map(headers)?, timeout, wait_for_ready);
        Ok(ClientCall { compression: compression_numbered(compression), ..call })
    }
}

/// A connection belongs to one runtime, so blocking calls and background calls each have theirs.
struct Open {
    blocking: Arc<Channel>,
    /// Started by the first blocking call.
    driver: OnceLock<Arc<Driver>>,
    background: Arc<Channel>,
    /// Each call under way holds a receiver.
    closed: watch::Sender<bool>,
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct GrpcChannel(Mutex<ThisProcess<Open>>);

#[pymethods]
impl GrpcChannel {
    #[new]
    fn new(options: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (targets, mut settings) = options.extract::<ChannelOptions>()?.into_parts()?;
        settings.limit.option = "grpc.max_receive_message_length";
        let [blocking, background] = [(); 2].map(|()| Arc::new(Channel::new(&targets, settings.clone())));
        let open = Open { blocking, driver: OnceLock::new(), background, closed: watch::Sender::new(false) };
        Ok(Self(Mutex::new(ThisProcess::new(open))))
    }

    /// A unary call, which the thread that waits for it runs. Its result is that of `GrpcCall.finished`.
    fn unary(&self, path: &str, request: &Bound<'_, PyBytes>, settings: &Bound<'_, PyAny>) -> PyResult<Pending> {
        let (method, request, settings) =
            (method(path, false)?, framed(request, false)?, settings.extract::<CallSettings>()?);
        let slot = self.0.lock();
        let open = slot.get("channel")?;
        let driver = match open.driver.get() {
            Some(driver) => driver,
            None => Driver::start().map(|driver| open.driver.get_or_init(|| Arc::new(driver)))?,
        };
        let call = Progress::of_unary(settings.on(open.blocking.clone())?, method, request, open.closed.subscribe());
        Ok(Pending::of_one(Engine::Callers(driver.clone()), call.map(|progress| Ok(Outcome::Progress(progress))), None))
    }

    /// Starts a call in the background. Without a `path` it only connects, and without a `request` it takes a stream.
    fn start(
        &self,
        path: Option<&str>,
        request: Option<&Bound<'_, PyBytes>>,
        streams_replies: bool,
        awaits_credentials: bool,
        settings: &Bound<'_, PyAny>,
    ) -> PyResult<GrpcCall> {
        let (runtime, settings) = (shared_runtime(settings.py())?, settings.extract::<CallSettings>()?);
        let method = path.map(|path| method(path, streams_replies)).transpose()?;
        let request = request.map(|request| framed(request, false)).transpose()?;
        let (authorize, credentials) = awaits_credentials.then(oneshot::channel).unzip();
        let (slot, _context) = (self.0.lock(), runtime.enter());
        let open = slot.get("channel")?;
        let call = settings.on(open.background.clone())?;
        let call = Arc::new(BackgroundCall::spawn(call, method, request, credentials, open.closed.subscribe()));
        Ok(GrpcCall { call: ThisProcess::new(call), authorize: Mutex::new(authorize), runtime: runtime.clone() })
    }

    /// Ends once no call is under way, or after `seconds`.
    fn idle(&self, py: Python<'_>, seconds: f64) -> PyResult<Pending> {
        let closed = self.0.lock().get("channel")?.closed.clone();
        Ok(wait_for(shared_runtime(py)?, Some(seconds), async move { closed.closed().map(|()| Outcome::Done).await }))
    }

    /// Cancels the calls that are under way.
    fn close(&self) {
        let open = self.0.lock().take();
        open.inspect(|open| _ = open.closed.send_replace(true));
    }
}

fn method(path: &str, streams_replies: bool) -> PyResult<GrpcMethod> {
    let parsed = path.parse().ok().filter(|parsed| path.starts_with('/') && parsed == path);
    let path = parsed.ok_or_else(|| PyValueError::new_err(format!("a method is /SERVICE/NAME, not {path:?}")))?;
    Ok(GrpcMethod { path, streams_replies, payload_depth: 0 })
}

/// A wait that its caller polls. It gives None after `seconds`, and cancelling it leaves the call as it is.
fn wait_for(runtime: Handle, seconds: Option<f64>, event: impl Future<Output = Outcome> + Send + 'static) -> Pending {
    let event = async move {
        Ok(match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok()) {
            Some(longest) => timeout(longest, event).await.unwrap_or(Outcome::Done),
            None => event.await,
        })
    };
    Pending::of_many(Engine::Shared(runtime), event.into_stream().boxed())
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct GrpcCall {
    call: ThisProcess<Arc<BackgroundCall>>,
    authorize: Mutex<Option<oneshot::Sender<HeaderMap>>>,
    runtime: Handle,
}

#[pymethods]
impl GrpcCall {
    /// Lets a call that awaits its credentials begin.
    fn authorize(&self, headers: &Bound<'_, PyAny>) -> PyResult<()> {
        let headers = header_map(headers.extract()?)?;
        self.authorize.lock().take().map(|authorize| authorize.send(headers));
        Ok(())
    }

    /// Gives whether the call still takes requests, once it had room for this one. None ends them.
    fn write(&self, request: Option<&Bound<'_, PyBytes>>) -> PyResult<Pending> {
        let (call, request) = (self.call.get("call")?.clone(), request.map(|each| framed(each, false)).transpose()?);
        Ok(wait_for(self.runtime.clone(), None, async move { Outcome::Flag(call.write(request).await) }))
    }

    /// Gives the next of a stream of replies, or None after the last.
    fn read(&self) -> PyResult<Pending> {
        let call = self.call.get("call")?.clone();
        Ok(wait_for(
            self.runtime.clone(),
            None,
            async move { call.read().await.map_or(Outcome::Done, Outcome::Message) },
        ))
    }

    /// Gives `(code, details, headers, trailers, reply)` once the headers or the status have come.
    fn begun(&self) -> PyResult<Pending> {
        let call = self.call.get("call")?.clone();
        Ok(wait_for(self.runtime.clone(), None, async move { Outcome::Progress(call.progress(false).await) }))
    }

    /// Gives the same once the status has come, or None after `seconds`.
    fn finished(&self, seconds: Option<f64>) -> PyResult<Pending> {
        let call = self.call.get("call")?.clone();
        Ok(wait_for(self.runtime.clone(), seconds, async move { Outcome::Progress(call.progress(true).await) }))
    }

    fn is_done(&self) -> PyResult<bool> {
        Ok(self.call.get("call")?.is_done())
    }

    /// Ends the call with this status. Says whether it had yet to end.
    fn cancel(&self, code: i32, details: &str) -> bool {
        self.call.get("call").is_ok_and(|call| call.cancel(Status::new(Code::from_i32(code), details)))
    }
}
