//! The running server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::client::LocalClient;
use super::control::ControlCalls;
use super::model::{ModelOptions, duration};
use super::process::{ThisProcess, adopt};
use super::tls::{PemParts, pem, tls_error};
use super::trace::EndedCalls;
use super::work::Queue;
use crate::protocols::common::{Access, Config, Host, LogFormat, Traces};
use crate::scheduler::{Definition, Listing, Model, Models, Phase, RepositoryState, Workers};
use crate::server;
use crate::transport::tls::Acceptor;

#[derive(FromPyObject)]
struct Options {
    max_request_bytes: usize,
    max_decoded_bytes: usize,
    max_inflight_bytes: usize,
    max_queued_calls: usize,
    stall_timeout: f64,
    stuck_timeout: Option<f64>,
    tokens: Vec<String>,
    cors: Vec<String>,
    tls: Option<PemParts>,
    access_log: Option<String>,
    metrics_path: Option<String>,
    serves_grpc: bool,
    serves_http: bool,
    serves_metrics: bool,
    http_timeout: Option<f64>,
    tensor_content: bool,
    mmdeploy_compat: bool,
    shared_memory: bool,
    probes_only: bool,
    busy_poll: bool,
}

/// Must be closed: joining threads is no job for a destructor.
#[pyclass(module = "tensorwire._native.rpc")]
pub struct Server {
    server: ThisProcess<server::Server>,
    stuck_after: Option<Duration>,
}

impl Server {
    fn models(&self) -> PyResult<&Models> {
        Ok(&self.host()?.models)
    }

    fn host(&self) -> PyResult<&Host> {
        Ok(self.server.get("server")?.host())
    }

    fn add(&self, model: ModelOptions, listing: Listing) -> PyResult<Arc<Model>> {
        let stall_timeout = Some(self.host()?.config.stall_timeout);
        let workers = Workers { stuck_after: self.stuck_after, stall_timeout, ..Workers::default() };
        Ok(self.models()?.add(model.into_definition(workers)?, listing))
    }
}

#[pymethods]
impl Server {
    #[new]
    fn new(options: Options) -> PyResult<Self> {
        let config = Config {
            max_request_bytes: options.max_request_bytes,
            max_decoded_bytes: options.max_decoded_bytes,
            max_inflight_bytes: options.max_inflight_bytes,
            max_queued_calls: options.max_queued_calls,
            stall_timeout: duration(options.stall_timeout)?,
            tokens: options.tokens,
            cors: options.cors,
            access_log: options
                .access_log
                .map(|format| if format == "json" { LogFormat::Json } else { LogFormat::Text }),
            metrics_path: options.metrics_path,
            serves_grpc: options.serves_grpc,
            serves_http: options.serves_http,
            serves_metrics: options.serves_metrics,
            http_timeout: options.http_timeout.map(duration).transpose()?,
            tensor_content: options.tensor_content,
            mmdeploy_compat: options.mmdeploy_compat,
            shared_memory: options.shared_memory,
            probes_only: options.probes_only,
            busy_poll: options.busy_poll,
        };
        let tls = options.tls.map(|parts| Acceptor::new(pem(parts))).transpose().map_err(tls_error)?;
        let server = ThisProcess::new(server::Server::new(config, tls)?);
        Ok(Self { server, stuck_after: options.stuck_timeout.map(duration).transpose()? })
    }

    /// `tls` is for this socket alone, in place of the server's.
    #[pyo3(signature = (socket, tls = None))]
    fn listen(&self, socket: &Bound<'_, PyAny>, tls: Option<PemParts>) -> PyResult<()> {
        let server = self.server.get("server")?;
        Ok(match tls.map(|parts| Acceptor::new(pem(parts))).transpose().map_err(tls_error)? {
            Some(tls) => server.listen_secure(adopt(socket)?, tls),
            None => server.listen(adopt(socket)?),
        }?)
    }

