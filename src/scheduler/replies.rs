//! The caller's end of a queued call.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::Stream;
use tokio::time::Instant;

use super::call::{Call, Reply};
use super::queue::Queue;
use crate::tensor::Arrays;
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Result};

/// What a call's handler gives: one set of outputs, or for a stream any number, or a failure at
/// the end. Dropping it withdraws the call: deadlines and lost connections all work that way.
pub struct Replies {
    call: Arc<Call>,
    queue: Arc<Queue>,
    number: u64,
    arrived: Instant,
    /// Pays for the reply that is being sent.
    last_lease: Lease,
}

impl Replies {
    pub(super) fn new(call: Arc<Call>, queue: Arc<Queue>, number: u64, arrived: Instant) -> Self {
        Self { call, queue, number, arrived, last_lease: Lease::default() }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Whether the call has succeeded, and nothing is left to read.
    pub fn is_complete(&self) -> bool {
        self.call.replies.is_complete()
    }

    /// For a call to a servicer.
    pub fn poll_message(&mut self, reader: &Waker) -> Poll<Option<Result<Framed>>> {
        self.call.replies.poll(reader).map_ok(|(reply, lease)| {
            let Reply::Message(message) = reply else { unreachable!("a servicer gave arrays") };
            message.holding(lease)
        })
    }
}

impl Stream for Replies {
    type Item = Result<Arrays>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.last_lease = Lease::default();
        self.call.replies.poll(context.waker()).map_ok(|(reply, lease)| {
            let Reply::Arrays(outputs) = reply else { unreachable!("a model gave a message") };
            self.last_lease = lease;
            outputs
        })
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        if self.call.abandon() {
            self.queue.withdraw(&self.call, self.number, self.arrived);
        }
    }
}
