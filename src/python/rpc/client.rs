//! Calls run on shared network threads, which never touch Python. A caller waits for a
//! [`Pending`] call itself, or has a [`Bell`] wake its event loop.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, process};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use socket2::Socket;
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use super::{PemParts, ThisProcess, adopt, arrays, pem, tls_error};
use crate::client::{self, Channel};
use crate::codec::{Direction, Header, Outgoing, Parameters, Version};
use crate::python::array::Borrowed;
use crate::python::errors::{Failure, encode_error};
use crate::python::gil::detach_if_large;
use crate::rpc::{Arrays, Limit, Parts, Protocol, Result, SENT_IN_PLACE_FROM, Status, grpc, serialize, start_runtime};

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
        let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.format().name() == options.protocol);
        let protocol = protocol.ok_or_else(|| {
            let names = Protocol::ALL.map(|protocol| protocol.format().name());
            PyValueError::new_err(format!("protocol must be one of {names:?}, not {:?}", options.protocol))
        })?;
        let tls = options.tls.map(|parts| pem(parts).connector(&options.server_name)).transpose().map_err(tls_error)?;
        let uri = Uri::builder().scheme(if tls.is_some() { "https" } else { "http" }).authority(&*options.authority);
        let uri = uri.path_and_query(protocol.path()).build();
        let client = client::Client {
            uri: uri.map_err(|_| PyValueError::new_err(format!("{:?} is not a valid address", options.address)))?,
            channel: Channel::new(options.address, tls),
            protocol,
            gzip: options.gzip,
            limit: Limit { bytes: options.max_response_bytes, option: "max_response_bytes" },
        };
        Ok(Self(ThisProcess::new((Arc::new(client), runtime(py)?))))
    }

    /// Without a bell the caller is about to block, so large inputs are sent from where they lie.
    #[pyo3(signature = (inputs, fields, typed, metadata, timeout, bell = None))]
    fn start(
        slf: &Bound<'_, Self>,
        inputs: &Bound<'_, PyAny>,
        fields: Fields,
        typed: bool,
        metadata: Vec<(String, Vec<u8>)>,
        timeout: Option<f64>,
        bell: Option<(Py<Bell>, u64)>,
    ) -> PyResult<Pending> {
        let (client, runtime) = slf.try_borrow()?.0.get("client")?.clone();
        let (model, version, label, signature, outputs, id, parameters) = fields;
        let header = Header { model, version, label, signature, outputs, id, parameters, ..Header::default() };
        let message = encode(client.protocol, inputs, &header, typed, bell.is_none())?;
        let (headers, timeout) = (headers(metadata)?, timeout.and_then(|left| Duration::try_from_secs_f64(left).ok()));
        let (sender, reply) = mpsc::sync_channel(1);
        let ring = bell.map(|(bell, ticket)| Ring(bell.get().0.clone(), ticket));
        let task = runtime.spawn(async move {
            let _ring = ring;
            let _ = sender.send(client.predict(message, headers, timeout).await);
        });
        Ok(Pending { reply: Mutex::new(reply), task: ThisProcess::new(task.abort_handle()) })
    }

    fn close(&mut self) {
        self.0.take();
    }
}

#[allow(unsafe_code)]
fn encode(protocol: Protocol, inputs: &Bound<PyAny>, header: &Header, typed: bool, in_place: bool) -> PyResult<Parts> {
    let format = protocol.format();
    format.check_header(Direction::Request, header).map_err(encode_error)?;
    let mut borrowed = Borrowed::default();
    borrowed.fill(inputs, Direction::Request).map_err(Failure::while_encoding)?;
    let tensors = borrowed.tensors();
    let large = borrowed.arrays().zip(tensors).filter(|_| in_place).filter_map(|(array, (_, tensor))| {
        let bytes = tensor.canonical_bytes().filter(|bytes| bytes.len() >= SENT_IN_PLACE_FROM)?;
        // SAFETY: `borrowed` lists each tensor beside the array that holds its elements.
        Some(unsafe { arrays::keep_alive(array, bytes) })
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

fn headers(metadata: Vec<(String, Vec<u8>)>) -> PyResult<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (key, value) in metadata {
        let invalid = |part| PyValueError::new_err(format!("metadata {key:?}: the {part} is not valid in a header"));
        let name = HeaderName::try_from(&key).map_err(|_| invalid("key"))?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid("value"))?;
        headers.try_append(name, value).map_err(|error| PyValueError::new_err(format!("metadata: {error}")))?;
    }
    Ok(headers)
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

/// Collects the tickets of calls that have ended, and writes a byte to a socket when there are new ones.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Bell(Arc<(Socket, Mutex<Vec<u64>>)>);

#[pymethods]
impl Bell {
    #[new]
    fn new(socket: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new((adopt(socket)?, Mutex::default()))))
    }

    fn ended(&self) -> Vec<u64> {
        mem::take(&mut self.0.1.lock())
    }
}

/// Rings when dropped, so also for a call that is cancelled.
struct Ring(Arc<(Socket, Mutex<Vec<u64>>)>, u64);

impl Drop for Ring {
    fn drop(&mut self) {
        let (socket, ended) = &*self.0;
        let mut ended = ended.lock();
        ended.push(self.1);
        if ended.len() == 1 {
            drop(ended);
            let _ = std::io::Write::write(&mut &*socket, &[0]);
        }
    }
}
