//! A call to a servicer, as its worker sees it. Any thread may use it.

use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes};
use tonic::metadata::MetadataMap;

use super::arrays::keep_alive;
use super::caller::seconds_left;
use super::headers::{header_map, header_pairs};
use super::waking::{Waker, sleep, with_thread_waker};
use super::work::Batch;
use crate::python::bytes_object::new_bytes;
use crate::scheduler::Call;
use crate::server;
use crate::transport::grpc::{Framed, Message, announce, prefix};
use crate::transport::{Code, Compression, Parts, SENT_IN_PLACE_FROM, Status};
use crate::wire::MAX_MESSAGE_BYTES;

#[derive(FromPyObject)]
struct Outcome {
    code: i32,
    details: String,
    trailers: Vec<(String, Vec<u8>)>,
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Rpc {
    batch: Py<Batch>,
    call: Arc<Call>,
    encoding: Mutex<Encoding>,
    max_reply_bytes: usize,
}

#[derive(Default)]
struct Encoding {
    compression: Option<Compression>,
    /// Once the headers have named it.
    is_fixed: bool,
    skips_next: bool,
}

/// A large message is sent from where it lies.
#[allow(unsafe_code)]
pub fn framed(message: &Bound<'_, PyBytes>, is_compressed: bool) -> PyResult<Framed> {
    let bytes = message.as_bytes();
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(PyValueError::new_err(format!("the message takes {} bytes, above 2 GiB", bytes.len())));
    }
    let mut prefix = prefix(bytes.len());
    prefix[0] = is_compressed.into();
    if bytes.len() < SENT_IN_PLACE_FROM {
        return Ok(Framed(Parts::from_iter([[&prefix, bytes].concat().into()])));
    }
    // SAFETY: the bytes lie in `message`, which never moves or changes them.
    let in_place = unsafe { keep_alive(message, bytes) }?;
    Ok(Framed(Parts::from_iter([Bytes::copy_from_slice(&prefix), in_place])))
}

/// By grpcio's numbers.
pub fn compression_numbered(number: u8) -> Option<Compression> {
    match number {
        1 => Some(Compression::Deflate),
        2 => Some(Compression::Gzip),
        _ => None,
    }
}

impl Rpc {
    /// Comes before all that is sent, since the headers must name it.
    fn fix_encoding(&self) -> parking_lot::MutexGuard<'_, Encoding> {
        let mut encoding = self.encoding.lock();
        if !std::mem::replace(&mut encoding.is_fixed, true) {
            encoding.compression.take_if(|&mut compression| {
                let header = announce(compression, &self.call.origin.headers);
                !header.is_some_and(|header| self.call.set_reply_headers(header))
            });
        }
        encoding
    }

    fn frame(&self, message: &Bound<'_, PyBytes>) -> PyResult<Framed> {
        let size = message.as_bytes().len();
        if size > self.max_reply_bytes {
            let text =
                format!("the reply takes {size} bytes, above grpc.max_send_message_length ({})", self.max_reply_bytes);
            self.call.cancel(Status::resource_exhausted(text));
        }
        let mut encoding = self.fix_encoding();
        let is_compressed = encoding.compression.is_some() && !std::mem::take(&mut encoding.skips_next);
        drop(encoding);
        framed(message, is_compressed)
    }

    fn hand_out<'py>(&self, py: Python<'py>, request: Option<Message>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(Message { bytes, lease }) = request else { return Ok(None) };
        self.batch.get().inner.lock().hold(lease);
        new_bytes(py, &bytes).map(Some)
    }

    fn poll_request(&self, worker: &task::Waker) -> Poll<Option<Message>> {
        if self.call.is_open() { self.call.rpc().poll_request(worker) } else { Poll::Ready(None) }
    }
}

#[pymethods]
impl Rpc {
    #[new]
    fn new(batch: Bound<'_, Batch>, max_reply_bytes: usize, compression: u8) -> PyResult<Self> {
        Batch::enter(&batch)?;
        let call = batch.get().only_call()?;
        let encoding = Mutex::new(Encoding { compression: compression_numbered(compression), ..Encoding::default() });
        Ok(Self { batch: batch.unbind(), call, encoding, max_reply_bytes })
    }

