//! A request to a mounted app, in ASGI's terms: its scope and its messages. The waiting is done in Python.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{self, Poll};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use pyo3::exceptions::{PyKeyError, PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyMemoryView, PyString};
use smallvec::SmallVec;

use super::arrays::keep_alive;
use super::waking::Waker;
use super::work::Batch;
use crate::python::bytes_object::{Pages, filled_bytes};
use crate::scheduler::Call;
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Parts, SENT_IN_PLACE_FROM};

/// Pieces of a request that have piled up are joined to about this size.
const JOINED_BYTES: usize = 256 << 10;

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct AsgiRequest {
    batch: Py<Batch>,
    call: Arc<Call>,
    /// No Python code runs while it is locked.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_whole_request: bool,
    reply: Reply,
}

#[derive(Clone, Copy, Default)]
enum Reply {
    #[default]
    Unstarted,
    /// With the bytes that its content-length still promises.
    Started(Option<u64>),
    /// HTTP allows this reply no body, so the app's is dropped. One that streams is told that the client has gone.
    Bodiless {
        is_streamed: bool,
    },
    Complete,
}

fn address(address: Option<SocketAddr>) -> Option<(String, u16)> {
    address.map(|address| (address.ip().to_canonical().to_string(), address.port()))
}

/// Takes any bytes-like object.
fn as_bytes(value: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyBytes>> {
    value.cast_into().or_else(|other| {
        let view = PyMemoryView::from(&other.into_inner())?;
        Ok(view.call_method0(intern!(view.py(), "tobytes"))?.cast_into()?)
    })
}

fn header(pair: &Bound<'_, PyAny>) -> PyResult<(HeaderName, HeaderValue)> {
    let (name, value) = (as_bytes(pair.get_item(0)?)?, as_bytes(pair.get_item(1)?)?);
    let invalid = |part| PyValueError::new_err(format!("the reply's header {name:?} has an invalid {part}"));
    Ok((
        HeaderName::from_bytes(name.as_bytes()).map_err(|_| invalid("name"))?,
        HeaderValue::from_bytes(value.as_bytes().trim_ascii()).map_err(|_| invalid("value"))?,
    ))
}

/// A large piece is sent from where it lies.
#[allow(unsafe_code)]
fn piece(body: &Bound<'_, PyBytes>) -> PyResult<Bytes> {
    match body.as_bytes() {
        small if small.len() < SENT_IN_PLACE_FROM => Ok(Bytes::copy_from_slice(small)),
        // SAFETY: the bytes lie in `body`, which never moves or changes them.
        large => unsafe { keep_alive(body, large) },
    }
}

fn required<'py>(message: &Bound<'py, PyDict>, key: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    message.get_item(key)?.ok_or_else(|| PyKeyError::new_err(key.clone().unbind()))
}

