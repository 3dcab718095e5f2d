//! The HTTP applications that the embedder has mounted, and a request's way to their queues and back.
//!
//! To the scheduler, a request is a servicer's call that streams both ways, with pieces of the bodies as its messages.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::UPGRADE;
use http::request::Parts;
use http_body::Frame;
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;

use super::router::Router;
use crate::protocols::common::http::Response;
use crate::protocols::common::{Access, Endpoints, MountedRequest, Protocol, RequestContext};
use crate::scheduler::{Call, Flow, Model, Replies, Rpc};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Body, Code, Lease, Limit, Reader, Result, Status, status};

/// What the access log has for the protocol of these requests.
static PROTOCOL: Protocol = Protocol::new("asgi", Endpoints::default);

/// Each prefix, without a slash at its end, and the holder of its queue. The longest comes first.
#[derive(Default)]
pub struct Mounts(RwLock<Vec<(String, Arc<Model>)>>);

impl Mounts {
    pub fn add(&self, prefix: String, model: Arc<Model>) {
        let mut mounts = self.0.write();
        let place = mounts.partition_point(|(other, _)| other.len() > prefix.len());
        mounts.insert(place, (prefix, model));
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    pub fn find(&self, path: &str) -> Option<Arc<Model>> {
        let path = path.starts_with('/').then(|| percent_decode_str(path).decode_utf8_lossy())?;
        let covers =
            |prefix: &str| path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.0.read().iter().find(|(prefix, _)| covers(prefix)).map(|(_, model)| model.clone())
    }
}

/// Takes the reader if the body is still arriving, and the context if the reply is streamed.
pub async fn serve(
    router: &Router,
    model: Arc<Model>,
    context: &mut RequestContext,
    head: &Parts,
    reader: &mut Option<Reader>,
) -> Result<Response> {
    context.counted_as = Some(&PROTOCOL);
    let is_logged = router.host.access_log.is_some();
    context.mounted = is_logged.then(|| Box::new(MountedRequest::new(head.method.as_str(), head.uri.path())));
    context.address(Ok(model.clone()))?;
    let (limit, mut lease) = router.admit(Access::Inference, &context.origin.headers)?;
    if context.origin.headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Err(Status::unimplemented("this server does not support WebSockets; use server-sent events"));
    }
    lease.charge_to(&model.share)?;
    let stated_len = reader.as_ref().and_then(|reader| reader.stated_len).unwrap_or_default();
    limit.check("the body", stated_len).and_then(|()| lease.check(stated_len))?;
    if let Some(start) = router.host.models.startup() {
        start.await?;
    }
    let (rpc, empty_lease) = (Rpc::over_http(head), lease.sibling());
    let mut upload = Upload { limit, lease, len: 0 };
    // A small body has most often come with its headers, and then needs no task.
    if let Some(reader) = reader
        && let Some(passed) = upload.pass_on_piece(reader, &rpc).now_or_never()
    {
        passed?;
    }
    let mut replies = model.open(context.origin.clone(), rpc, empty_lease)?;
    if let Some(rest) = reader.take_if(|reader| !reader.has_ended()) {
        let (rest, call) = (rest.with_backlog(router.buffers.lease()), replies.call().clone());
        tokio::spawn(upload.pass_on_rest(rest, call, router.host.config.stall_timeout));
    }

    let first = poll_fn(|task| replies.poll_message(task.waker())).await.transpose()?.map(piece).unwrap_or_default();
    let mut response = replies.call().rpc().take_response_head().map(|()| Body::default());
    router.host.budget.check_reply(first.len())?;
    context.mounted.iter_mut().for_each(|logged| logged.status = Some(response.status().as_u16()));
    let code = status::code_of(response.status());
    let outcome = if code == Code::Ok { Ok(()) } else { Err(Status::new(code, "")) };
    *response.body_mut() = if replies.is_complete() {
        context.note(&outcome);
        Body::new([first])
    } else {
        Body::stream(Download { first, replies, context: context.hand_over(), outcome }, 0)
    };
    Ok(response)
}

/// An application's message has one part, or none if it only sends the headers.
fn piece(Framed(mut parts): Framed) -> Bytes {
    parts.pop().unwrap_or_default()
}

struct Upload {
    limit: Limit,
    /// Pays for the whole body until the reply has ended, since most applications keep it.
    lease: Lease,
    len: usize,
}

impl Upload {
    async fn pass_on_piece(&mut self, reader: &mut Reader, rpc: &Rpc) -> Result<()> {
        let bytes = reader.up_to(usize::MAX).await?;
        self.len += bytes.len();
        self.limit.check("the body", self.len)?;
        self.lease.grow(bytes.len())?;
        // The application's replies are charged as the last piece that it took was.
        let empty = self.lease.sibling();
        let lease = if reader.has_ended() { mem::replace(&mut self.lease, empty) } else { empty };
        rpc.receive(Some(Message { bytes, lease }), reader.has_ended());
        Ok(())
    }

    /// A task of its own, since the request must flow even while the client reads no reply.
    async fn pass_on_rest(mut self, mut reader: Reader, call: Arc<Call>, stall_timeout: Duration) {
        let rpc = call.rpc();
        while !reader.has_ended() {
            let has_room = poll_fn(|task| match rpc.flow(task.waker()) {
                Flow::Wait => {
                    // The client is not the slow one.
                    reader.restart_pace();
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            });
            has_room.await;
            let is_unwanted =
                poll_fn(|task| if rpc.flow(task.waker()) == Flow::Stop { Poll::Ready(()) } else { Poll::Pending });
            tokio::select! {
                biased;
                () = is_unwanted => break,
                passed = self.pass_on_piece(&mut reader, rpc) => passed.unwrap_or_else(|failure| call.cancel(failure)),
            }
        }
        drop((self, call));
        // A client that is still sending would see a reset instead of its answer.
        let _ = tokio::time::timeout(stall_timeout, reader.discard()).await;
    }
}

/// A streamed reply. Dropping it tells the application that the client has gone.
struct Download {
    first: Bytes,
    replies: Replies,
    context: RequestContext,
    /// How the request is counted if its reply is sent in full.
    outcome: Result<()>,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Self { first, replies, context, outcome } = self.get_mut();
        let next = match first.is_empty() {
            true => ready!(replies.poll_message(task.waker())).map(|message| message.map(piece)),
            false => Some(Ok(mem::take(first))),
        };
        match &next {
            Some(failure @ Err(_)) => context.note(failure),
            // After the last byte of a stated length, nobody asks for the end.
            _ if replies.is_complete() => context.note(outcome),
            _ => {}
        }
        Poll::Ready(next.map(|piece| piece.map(Frame::data)))
    }
}