    #[getter]
    fn path(&self) -> &str {
        self.call.rpc().path()
    }

    /// Generated when it is first read, if the caller sent none.
    #[getter]
    fn request_id(&self) -> String {
        self.call.request_id()
    }

    #[getter]
    fn headers(&self) -> Vec<(&str, &[u8])> {
        header_pairs(&self.call.origin.headers)
    }

    #[getter]
    fn seconds_left(&self) -> Option<f64> {
        seconds_left(&self.call)
    }

    /// None on a Unix socket.
    #[getter]
    fn peer_address(&self) -> Option<String> {
        let address = self.call.origin.peer.address?;
        Some(std::net::SocketAddr::new(address.ip().to_canonical(), address.port()).to_string())
    }

    #[getter]
    fn is_secure(&self) -> bool {
        self.call.origin.peer.is_secure
    }

    /// The client's, as DER.
    #[getter]
    fn certificate(&self) -> Option<&[u8]> {
        self.call.origin.peer.certificate.as_deref()
    }

    fn certificate_names(&self) -> PyResult<Vec<(&'static str, Vec<u8>)>> {
        let names = self.certificate().and_then(server::names_in);
        names.ok_or_else(|| PyValueError::new_err("the names in the client's certificate cannot be read"))
    }

    fn is_open(&self) -> bool {
        self.call.is_open()
    }

    fn is_cancelled(&self) -> bool {
        self.call.is_cancelled()
    }

    /// The next request; or None after the last, and once the call has ended.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        loop {
            match with_thread_waker(|waker| self.poll_request(waker)) {
                Poll::Ready(request) => return self.hand_out(py, request),
                Poll::Pending => sleep(py, self.call.origin.deadline),
            }
        }
    }

    /// Like `read`, but False instead of blocking.
    fn poll_read<'py>(&self, py: Python<'py>, waker: &Waker) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.poll_request(&waker.0) {
            Poll::Ready(request) => self.hand_out(py, request),
            Poll::Pending => Ok(Some(PyBool::new(py, false).to_owned().into_any())),
        }
    }

    /// Takes grpcio's number for it. Says whether the headers had yet to be sent.
    fn set_compression(&self, algorithm: u8) -> bool {
        let mut encoding = self.encoding.lock();
        if !encoding.is_fixed {
            encoding.compression = compression_numbered(algorithm);
        }
        !encoding.is_fixed
    }

    fn skip_next_compression(&self) {
        self.encoding.lock().skips_next = true;
    }

    /// Says whether they had yet to be sent.
    fn send_headers(&self, headers: Vec<(String, Vec<u8>)>) -> PyResult<bool> {
        let headers = header_map(headers)?;
        drop(self.fix_encoding());
        let is_in_time = self.call.set_reply_headers(headers);
        if is_in_time {
            self.batch.get().inner.lock().send_message(Framed(Parts::new()));
        }
        Ok(is_in_time)
    }

    /// Never waits: the batch tells when its reader lags.
    fn send(&self, message: &Bound<'_, PyBytes>) -> PyResult<()> {
        let message = self.frame(message)?;
        self.batch.get().inner.lock().send_message(message);
        Ok(())
    }

    /// Ends the call, by default as a success without trailers.
    #[pyo3(signature = (last = None, outcome = None))]
    fn finish(&self, last: Option<&Bound<'_, PyBytes>>, outcome: Option<Outcome>) -> PyResult<()> {
        let status = |Outcome { code, details, trailers }| {
            let trailers = MetadataMap::from_headers(header_map(trailers)?);
            PyResult::Ok(Status::with_metadata(Code::from_i32(code), details, trailers))
        };
        let (last, status) = (last.map(|last| self.frame(last)).transpose()?, outcome.map(status).transpose()?);
        self.batch.get().inner.lock().conclude(last, status);
        Ok(())
    }

    fn cancel(&self) {
        self.call.cancel(Status::cancelled("CANCELLED"));
    }

    /// Has `waker` woken when the call is over. Says whether that is yet to come.
    fn watch(&self, waker: &Waker) -> bool {
        self.call.rpc().watch(&waker.0)
    }
}