impl AsgiRequest {
    /// With `host` for HTTP/2's authority, and its pieces of `cookie` joined, as an app for HTTP/1.1 expects.
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let (list, headers, rpc) = (PyList::empty(py), &self.call.origin.headers, self.call.rpc());
        let add =
            |name: &HeaderName, value: &[u8]| list.append((PyBytes::new(py, name.as_ref()), PyBytes::new(py, value)));
        let authority = rpc.uri.authority();
        authority.map(|authority| add(&HOST, authority.as_str().as_bytes())).transpose()?;
        let mut cookies = Vec::new();
        for (name, value) in headers {
            if name == COOKIE && rpc.version == Version::HTTP_2 {
                cookies.push(value.as_bytes());
            } else if authority.is_none() || name != HOST {
                add(name, value.as_bytes())?;
            }
        }
        if !cookies.is_empty() {
            add(&COOKIE, &cookies.join(&b"; "[..]))?;
        }
        Ok(list)
    }

    fn start_reply(&self, message: &Bound<'_, PyDict>) -> PyResult<Reply> {
        let py = message.py();
        let number = required(message, intern!(py, "status"))?.extract()?;
        let status = StatusCode::from_u16(number).ok().filter(|status| !status.is_informational());
        let mut head = Response::new(());
        *head.status_mut() =
            status.ok_or_else(|| PyValueError::new_err(format!("{number} is no status for a reply")))?;
        let mut len = None;
        for pair in
            message.get_item(intern!(py, "headers"))?.map(|all| all.try_iter()).transpose()?.into_iter().flatten()
        {
            let (name, value) = header(&pair?)?;
            if name == CONTENT_LENGTH {
                let stated = value.to_str().ok().and_then(|len| len.parse::<u64>().ok());
                let stated = stated.filter(|&stated| len.is_none_or(|len| len == stated));
                len = Some(stated.ok_or_else(|| PyValueError::new_err(format!("invalid content-length {value:?}")))?);
                head.headers_mut().extend(len.map(|len| (name, HeaderValue::from(len))));
            } else if name != TRANSFER_ENCODING {
                head.headers_mut().try_append(name, value).map_err(|error| PyValueError::new_err(error.to_string()))?;
            }
        }
        let is_bodiless = self.call.rpc().method == Method::HEAD || matches!(number, 204 | 304);
        self.call.rpc().set_response_head(head);
        // Headers that state a length wait for the body, which saves a wake-up and a write. A stream's go now.
        if len.is_none() && !is_bodiless {
            self.batch.get().inner.lock().send_message(Framed(Parts::new()));
        }
        Ok(if is_bodiless { Reply::Bodiless { is_streamed: false } } else { Reply::Started(len) })
    }

    fn send_body(&self, message: &Bound<'_, PyDict>, reply: Reply) -> PyResult<Reply> {
        let py = message.py();
        let has_more = message.get_item(intern!(py, "more_body"))?.map_or(Ok(false), |more| more.is_truthy())?;
        let body = message.get_item(intern!(py, "body"))?.map(|body| piece(&as_bytes(body)?)).transpose()?;
        let (body, promised) = match reply {
            Reply::Started(promised) => (body.filter(|body| !body.is_empty()), promised),
            _ => (None, Some(0)),
        };
        let left = promised.map(|promised| promised.checked_sub(body.as_ref().map_or(0, |body| body.len() as u64)));
        let left = match left {
            Some(None) => return Err(PyRuntimeError::new_err("the reply is longer than its content-length")),
            // An app may well stop early for a client that has gone.
            Some(Some(1..)) if !has_more && !self.call.is_cancelled() => {
                return Err(PyRuntimeError::new_err("the reply is shorter than its content-length"));
            }
            left => left.flatten(),
        };
        let (mut batch, body) = (self.batch.get().inner.lock(), body.map(|body| Framed(Parts::from_iter([body]))));
        if !has_more || left == Some(0) {
            batch.conclude(body, None);
        } else if let Some(body) = body {
            batch.send_message(body);
        }
        Ok(match reply {
            _ if !has_more => Reply::Complete,
            Reply::Started(_) => Reply::Started(left),
            _ => Reply::Bodiless { is_streamed: true },
        })
    }

    /// What has arrived of the request's body, and whether that is its end.
    fn take_pieces(&self, waker: &task::Waker) -> (SmallVec<[Bytes; 1]>, bool) {
        let (mut pieces, mut len) = (SmallVec::new(), 0);
        while len < JOINED_BYTES {
            match self.call.rpc().poll_request(waker) {
                Poll::Ready(Some(Message { bytes, lease })) => {
                    len += bytes.len();
                    pieces.push(bytes);
                    self.batch.get().inner.lock().hold(lease);
                }
                Poll::Ready(None) => return (pieces, true),
                Poll::Pending => break,
            }
        }
        (pieces, false)
    }
}

#[pymethods]
impl AsgiRequest {
    #[new]
    fn new(batch: Bound<'_, Batch>) -> PyResult<Self> {
        Batch::enter_app(&batch)?;
        let call = batch.get().only_call()?;
        Ok(Self { batch: batch.unbind(), call, state: Mutex::default() })
    }

