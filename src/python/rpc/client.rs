//! Calls run on shared network threads, which never touch Python. A caller waits for a
//! [`Pending`] call itself, or has a [`Waker`] wake its event loop.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, task};

use http::Uri;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use super::arrays;
use super::headers::header_map;
use super::process::ThisProcess;
use super::tls::{PemParts, pem, tls_error};
use super::waking::Waker;
use crate::client::{self, Channel};
use crate::codec::{Direction, Header, Outgoing, Parameters, Version};
use crate::protocols::{self, Protocol};
use crate::python::array::Borrowed;
use crate::python::errors::{Failure, encode_error};
use crate::python::gil::detach_if_large;
use crate::transport::{Arrays, Limit, Parts, Result, SENT_IN_PLACE_FROM, Status, grpc, serialize, start_runtime};

pyo3::import_exception!(tensorwire._errors, RpcError);

/// How soon Ctrl-C interrupts a wait.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Started on first use in each process, and never stopped. `_gil` keeps a fork from finding it locked.
fn runtime(_gil: Python<'_>) -> PyResult<Handle> {
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut slot = RUNTIME.lock();
    let runtime = match *slot {
        Some((pid, runtime)) if pid == process::id() => runtime,
        _ => Box::leak(Box::new(start_runtime()?)),
    };
    *slot = Some((process::id(), runtime));
    Ok(runtime.handle().clone())
}

#[derive(FromPyObject)]
struct Options {
    address: String,
    protocol: String,
    authority: String,
    server_name: String,
    tls: Option<PemParts>,
    gzip: bool,
    max_response_bytes: usize,
}

/// Model, version, label, signature, outputs, id and parameters.
type Fields = (String, Option<Version>, Option<String>, String, Vec<String>, String, Parameters);

#[pyclass(module = "tensorwire._native.rpc")]
pub struct Client(ThisProcess<(Arc<client::Client>, Handle)>);

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, options: Options) -> PyResult<Self> {
        let protocol = protocols::ALL.iter().find(|protocol| protocol.format.name() == options.protocol);
        let protocol = protocol.ok_or_else(|| {
            let names: Vec<_> = protocols::ALL.iter().map(|protocol| protocol.format.name()).collect();
            PyValueError::new_err(format!("protocol must be one of {names:?}, not {:?}", options.protocol))
        })?;
        let tls = options.tls.map(|parts| pem(parts).connector(&options.server_name)).transpose().map_err(tls_error)?;
        let uri = Uri::builder().scheme(if tls.is_some() { "https" } else { "http" }).authority(&*options.authority);
        let uri = uri.path_and_query(protocol.predict_path).build();
        let client = client::Client {
            uri: uri.map_err(|_| PyValueError::new_err(format!("{:?} is not a valid address", options.address)))?,
            channel: Channel::new(options.address, tls),
            protocol,
            gzip: options.gzip,
            limit: Limit { bytes: options.max_response_bytes, option: "max_response_bytes" },
        };
        Ok(Self(ThisProcess::new((Arc::new(client), runtime(py)?))))
    }

    /// Without a waker the caller is about to block, so large inputs are sent from where they lie.
    #[pyo3(signature = (inputs, fields, typed, metadata, timeout, waker = None))]
    fn start(
        slf: &Bound<'_, Self>,
        inputs: &Bound<'_, PyAny>,
        fields: Fields,
        typed: bool,
        metadata: Vec<(String, Vec<u8>)>,
        timeout: Option<f64>,
        waker: Option<&Waker>,
    ) -> PyResult<Pending> {
        let (client, runtime) = slf.try_borrow()?.0.get("client")?.clone();
        let (model, version, label, signature, outputs, id, parameters) = fields;
        let header = Header { model, version, label, signature, outputs, id, parameters, ..Header::default() };
        let message = encode(client.protocol, inputs, &header, typed, waker.is_none())?;
        let (headers, timeout) =
            (header_map(metadata)?, timeout.and_then(|left| Duration::try_from_secs_f64(left).ok()));
        let (sender, reply) = mpsc::sync_channel(1);
        let ended = waker.map(|waker| WakeOnDrop(waker.0.clone()));
        let task = runtime.spawn(async move {
            let _ended = ended;
            let _ = sender.send(client.predict(grpc::Framed(message), headers, timeout).await);
        });
        Ok(Pending { reply: Mutex::new(reply), task: ThisProcess::new(task.abort_handle()) })
    }

    fn close(&mut self) {
        self.0.take();
    }
}

#[allow(unsafe_code)]
fn encode(protocol: &Protocol, inputs: &Bound<PyAny>, header: &Header, typed: bool, in_place: bool) -> PyResult<Parts> {
    let format = protocol.format;
    format.check_header(Direction::Request, header).map_err(encode_error)?;
    let mut borrowed = Borrowed::default();
    borrowed.fill(inputs, Direction::Request).map_err(Failure::while_encoding)?;
    let tensors = borrowed.tensors();
    let large = borrowed.arrays().zip(tensors).filter(|_| in_place).filter_map(|(array, (_, tensor))| {
        let bytes = tensor.canonical_bytes().filter(|bytes| bytes.len() >= SENT_IN_PLACE_FROM)?;
        // SAFETY: `borrowed` lists each tensor beside the array that holds its elements.
        unsafe { arrays::keep_alive(array, bytes) }.ok()
    });
    let large: Vec<_> = large.collect();
    let size = tensors.iter().fold(0, |size: usize, (_, tensor)| size.saturating_add(tensor.size()));
    let untouched = if typed { 0 } else { large.iter().map(|bytes| bytes.len()).sum() };
    let message = detach_if_large(inputs.py(), size - untouched, || {
        let plan = format.plan(Outgoing { direction: Direction::Request, header, tensors, typed })?;
        serialize(&plan, &grpc::prefix(plan.size()), &large)
    });
    message.map_err(encode_error)
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Pending {
    reply: Mutex<mpsc::Receiver<Result<Arrays>>>,
    task: ThisProcess<AbortHandle>,
}

#[pymethods]
impl Pending {
    /// The outputs. A signal's exception cancels the call.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let mut reply = self.reply.lock().try_recv().ok();
        let reply = loop {
            if let Some(reply) = reply {
                break reply;
            }
            reply = match py.detach(|| self.reply.lock().recv_timeout(SIGNAL_INTERVAL)) {
                Ok(reply) => Some(reply),
                Err(mpsc::RecvTimeoutError::Disconnected) => Some(Err(Status::cancelled("the call was cancelled"))),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    py.check_signals().inspect_err(|_| self.cancel()).map(|()| None)?
                }
            };
        };
        let outputs =
            reply.map_err(|failure| RpcError::new_err((failure.code() as i32, failure.message().to_owned())))?;
        arrays::to_numpy(py, outputs, Direction::Response).map_err(Failure::while_decoding)
    }

    fn cancel(&self) {
        self.task.get("call").into_iter().for_each(AbortHandle::abort);
    }
}

/// So that a call that is cancelled wakes its caller too.
struct WakeOnDrop(task::Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}
