//! The methods that the embedder's servicers answer, and a call's way to their queues and back.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use http::Uri;

use crate::protocols::common::{Access, Endpoints, Protocol, RequestContext};
use crate::scheduler::{Call, Flow, Model, Replies, Rpc};
use crate::transport::grpc::{Framed, Inbound, Message, ReadLimits, direct};
use crate::transport::{Reader, Result, Status};

/// What the access log has for the protocol of these calls.
pub static PROTOCOL: Protocol = Protocol::new("servicer", Endpoints::default);

#[derive(Clone)]
pub struct ServicerMethod {
    /// The hidden one that has the queue.
    pub model: Arc<Model>,
    pub access: Access,
    /// Otherwise the call takes no worker before its one request is there.
    pub streams_requests: bool,
}

impl ServicerMethod {
    /// Queues the call. Dropping its answers cancels it.
    pub async fn open(
        &self,
        mut context: RequestContext,
        uri: Uri,
        reader: Reader,
        limits: Result<ReadLimits>,
    ) -> Result<Answers> {
        context.address(Ok(self.model.clone()))?;
        let replies = self.queue(&context, Rpc::new(uri), reader, limits).await;
        if replies.is_err() {
            context.note(&replies);
        }
        let draining = (self.access == Access::Probe).then(|| context.host.draining().boxed());
        Ok(Answers { replies: replies?, context, draining })
    }

    async fn queue(
        &self,
        RequestContext { origin, .. }: &RequestContext,
        rpc: Rpc,
        reader: Reader,
        limits: Result<ReadLimits>,
    ) -> Result<Replies> {
        let mut limits = limits?;
        limits.lease.charge_to(&self.model.share)?;
        let lease = limits.lease.sibling();
        if !self.streams_requests {
            rpc.receive(Some(only_request(&origin.headers, reader, limits).await?), true);
            return self.model.open(origin.clone(), rpc, lease);
        }
        let requests = Inbound::of_request(&origin.headers, reader, limits)?;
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
}

impl Answers {
    pub fn have_ended(&mut self) -> bool {
        let have_ended = self.replies.is_complete();
        if have_ended {
            self.context.note(&Ok(()));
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
            Some(last) => self.context.note(last),
            None => self.context.note(&Ok(())),
        }
        Poll::Ready(next)
    }
}

async fn only_request(headers: &http::HeaderMap, mut reader: Reader, limits: ReadLimits) -> Result<Message> {
    match direct::plain_length(&mut reader).await? {
        Some(len) => direct::read(&mut reader, len, limits.limit, 0, |_| Ok(limits.lease)).await,
        None => Box::pin(async { Inbound::of_request(headers, reader, limits)?.only().await }).await,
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