    /// A copy of `common`, with this request's own keys.
    fn scope<'py>(&self, common: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        let (py, scope, rpc, peer) = (common.py(), common.copy()?, self.call.rpc(), &self.call.origin.peer);
        let version = match rpc.version {
            Version::HTTP_10 => intern!(py, "1.0"),
            Version::HTTP_11 => intern!(py, "1.1"),
            _ => intern!(py, "2"),
        };
        scope.set_item(intern!(py, "http_version"), version)?;
        scope.set_item(intern!(py, "method"), rpc.method.as_str().to_ascii_uppercase())?;
        scope
            .set_item(intern!(py, "scheme"), if peer.is_secure { intern!(py, "https") } else { intern!(py, "http") })?;
        scope.set_item(intern!(py, "path"), percent_decode_str(rpc.path()).decode_utf8_lossy())?;
        scope.set_item(intern!(py, "raw_path"), rpc.path().as_bytes())?;
        scope.set_item(intern!(py, "query_string"), rpc.uri.query().unwrap_or_default().as_bytes())?;
        scope.set_item(intern!(py, "headers"), self.headers(py)?)?;
        scope.set_item(intern!(py, "client"), address(peer.address))?;
        scope.set_item(intern!(py, "server"), address(peer.local_address))?;
        Ok(scope)
    }

    /// The next message, or None if there is none yet. `waker` then tells of the next.
    fn receive<'py>(&self, py: Python<'py>, waker: Option<&Waker>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let waker = waker.map_or(task::Waker::noop(), |waker| &waker.0);
        let message = PyDict::new(py);
        if self.state.lock().has_whole_request {
            self.call.rpc().watch(waker);
            if !self.is_over() {
                return Ok(None);
            }
        } else {
            let (pieces, is_last) = self.take_pieces(waker);
            // Asked afterwards, since the end of a call also drops the rest of its body.
            if self.call.is_open() {
                if pieces.is_empty() && !is_last {
                    return Ok(None);
                }
                self.state.lock().has_whole_request = is_last;
                let body = filled_bytes(py, pieces.iter().map(Bytes::len).sum(), Pages::Ordinary, |out| {
                    pieces.iter().for_each(|piece| out.put(piece).expect("the size is their sum"));
                    Ok(())
                })?;
                message.set_item(intern!(py, "type"), intern!(py, "http.request"))?;
                message.set_item(intern!(py, "body"), body)?;
                message.set_item(intern!(py, "more_body"), !is_last)?;
                return Ok(Some(message));
            }
        }
        // The calls that the app makes now that it knows, as in a background task, do not inherit the cancellation.
        if self.call.is_cancelled() {
            self.batch.get().inner.lock().conclude(None, None);
        }
        message.set_item(intern!(py, "type"), intern!(py, "http.disconnect"))?;
        Ok(Some(message))
    }

    /// Never waits. Says whether this was a piece of a body that goes on, for which the reader may lag.
    fn send(&self, message: &Bound<'_, PyDict>) -> PyResult<bool> {
        let (kind, before) = (required(message, intern!(message.py(), "type"))?, self.state.lock().reply);
        let after = match (before, kind.extract::<&str>()?) {
            (Reply::Unstarted, "http.response.start") => self.start_reply(message)?,
            (Reply::Started(_) | Reply::Bodiless { .. }, "http.response.body") => self.send_body(message, before)?,
            (Reply::Complete, _) => return Ok(false),
            (_, kind) => {
                let wanted = if matches!(before, Reply::Unstarted) { "start" } else { "body" };
                return Err(PyRuntimeError::new_err(format!("expected \"http.response.{wanted}\", not {kind:?}")));
            }
        };
        self.state.lock().reply = after;
        Ok(!matches!(before, Reply::Unstarted) && !matches!(after, Reply::Complete))
    }

    fn has_started_reply(&self) -> bool {
        !matches!(self.state.lock().reply, Reply::Unstarted)
    }

    /// Whether the reply is complete, or nobody is left to read it.
    fn is_over(&self) -> bool {
        matches!(self.state.lock().reply, Reply::Complete | Reply::Bodiless { is_streamed: true })
            || self.call.is_cancelled()
    }
}
