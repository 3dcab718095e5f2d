//! The running server.

use std::collections::BTreeMap;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;

use super::model::{ModelOptions, duration};
use super::process::{ThisProcess, adopt};
use super::tls::{PemParts, pem, tls_error};
use super::work::Queue;
use crate::protocols::common::{Access, Config, LogFormat};
use crate::scheduler::{Definition, Listing, Models, Phase, Workers};
use crate::server;
use crate::transport::tls::Acceptor;

#[derive(FromPyObject)]
struct Options {
    max_request_bytes: usize,
    max_decoded_bytes: usize,
    max_inflight_bytes: usize,
    max_queued_calls: usize,
    stall_timeout: f64,
    tokens: Vec<String>,
    tls: Option<PemParts>,
    access_log: Option<String>,
    metrics_path: Option<String>,
    tensor_content: bool,
    mmdeploy_compat: bool,
    shared_memory: bool,
}

/// A queue for some methods of a service.
#[derive(FromPyObject)]
struct Lane {
    key: String,
    service: String,
    concurrency: usize,
    is_probe: bool,
}

/// Must be closed: joining threads is no job for a destructor.
#[pyclass(module = "tensorwire._native.rpc")]
pub struct Server(ThisProcess<server::Server>);

impl Server {
    fn models(&self) -> PyResult<&Models> {
        Ok(&self.0.get("server")?.host().models)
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
            access_log: options
                .access_log
                .map(|format| if format == "json" { LogFormat::Json } else { LogFormat::Text }),
            metrics_path: options.metrics_path,
            tensor_content: options.tensor_content,
            mmdeploy_compat: options.mmdeploy_compat,
            shared_memory: options.shared_memory,
            ..Config::default()
        };
        let tls = options.tls.map(|parts| Acceptor::new(pem(parts))).transpose().map_err(tls_error)?;
        Ok(Self(ThisProcess::new(server::Server::new(config, tls)?)))
    }

    fn listen(&self, socket: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.get("server")?.listen(adopt(socket)?)?)
    }

    fn add_model(&self, model: ModelOptions, stuck_timeout: Option<f64>) -> PyResult<Queue> {
        let (definition, listing) = model.into_parts(stuck_timeout)?;
        Ok(Queue(self.models()?.add(definition, listing)))
    }

    fn add_lane(&self, lane: Lane, stuck_timeout: Option<f64>) -> PyResult<Queue> {
        let workers = Workers { count: lane.concurrency, stuck_after: stuck_timeout.map(duration).transpose()? };
        let listing = if lane.is_probe { Listing::Hidden(lane.key) } else { Listing::Service(lane.key) };
        Ok(Queue(self.models()?.add(Definition::of_service(lane.service, workers), listing)))
    }

    fn add_method(&self, path: String, lane: Lane, streams_requests: bool) -> PyResult<()> {
        let model = self.models()?.hidden(&lane.key).ok_or_else(|| PyKeyError::new_err(lane.key))?;
        let access = if lane.is_probe { Access::Probe } else { Access::Inference };
        self.0.get("server")?.add_method(path, server::ServicerMethod { model, access, streams_requests });
        Ok(())
    }

    fn describe_service(&self, name: &str, files: Vec<Vec<u8>>) -> PyResult<()> {
        self.0.get("server").map(|server| server.describe_service(name, files.into_iter().map(Into::into).collect()))
    }

    fn remove_model(&self, name: &str, version: i64) -> PyResult<()> {
        self.models().map(|models| models.remove(name, version))
    }

    fn set_labels(&self, name: &str, labels: BTreeMap<String, i64>) -> PyResult<()> {
        self.models().map(|models| models.set_labels(name, labels))
    }

    fn set_loading(&self, is_loading: bool) -> PyResult<()> {
        self.models().map(|models| models.enter(if is_loading { Phase::Loading } else { Phase::Serving }))
    }

    /// Until the next `set_loading`.
    fn hold_calls(&self) -> PyResult<()> {
        self.models().map(|models| models.enter(Phase::Starting))
    }

    /// Stops taking connections, and says whether those that are open ended within `timeout`.
    fn drain(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        let (server, timeout) = (self.0.get("server")?, duration(timeout)?);
        Ok(py.detach(|| server.drain(timeout)))
    }

    fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
        let server = slf.try_borrow_mut()?.0.take();
        slf.py().detach(|| server.map(server::Server::close));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        std::mem::forget(self.0.take());
    }
}