    fn listen_for_metrics(&self, socket: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.server.get("server")?.listen_for_metrics(adopt(socket)?)?)
    }

    fn serve_only_servicers(&self, max_calls: Option<usize>) -> PyResult<()> {
        self.server.get("server").map(|server| server.serve_only_servicers(max_calls))
    }

    fn add_model(&self, model: ModelOptions) -> PyResult<Queue> {
        let listing = Listing::Named { labels: model.labels.clone(), is_default: model.is_default };
        Ok(Queue::of(&self.add(model, listing)?))
    }

    /// It takes the place of the last upload.
    fn add_uploaded(&self, model: ModelOptions) -> PyResult<Queue> {
        let model = self.add(model, Listing::Unlisted)?;
        *self.host()?.control.uploaded.write() = Some(model.clone());
        Ok(Queue::of(&model))
    }

    /// A queue for some methods of a service.
    fn add_service_queue(&self, service: String, concurrency: usize, is_probe: bool) -> PyResult<Queue> {
        let workers = Workers { count: concurrency, stuck_after: self.stuck_after, ..Workers::default() };
        Ok(Queue::of(&self.models()?.add(Definition::of_service(service, workers), Listing::Service { is_probe })))
    }

    fn add_method(&self, path: String, queue: &Queue, is_probe: bool, streams: (bool, bool)) -> PyResult<()> {
        let model = queue.model.upgrade().ok_or_else(|| PyRuntimeError::new_err("the server has closed"))?;
        let (access, (streams_requests, streams_replies)) =
            (if is_probe { Access::Probe } else { Access::Inference }, streams);
        let method = server::ServicerMethod { model, access, streams_requests, streams_replies };
        self.server.get("server").map(|server| server.add_method(path, method))
    }

    fn mount(&self, prefix: String, queue: &Queue) -> PyResult<()> {
        let model = queue.model.upgrade().ok_or_else(|| PyRuntimeError::new_err("the server has closed"))?;
        self.server.get("server").map(|server| server.mount(prefix, model))
    }

    fn is_built_in(&self, verb: &str, path: &str) -> PyResult<bool> {
        self.server.get("server").map(|server| server.is_built_in(verb, path))
    }

    fn index_calls(&self) -> PyResult<ControlCalls> {
        Ok(ControlCalls(self.host()?.control.index.open().into()))
    }

    fn load_calls(&self) -> PyResult<ControlCalls> {
        Ok(ControlCalls(self.host()?.control.loads.open().into()))
    }

    fn upload_calls(&self) -> PyResult<ControlCalls> {
        Ok(ControlCalls(self.host()?.control.uploads.open().into()))
    }

    fn metrics_calls(&self) -> PyResult<ControlCalls> {
        Ok(ControlCalls(self.host()?.control.metrics.open().into()))
    }

    /// Turns tracing on.
    fn ended_calls(&self) -> PyResult<EndedCalls> {
        let (traces, ended) = Traces::open();
        self.host()?.traces.get_or_init(|| traces);
        Ok(EndedCalls(ended.into()))
    }

    fn local_client(&self) -> PyResult<LocalClient> {
        Ok(LocalClient(ThisProcess::new(Arc::downgrade(self.server.get("server")?.host()))))
    }

    fn describe_service(&self, name: &str, files: Vec<Vec<u8>>) -> PyResult<()> {
        self.server
            .get("server")
            .map(|server| server.describe_service(name, files.into_iter().map(Into::into).collect()))
    }

    fn remove_model(&self, name: &str, version: i64) -> PyResult<()> {
        self.models().map(|models| models.remove(name, version))
    }

    fn set_labels(&self, name: &str, labels: BTreeMap<String, i64>) -> PyResult<()> {
        self.models().map(|models| models.set_labels(name, labels))
    }

    fn set_repository_state(
        &self,
        failures: BTreeMap<String, BTreeMap<i64, String>>,
        is_ready_when_empty: bool,
        holds_readiness: bool,
    ) -> PyResult<()> {
        self.models().map(|models| {
            models.set_repository_state(RepositoryState { failures, is_ready_when_empty, holds_readiness })
        })
    }

    fn set_loading(&self, is_loading: bool) -> PyResult<()> {
        self.models().map(|models| models.enter(if is_loading { Phase::Loading } else { Phase::Serving }))
    }

    /// Until the next `set_loading`.
    fn hold_calls(&self) -> PyResult<()> {
        self.models().map(|models| models.enter(Phase::Starting))
    }

    /// Stops taking connections, and says whether those that are open ended within `timeout`.
    fn drain(&self, py: Python<'_>, timeout: f64, ends_local_calls: bool) -> PyResult<bool> {
        let (server, timeout) = (self.server.get("server")?, duration(timeout)?);
        Ok(py.detach(|| server.drain(timeout, ends_local_calls)))
    }

    fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
        let server = slf.try_borrow_mut()?.server.take();
        slf.py().detach(|| server.map(server::Server::close));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        std::mem::forget(self.server.take());
    }
}
