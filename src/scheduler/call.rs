//! One call, as its caller and its worker share it.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::mailbox::{Flow, Mailbox};
use super::parent::Waiter;
use super::rpc::Rpc;
use super::signature::{Method, Signature};
use super::trace::Trace;
use crate::codec::{Format, Header};
use crate::tensor::{Arrays, total_size};
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Peer, Result, Status, status};

/// The headers that may hold a request's id, where its message has none.
const ID_HEADERS: [&str; 2] = ["x-request-id", "x-ms-client-request-id"];
/// Of an id that the client chose.
const MAX_ID_BYTES: usize = 256;

/// The HTTP request that a call came in. The calls of one stream share it.
#[derive(Default)]
pub struct Origin {
    pub headers: HeaderMap,
    pub peer: Arc<Peer>,
    pub deadline: Option<Instant>,
    /// Reply headers that have not been sent yet.
    pub reply_headers: Mutex<HeaderMap>,
    /// For a call from within the process, which came in no request.
    pub waiter: Option<Waiter>,
    /// Made when a failure needs a request id, and the caller sent none.
    pub generated_id: OnceLock<String>,
}

impl Origin {
    pub fn new(headers: HeaderMap, peer: Arc<Peer>, deadline: Option<Instant>) -> Self {
        Self { headers, peer, deadline, reply_headers: Mutex::default(), waiter: None, generated_id: OnceLock::new() }
    }

    /// `own` is the id in the call's message. An inner call without one has its parent's. Empty if there is none.
    pub fn request_id(&self, own: &str, generates: bool) -> String {
        let header = || ID_HEADERS.iter().find_map(|&name| self.headers.get(name).filter(|id| !id.is_empty()));
        let given =
            if own.is_empty() { header().map(|id| String::from_utf8_lossy(id.as_bytes())) } else { Some(own.into()) };
        if let Some(id) = given {
            return id[..id.floor_char_boundary(MAX_ID_BYTES)].to_owned();
        }
        match self.waiter.as_ref().and_then(|waiter| waiter.parent.as_ref()?.only_call()) {
            Some(parent) => parent.origin.request_id(parent.own_id(), generates),
            None if generates => {
                self.generated_id.get_or_init(|| format!("{:016x}", RandomState::new().hash_one(()))).clone()
            }
            None => self.generated_id.get().cloned().unwrap_or_default(),
        }
    }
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
    /// Whether the inputs came in the handler's own shapes, so that the outputs are not reshaped either.
    pub(super) skips_reshape: bool,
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
    /// A stream's reply that its handler has marked as the last.
    Last(Arrays),
    /// A failure in the place of one reply, after which the stream goes on.
    Failure(Status),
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
    /// Wakes the calls that its handler has made.
    on_cut_short: Notify,
    /// If the server traces.
    pub trace: Option<Arc<Trace>>,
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
            Subject::Inference(Inference {
                protocol,
                format,
                method: Method::Predict,
                signature,
                header,
                skips_reshape: false,
            }),
            origin,
        )
    }

    pub(super) fn to_servicer(origin: Arc<Origin>, rpc: Rpc) -> Self {
        Self::about(Subject::Rpc(rpc), origin)
    }

    fn about(subject: Subject, origin: Arc<Origin>) -> Self {
        let is_stream = matches!(&subject, Subject::Rpc(rpc) if rpc.is_stream);
        let skips_slow_start = matches!(&subject, Subject::Rpc(rpc) if rpc.skips_slow_start);
        Self {
            origin,
            subject,
            is_stream,
            reply_headers: Mutex::new(Some(HeaderMap::new())),
            replies: if skips_slow_start { Mailbox::new() } else { Mailbox::with_slow_start() },
            on_cut_short: Notify::new(),
            trace: None,
        }
    }

    pub fn by(mut self, method: Method) -> Self {
        if let Subject::Inference(inference) = &mut self.subject {
            inference.method = method;
        }
        self
    }

    pub(super) fn skip_reshape(&mut self) {
        if let Subject::Inference(inference) = &mut self.subject {
            inference.skips_reshape = true;
        }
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
        Self {
            trace: self.trace.clone(),
            ..Self::about(Subject::Inference(self.inference().clone()), self.origin.clone())
        }
    }

    fn own_id(&self) -> &str {
        match &self.subject {
            Subject::Inference(inference) => &inference.header.id,
            Subject::Rpc(_) => "",
        }
    }

    /// What a failure's reply and its entry in the log share.
    pub fn request_id(&self) -> String {
        self.origin.request_id(self.own_id(), true)
    }

    /// A fault of the handler, as both its caller and the log are told of it.
    pub(super) fn with_request_id(&self, fault: &Status) -> Status {
        Status::new(fault.code(), format!("{} (request id {:?})", fault.message(), self.request_id()))
    }

    /// Ends if the caller goes, or the call is cancelled.
    pub(super) async fn cut_short(&self) {
        let notified = self.on_cut_short.notified();
        if !self.replies.is_cut_short() {
            notified.await;
        }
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
    ///
    /// After the deadline it passes on only that failure. A handler can see the deadline before the caller's timer
    /// fires, and what it gives then may be unfinished.
    pub(super) fn deliver(&self, reply: Option<(Reply, Lease)>, outcome: Option<Result<()>>) {
        let (reply, outcome) =
            if self.has_expired() { (None, outcome.map(|_| Err(status::expired()))) } else { (reply, outcome) };
        if let Some(headers) = self.reply_headers.lock().take().filter(|headers| !headers.is_empty()) {
            self.origin.reply_headers.lock().extend(headers);
        }
        let size = match &reply {
            Some((Reply::Arrays(arrays) | Reply::Last(arrays), _)) => total_size(arrays),
            Some((Reply::Message(message), _)) => message.size(),
            Some((Reply::Failure(_), _)) | None => 0,
        };
        self.replies.deliver(reply.map(|reply| (reply, size)), outcome);
    }

    /// Ends the call with no further reply, and passes on its reply headers.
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
        if self.replies.cut_short(|| status) {
            self.on_cut_short.notify_waiters();
        }
        self.stop_requests();
    }

    /// Nothing more will be read. Says whether the handler had yet to end the call.
    pub(super) fn abandon(&self) -> bool {
        let was_open = self.replies.cut_short(|| Status::cancelled(""));
        if was_open {
            self.on_cut_short.notify_waiters();
        }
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
