//! One call, as its caller and its worker share it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::signature::{Method, Signature};
use crate::codec::{Format, Header};
use crate::transport::{Arrays, Lease, Peer, Result, Status, total_size};

/// A stream's handler waits while this many replies, or replies of this size, are unread.
const UNREAD_REPLIES: usize = 256;
const UNREAD_BYTES: usize = 1 << 20;

/// The HTTP request that a call came in. The calls of one stream share it.
#[derive(Default)]
pub struct Origin {
    pub headers: HeaderMap,
    pub peer: Arc<Peer>,
    pub deadline: Option<Instant>,
    /// Those that have yet to be sent.
    pub reply_headers: Mutex<HeaderMap>,
}

/// Something that a handler can read of a call, and on which the callers in a batch may differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Facet {
    Protocol,
    Id,
    Outputs,
    Header(HeaderName),
    AllHeaders,
}

/// What a stream's handler should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Go,
    /// Until it is woken, or the deadline passes.
    Wait,
    /// Nobody is left to read.
    Stop,
}

pub struct Call {
    pub origin: Arc<Origin>,
    /// What the replies will be written in.
    pub format: &'static dyn Format,
    pub method: Method,
    pub signature: Arc<Signature>,
    pub header: Header,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    replies: VecDeque<(Arrays, Lease)>,
    unread_bytes: usize,
    has_replied: bool,
    /// A failure is taken out when it is read.
    outcome: Option<Result<()>>,
    /// They go to the origin with the first reply, so that a batch that is run again leaves none behind.
    reply_headers: HeaderMap,
    is_abandoned: bool,
    is_worker_waiting: bool,
    reader: Option<Waker>,
    worker: Option<Waker>,
}

impl Mailbox {
    fn is_filled_to(&self, divisor: usize) -> bool {
        self.replies.len() >= UNREAD_REPLIES / divisor || self.unread_bytes >= UNREAD_BYTES / divisor
    }
}

impl Call {
    pub fn new(origin: Arc<Origin>, format: &'static dyn Format, signature: Arc<Signature>, header: Header) -> Self {
        Self { origin, format, method: Method::Predict, signature, header, mailbox: Mutex::default() }
    }

    /// A call that says the same, for some of this one's rows.
    pub(super) fn twin(&self) -> Self {
        Self {
            method: self.method,
            ..Self::new(self.origin.clone(), self.format, self.signature.clone(), self.header.clone())
        }
    }

    pub fn has_expired(&self) -> bool {
        self.origin.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Whether the caller has gone, or its deadline has passed.
    pub fn is_cancelled(&self) -> bool {
        self.mailbox.lock().is_abandoned || self.has_expired()
    }

    /// Says whether they were in time: they must come before the first reply.
    pub fn set_reply_headers(&self, headers: HeaderMap) -> bool {
        let mut mailbox = self.mailbox.lock();
        mailbox.reply_headers.extend(headers);
        !mailbox.has_replied
    }

    pub(super) fn forget_reply_headers(&self) {
        self.mailbox.lock().reply_headers.clear();
    }

    /// Passes on a reply, the end of the call, or both.
    pub(super) fn deliver(&self, reply: Option<(Arrays, Lease)>, outcome: Option<Result<()>>) {
        let mut mailbox = self.mailbox.lock();
        if mailbox.outcome.is_some() {
            return;
        }
        if !mem::replace(&mut mailbox.has_replied, true) && !mailbox.reply_headers.is_empty() {
            self.origin.reply_headers.lock().extend(mem::take(&mut mailbox.reply_headers));
        }
        if let Some(reply) = reply.filter(|_| !mailbox.is_abandoned) {
            mailbox.unread_bytes += total_size(&reply.0);
            mailbox.replies.push_back(reply);
        }
        mailbox.outcome = outcome;
        let reader = mailbox.reader.take();
        drop(mailbox);
        reader.into_iter().for_each(Waker::wake);
    }

    pub(super) fn refuse(&self, status: Status) {
        self.deliver(None, Some(Err(status)));
    }

    /// `worker` is woken when the answer may have changed.
    pub fn flow(&self, worker: &Waker) -> Flow {
        let mut mailbox = self.mailbox.lock();
        if mailbox.is_abandoned || mailbox.outcome.is_some() || self.has_expired() {
            return Flow::Stop;
        }
        mailbox.worker.get_or_insert_with(|| worker.clone()).clone_from(worker);
        mailbox.is_worker_waiting = mailbox.is_filled_to(1);
        if mailbox.is_worker_waiting { Flow::Wait } else { Flow::Go }
    }

    pub(super) fn poll_reply(&self, reader: &Waker) -> Poll<Option<Result<(Arrays, Lease)>>> {
        let mut mailbox = self.mailbox.lock();
        if let Some(reply) = mailbox.replies.pop_front() {
            mailbox.unread_bytes -= total_size(&reply.0);
            // Waking at the half saves a thread switch for each reply.
            if mailbox.is_worker_waiting && !mailbox.is_filled_to(2) {
                mailbox.is_worker_waiting = false;
                mailbox.worker.iter().for_each(Waker::wake_by_ref);
            }
            return Poll::Ready(Some(Ok(reply)));
        }
        match &mut mailbox.outcome {
            Some(outcome) => Poll::Ready(mem::replace(outcome, Ok(())).err().map(Err)),
            None => {
                mailbox.reader = Some(reader.clone());
                Poll::Pending
            }
        }
    }

    /// Frees the unread replies. Says whether the call had yet to end.
    pub(super) fn abandon(&self) -> bool {
        let mut mailbox = self.mailbox.lock();
        let (_unread, worker) = (mem::take(&mut mailbox.replies), mailbox.worker.take());
        mailbox.is_abandoned = mailbox.outcome.is_none();
        let was_open = mailbox.is_abandoned;
        drop(mailbox);
        worker.into_iter().filter(|_| was_open).for_each(Waker::wake);
        was_open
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
        if self.call.mailbox.lock().outcome.is_none() {
            self.call.refuse(Status::unavailable("the worker stopped before it answered"));
        }
    }
}
