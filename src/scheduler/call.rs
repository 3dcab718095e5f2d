//! One call, as its caller and its worker share it.

use std::sync::Arc;
use std::task::Waker;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::mailbox::{Flow, Mailbox};
use super::rpc::Rpc;
use super::signature::{Method, Signature};
use crate::codec::{Format, Header};
use crate::tensor::{Arrays, total_size};
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Peer, Result, Status};

/// The HTTP request that a call came in. The calls of one stream share it.
#[derive(Default)]
pub struct Origin {
    pub headers: HeaderMap,
    pub peer: Arc<Peer>,
    pub deadline: Option<Instant>,
    /// Reply headers that have not been sent yet.
    pub reply_headers: Mutex<HeaderMap>,
}

/// What a call asks of a model.
#[derive(Clone)]
pub struct Inference {
    pub protocol: &'static str,
    /// The protobuf format that must be able to carry the replies.
    pub format: Option<&'static dyn Format>,
    pub method: Method,
    pub signature: Arc<Signature>,
    pub header: Header,
}

/// All calls in one queue have the same kind.
#[allow(clippy::large_enum_variant)]
enum Subject {
    Inference(Inference),
    Rpc(Rpc),
}

/// A model gives arrays, and a servicer messages.
pub(super) enum Reply {
    Arrays(Arrays),
    Message(Framed),
}

pub struct Call {
    pub origin: Arc<Origin>,
    subject: Subject,
    /// Whether it may have many requests or replies.
    pub(super) is_stream: bool,
    /// Held back until the first reply, so that a failed batch can discard them before its calls run again.
    reply_headers: Mutex<Option<HeaderMap>>,
    pub(super) replies: Mailbox<(Reply, Lease)>,
}

impl Call {
    pub fn new(
        origin: Arc<Origin>,
        protocol: &'static str,
        format: Option<&'static dyn Format>,
        signature: Arc<Signature>,
        header: Header,
    ) -> Self {
        Self::about(
            Subject::Inference(Inference { protocol, format, method: Method::Predict, signature, header }),
            origin,
        )
    }

    pub(super) fn to_servicer(origin: Arc<Origin>, rpc: Rpc) -> Self {
        Self::about(Subject::Rpc(rpc), origin)
    }

    fn about(subject: Subject, origin: Arc<Origin>) -> Self {
        let is_stream = matches!(&subject, Subject::Rpc(rpc) if rpc.is_stream);
        Self {
            origin,
            subject,
            is_stream,
            reply_headers: Mutex::new(Some(HeaderMap::new())),
            replies: Mailbox::with_slow_start(),
        }
    }

    pub fn by(mut self, method: Method) -> Self {
        if let Subject::Inference(inference) = &mut self.subject {
            inference.method = method;
        }
        self
    }

    pub fn inference(&self) -> &Inference {
        let Subject::Inference(inference) = &self.subject else { unreachable!("a model got a servicer's call") };
        inference
    }

    pub fn rpc(&self) -> &Rpc {
        let Subject::Rpc(rpc) = &self.subject else { unreachable!("a servicer got a model's call") };
        rpc
    }

    /// A copy for one piece of a call that is split.
    pub(super) fn for_piece(&self) -> Self {
        Self::about(Subject::Inference(self.inference().clone()), self.origin.clone())
    }

    pub fn has_expired(&self) -> bool {
        self.origin.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Whether the caller has gone, or its deadline has passed.
    pub fn is_cancelled(&self) -> bool {
        self.replies.is_cut_short() || self.has_expired()
    }

    /// Whether a reply would still be passed on.
    pub fn is_open(&self) -> bool {
        !self.replies.has_ended() && !self.has_expired()
    }

    /// Returns false if the first reply has gone already.
    pub fn set_reply_headers(&self, headers: HeaderMap) -> bool {
        self.reply_headers.lock().as_mut().map(|unsent| unsent.extend(headers)).is_some()
    }

    pub(super) fn forget_reply_headers(&self) {
        self.reply_headers.lock().iter_mut().for_each(HeaderMap::clear);
    }

    /// Passes on a reply, the end of the call, or both.
    pub(super) fn deliver(&self, reply: Option<(Reply, Lease)>, outcome: Option<Result<()>>) {
        if let Some(headers) = self.reply_headers.lock().take().filter(|headers| !headers.is_empty()) {
            self.origin.reply_headers.lock().extend(headers);
        }
        let size = match &reply {
            Some((Reply::Arrays(arrays), _)) => total_size(arrays),
            Some((Reply::Message(message), _)) => message.size(),
            None => 0,
        };
        self.replies.deliver(reply.map(|reply| (reply, size)), outcome);
    }

    /// Ends a call that no queue had, and passes on its reply headers.
    pub fn end(&self) {
        self.deliver(None, Some(Ok(())));
    }

    pub(super) fn refuse(&self, status: Status) {
        self.deliver(None, Some(Err(status)));
    }

    /// `worker` is woken when the answer may have changed.
    pub fn flow(&self, worker: &Waker) -> Flow {
        if self.has_expired() { Flow::Stop } else { self.replies.flow(worker) }
    }

    /// Ends the call while its handler may still run.
    pub fn cancel(&self, status: Status) {
        self.replies.cut_short(|| status);
        self.stop_requests();
    }

    /// Nothing more will be read. Says whether the handler had yet to end the call.
    pub(super) fn abandon(&self) -> bool {
        let was_open = self.replies.cut_short(|| Status::cancelled(""));
        self.replies.clear();
        self.stop_requests();
        was_open
    }

    fn stop_requests(&self) {
        if let Subject::Rpc(rpc) = &self.subject {
            rpc.close();
        }
    }
}

/// A call with its inputs, from the queue to its answer. Dropping it unanswered fails the call.
pub(super) struct Job {
    pub call: Arc<Call>,
    pub inputs: Arrays,
    pub lease: Lease,
    /// Its place in the order of arrival.
    pub number: u64,
    pub arrived: Instant,
    /// One, unless its model batches.
    pub rows: usize,
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.call.replies.has_ended() {
            self.call.refuse(Status::unavailable("the worker stopped before it answered"));
        }
    }
}
