//! What a call to a servicer or a mounted application has in place of tensors: a path, and requests that may still be arriving.

use std::mem;
use std::task::{Poll, Waker};

use http::request::Parts;
use http::{Method, Response, Uri, Version};
use parking_lot::Mutex;

use super::mailbox::{Flow, Mailbox};
use crate::transport::grpc::Message;
use crate::transport::{Result, Status};

pub struct Rpc {
    pub uri: Uri,
    pub method: Method,
    pub version: Version,
    /// A mounted application sets it before its first message.
    response_head: Mutex<Option<Box<Response<()>>>>,
    pub(super) is_stream: bool,
    /// An application sends many tiny pieces, and slow start would have it wait several times for each reply.
    pub(super) skips_slow_start: bool,
    requests: Mailbox<Message>,
    end: Mutex<End>,
}

enum End {
    Ahead(Option<Waker>),
    Reached,
}

impl Rpc {
    pub fn new(uri: Uri, is_stream: bool) -> Self {
        Self {
            uri,
            method: Method::POST,
            version: Version::HTTP_2,
            response_head: Mutex::default(),
            is_stream,
            skips_slow_start: false,
            requests: Mailbox::new(),
            end: Mutex::new(End::Ahead(None)),
        }
    }

    /// For a mounted application, any of whose requests may turn out to be a stream.
    pub fn over_http(head: &Parts) -> Self {
        Self {
            method: head.method.clone(),
            version: head.version,
            skips_slow_start: true,
            ..Self::new(head.uri.clone(), true)
        }
    }

    pub fn set_response_head(&self, head: Response<()>) {
        *self.response_head.lock() = Some(Box::new(head));
    }

    pub fn take_response_head(&self) -> Response<()> {
        *self.response_head.lock().take().unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// Whether another request is welcome. `network` is woken when that may have changed.
    pub fn flow(&self, network: &Waker) -> Flow {
        self.requests.flow(network)
    }

    pub fn receive(&self, request: Option<Message>, is_last: bool) {
        let size = request.as_ref().map_or(0, |request| request.bytes.len());
        self.requests.deliver(request.map(|request| (request, size)), is_last.then_some(Ok(())));
    }

    /// None after the last request, and also if the call was cancelled.
    pub fn poll_request(&self, worker: &Waker) -> Poll<Option<Message>> {
        self.requests.poll(worker).map(|request| request.and_then(Result::ok))
    }

    /// Wakes `watcher` when the call ends in any way. Returns false if it has ended already.
    pub fn watch(&self, watcher: &Waker) -> bool {
        let End::Ahead(slot) = &mut *self.end.lock() else { return false };
        *slot = Some(watcher.clone());
        true
    }

    pub(super) fn close(&self) {
        self.requests.cut_short(|| Status::cancelled(""));
        self.requests.clear();
        let end = mem::replace(&mut *self.end.lock(), End::Reached);
        if let End::Ahead(Some(watcher)) = end {
            watcher.wake();
        }
    }
}
