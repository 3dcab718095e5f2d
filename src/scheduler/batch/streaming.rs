//! A batch whose one call gets any number of replies: a model's arrays, or a servicer's messages.

use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::Batch;
use super::answers::{check_carried, paid_for};
use crate::scheduler::call::{Job, Reply};
use crate::scheduler::mailbox::Flow;
use crate::tensor::Arrays;
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Result, Status};

/// How often a stalled stream checks whether another call needs its worker.
const STALLED_POLL: Duration = Duration::from_millis(100);

impl Batch {
    /// What the handler of a stream should do next, and until when it may wait. `worker` is woken when that changes.
    pub fn flow(&self, worker: &Waker) -> (Flow, Option<Instant>) {
        let Some(Job { call, .. }) = self.jobs.first().map(|job| &**job) else { return (Flow::Stop, None) };
        let flow = call.flow(worker);
        let stall_timeout = self.queue.workers.stall_timeout.filter(|_| flow == Flow::Wait);
        let stall = stall_timeout.and_then(|timeout| Some(call.replies.waiting_since()? + timeout));
        let now = Instant::now();
        if stall.is_some() {
            // It is not stuck, since it would give way.
            self.queue.note_progress();
        }
        // A slow reader can look stopped for long, since HTTP/2 grants window in large steps. So it may keep a worker
        // that nobody else needs.
        if stall.is_some_and(|stall| stall <= now) && self.queue.has_waiting_calls() {
            let cause = "the stream was not read for stall_timeout, and another call needs its worker";
            call.cancel(Status::deadline_exceeded(cause));
            return (Flow::Stop, None);
        }
        (flow, stall.map(|stall| stall.max(now + STALLED_POLL)).into_iter().chain(call.origin.deadline).min())
    }

    /// Passes on one reply of a stream. An error is the handler's fault, and has ended the call.
    pub fn send(&mut self, outputs: Arrays) -> Result<()> {
        self.send_as(outputs, Reply::Arrays)
    }

    /// Ends a stream with a reply that says so.
    pub fn send_last(&mut self, outputs: Arrays) -> Result<()> {
        self.send_as(outputs, Reply::Last).map(|()| self.end())
    }

    /// Passes on a failure that does not end the stream.
    pub fn send_failure(&self, failure: Status) {
        if let Some(job) = self.jobs.first() {
            job.call.deliver(Some((Reply::Failure(failure), job.lease.sibling())), None);
        }
    }

    fn send_as(&mut self, mut outputs: Arrays, kind: fn(Arrays) -> Reply) -> Result<()> {
        let Some(job) = self.jobs.first_mut() else { return Ok(()) };
        // A stream pays for each reply, and not for its request once that has been taken.
        job.lease = job.lease.sibling();
        job.call.inference().signature.arrange_outputs(&mut outputs);
        let fault = job.call.inference().signature.check_streamed_outputs(&outputs);
        let wanted = &job.call.inference().header.outputs;
        // The replies of a stream need not all have the same outputs.
        outputs.retain(|(name, _)| wanted.is_empty() || wanted.contains(name));
        if let Err(fault) = fault.and_then(|()| check_carried(job.call.inference().format, &outputs)) {
            return self.blame_handler(fault);
        }
        if !outputs.is_empty() || wanted.is_empty() {
            job.call.deliver(Some(paid_for(outputs, kind, &job.lease)), None);
        }
        self.queue.note_progress();
        self.queue.metrics.streamed_replies.inc();
        Ok(())
    }

    /// Keeps the lease of the request that a servicer works on, in place of the one before.
    pub fn hold(&mut self, lease: Lease) {
        if let Some(job) = self.jobs.first_mut() {
            job.lease = lease;
        }
    }

    /// Passes on a message of a servicer's stream. One without parts only sends the headers.
    pub fn send_message(&mut self, message: Framed) {
        let Some(job) = self.jobs.first() else { return };
        self.queue.metrics.streamed_replies.inc_by((!message.0.is_empty()).into());
        job.call.deliver(Some(paid_message(message, &job.lease)), None);
        self.queue.note_progress();
    }

    /// Ends a servicer's call. `status` may be OK, for the sake of its trailers.
    pub fn conclude(&mut self, last: Option<Framed>, status: Option<Status>) {
        let Some(mut job) = self.release().pop() else { return };
        job.lease = job.lease.sibling();
        job.call.deliver(last.map(|last| paid_message(last, &job.lease)), Some(status.map_or(Ok(()), Err)));
    }

    /// Ends a stream.
    pub fn end(&mut self) {
        for job in self.release() {
            job.call.end();
        }
    }
}

fn paid_message(message: Framed, like: &Lease) -> (Reply, Lease) {
    let mut lease = like.sibling();
    lease.overdraw(message.size());
    (Reply::Message(message), lease)
}
