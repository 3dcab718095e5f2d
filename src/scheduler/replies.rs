//! The caller's end of a queued call.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::Stream;
use tokio::time::Instant;

use super::call::{Call, Reply};
use super::queue::Queue;
use super::reshape;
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
    goes_on: bool,
}

impl Replies {
    pub(super) fn new(call: Arc<Call>, queue: Arc<Queue>, number: u64, arrived: Instant) -> Self {
        Self { call, queue, number, arrived, last_lease: Lease::default(), goes_on: true }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Whether the call has succeeded, and nothing is left to read.
    pub fn is_complete(&self) -> bool {
        self.call.replies.is_complete()
    }

    /// Whether more may follow the item that was read last.
    pub fn goes_on(&self) -> bool {
        self.goes_on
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
        let item = ready!(self.call.replies.poll(context.waker()));
        self.goes_on = matches!(item, Some(Ok((Reply::Arrays(_) | Reply::Failure(_), _))));
        Poll::Ready(item.map(|item| {
            let (reply, lease) = item?;
            self.last_lease = lease;
            match reply {
                Reply::Arrays(mut outputs) | Reply::Last(mut outputs) => {
                    reshape::for_caller(&self.call, &mut outputs).map(|()| outputs)
                }
                Reply::Failure(failure) => Err(failure),
                Reply::Message(_) => unreachable!("a model gave a message"),
            }
        }))
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        if self.call.abandon() {
            self.queue.withdraw(&self.call, self.number, self.arrived);
        }
    }
}
