//! What a call to a servicer has in place of tensors: a path, and requests that may still be arriving.

use std::mem;
use std::task::{Poll, Waker};

use http::Uri;
use parking_lot::Mutex;

use super::mailbox::{Flow, Mailbox};
use crate::transport::grpc::Message;
use crate::transport::{Result, Status};

pub struct Rpc {
    uri: Uri,
    pub(super) is_stream: bool,
    requests: Mailbox<Message>,
    end: Mutex<End>,
}

enum End {
    Ahead(Option<Waker>),
    Reached,
}

impl Rpc {
    pub fn new(uri: Uri, is_stream: bool) -> Self {
        Self { uri, is_stream, requests: Mailbox::new(), end: Mutex::new(End::Ahead(None)) }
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
