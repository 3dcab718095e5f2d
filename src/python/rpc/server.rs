//! The running server.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::work::Queue;
use super::{PemParts, ThisProcess, adopt, pem, tls_error};
use crate::python::array::dtypes;
use crate::python::errors::Failure;
use crate::server::{self, Batching, Config, Definition, Role, Signature, Spec};
use crate::tensor::DType;

/// The core's name for a numpy dtype.
#[pyfunction]
pub fn check_dtype(dtype: &Bound<'_, numpy::PyArrayDescr>) -> PyResult<&'static str> {
    Ok(dtypes::from_numpy(dtype).map_err(Failure::while_encoding)?.0.name())
}

#[derive(FromPyObject)]
struct Options {
    max_request_bytes: usize,
    max_decoded_bytes: usize,
    max_inflight_bytes: usize,
    max_queued_calls: usize,
    stall_timeout: f64,
    tensor_content: bool,
    tokens: Vec<String>,
    tls: Option<PemParts>,
}

#[derive(FromPyObject)]
struct ModelOptions {
    name: String,
    version: i64,
    labels: Vec<String>,
    role: String,
    platform: String,
    signatures: Vec<SignatureOptions>,
    max_batch_size: Option<usize>,
    max_batch_delay: f64,
    wants_call: bool,
}

#[derive(FromPyObject)]
struct SignatureOptions {
    name: String,
    inputs: Option<Vec<SpecOptions>>,
    outputs: Option<Vec<SpecOptions>>,
    enforces_outputs: bool,
    enforces_shapes: bool,
}

#[derive(FromPyObject)]
struct SpecOptions {
    name: String,
    dtype: Option<String>,
    shape: Option<Vec<Option<usize>>>,
    optional: bool,
}

fn specs(specs: Option<Vec<SpecOptions>>) -> Option<Vec<Spec>> {
    let specs = specs?.into_iter().map(|SpecOptions { name, dtype, shape, optional }| Spec {
        name,
        dtype: dtype.as_deref().and_then(DType::from_name),
        shape,
        optional,
    });
    Some(specs.collect())
}

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// Must be closed: joining threads is no job for a destructor.
#[pyclass(module = "tensorwire._native.rpc")]
pub struct Server(ThisProcess<server::Server>);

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
            tensor_content: options.tensor_content,
            tokens: options.tokens,
            tls: options.tls.map(|parts| pem(parts).acceptor()).transpose().map_err(tls_error)?,
        };
        Ok(Self(ThisProcess::new(server::Server::new(config)?)))
    }

    fn listen(&self, socket: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.get("server")?.listen(adopt(socket)?)?)
    }

    fn add_model(&self, model: ModelOptions) -> PyResult<Queue> {
        let signatures = model.signatures.into_iter().map(|signature| Signature {
            name: signature.name,
            inputs: specs(signature.inputs),
            outputs: specs(signature.outputs),
            enforces_outputs: signature.enforces_outputs,
            enforces_shapes: signature.enforces_shapes,
        });
        let max_delay = duration(model.max_batch_delay)?;
        Ok(Queue(self.0.get("server")?.models().add(Definition {
            name: model.name,
            version: model.version,
            labels: model.labels,
            role: match &*model.role {
                "default" => Role::Default,
                "loader" => Role::Loader,
                "uploaded" => Role::Uploaded,
                _ => Role::Named,
            },
            platform: model.platform,
            signatures: signatures.collect(),
            batching: model.max_batch_size.map(|max_rows| Batching { max_rows, max_delay }),
            wants_call: model.wants_call,
        })))
    }

    fn remove_model(&self, name: &str, version: i64) -> PyResult<()> {
        self.0.get("server")?.models().remove(name, version);
        Ok(())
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
