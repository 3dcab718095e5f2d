//! The methods that the embedder's servicers answer, and a call's way to their queues and back.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use http::Uri;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::router::Router;
use crate::protocols::common::{Access, Endpoints, Protocol, RequestContext};
use crate::scheduler::{Call, Flow, Model, Replies, Rpc};
use crate::transport::grpc::{Framed, Inbound, ReadLimits};
use crate::transport::{Reader, Result, Status};

/// What the access log has for the protocol of these calls.
pub static PROTOCOL: Protocol = Protocol::new("servicer", Endpoints::default);

#[derive(Clone)]
pub struct ServicerMethod {
    /// Holds the queue for the method's calls.
    pub model: Arc<Model>,
    pub access: Access,
    /// If not, the call is queued only once its request has arrived.
    pub streams_requests: bool,
    pub streams_replies: bool,
}

impl ServicerMethod {
    /// Queues the call. Dropping its answers cancels it.
    pub(super) async fn open(
        &self,
        router: &Router,
        mut context: RequestContext,
        uri: Uri,
        reader: Reader,
        limits: Result<ReadLimits>,
    ) -> Result<Answers> {
        context.address(Ok(self.model.clone()))?;
        let queued = async {
            let (limits, permits) = (limits?, router.only_servicers.get().cloned().flatten());
            let permit = permits.map(Semaphore::try_acquire_owned).transpose();
            let permit = permit.map_err(|_| Status::resource_exhausted("Concurrent RPC limit exceeded!"))?;
            Ok((
                self.queue(
                    router,
                    &context,
                    Rpc::new(uri, self.streams_requests || self.streams_replies),
                    reader,
                    limits,
                )
                .await?,
                permit,
            ))
        };
        let queued = queued.await;
        if queued.is_err() {
            context.note(&queued);
        }
        let (replies, permit) = queued?;
        let draining = (self.access == Access::Probe).then(|| context.host.draining().boxed());
        Ok(Answers { replies, context, draining, permit })
    }

    async fn queue(
        &self,
        router: &Router,
        RequestContext { origin, .. }: &RequestContext,
        rpc: Rpc,
        reader: Reader,
        mut limits: ReadLimits,
    ) -> Result<Replies> {
        limits.lease.charge_to(&self.model.share)?;
        let lease = limits.lease.sibling();
        if !self.streams_requests {
            rpc.receive(Some(Inbound::of_request(&origin.headers, reader, limits)?.only().await?), true);
            return self.model.open(origin.clone(), rpc, lease);
        }
        limits.is_stream = true;
        let requests = Inbound::of_request(&origin.headers, reader.with_backlog(router.buffers.lease()), limits)?;
        let replies = self.model.open(origin.clone(), rpc, lease)?;
        // A task of its own, since requests must flow even while the client reads no replies.
        tokio::spawn(pass_on(requests, replies.call().clone()));
        Ok(replies)
    }
}

/// A servicer's messages, and its status unless that is a bare OK.
pub struct Answers {
    replies: Replies,
    context: RequestContext,
    /// A probe's stream would last for ever, and so hold up a server that stops.
    draining: Option<BoxFuture<'static, Status>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Answers {
    /// The permit is free before the caller has its status, so that it can call again at once.
    fn end<T>(&mut self, outcome: &Result<T>) {
        self.context.note(outcome);
        self.permit = None;
    }

    pub fn have_ended(&mut self) -> bool {
        let have_ended = self.replies.is_complete();
        if have_ended {
            self.end(&Ok(()));
        }
        have_ended
    }
}

impl Stream for Answers {
    type Item = Result<Framed>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = match (self.replies.poll_message(context.waker()), &mut self.draining) {
            (Poll::Pending, Some(draining)) => Some(Err(ready!(draining.poll_unpin(context)))),
            (next, _) => ready!(next),
        };
        match &next {
            Some(Ok(_)) => {}
            Some(last) => self.end(last),
            None => self.end(&Ok(())),
        }
        Poll::Ready(next)
    }
}

async fn pass_on(mut requests: Inbound, call: Arc<Call>) {
    poll_fn(|context| {
        loop {
            match call.rpc().flow(context.waker()) {
                Flow::Stop => return Poll::Ready(()),
                Flow::Wait => return Poll::Pending,
                Flow::Go => match ready!(requests.poll_next_unpin(context)) {
                    Some(Ok(request)) => call.rpc().receive(Some(request), false),
                    Some(Err(failure)) => call.cancel(failure),
                    None => call.rpc().receive(None, true),
                },
            }
        }
    })
    .await;
}
