//! Takes a gRPC call to its method, within its deadline.

use std::mem;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::MetadataMap;

use super::router::{Owned, Router};
use super::servicers::{self, ServicerMethod};
use crate::protocols::Protocol;
use crate::protocols::common::{Access, GrpcService, Method, RequestContext, Serve};
use crate::scheduler::Origin;
use crate::transport::grpc::{self, Framed, Inbound, Message, Outbound, ReadLimits, direct};
use crate::transport::{Body, Lease, Peer, Reader, Result, Status, status};

/// The reply, and an empty lease for it.
pub async fn answer(request: Request<Incoming>, router: &Router, peer: Arc<Peer>) -> (Response<Body>, Lease) {
    let (head, body) = request.into_parts();
    if let Some(method) = router.servicer_method(head.uri.path()) {
        return (to_servicer(&method, head, body, router, peer).boxed().await, Lease::default());
    }
    let refuse = |refusal| (direct::respond(HeaderMap::new(), Err(refusal)), Lease::default());
    let Some(owned @ (method, protocol)) = router.method(head.uri.path()) else {
        let unknown = Status::unimplemented(format!("tensorwire does not offer the method {}", head.uri.path()));
        return refuse(router.host.authorize(&head.headers).err().unwrap_or(unknown));
    };
    let is_stream = matches!(method.service, GrpcService::Stream(_));
    let (mut context, mut limits) = admit(router, &head.method, head.headers, peer, method.access, is_stream);
    context.counted_as = protocol.filter(|_| method.access == Access::Inference);
    if let (Access::Inference, Ok(_), Some(start)) = (method.access, &limits, router.host.models.startup()) {
        limits = within(context.origin.deadline, start).await.and(limits);
    }
    let limits = match limits {
        Ok(limits) => limits,
        Err(refusal) => {
            let (headers, reply) = conclude(&mut context, *protocol, Err(refusal));
            return (direct::respond(headers, reply), Lease::default());
        }
    };
    let reader = Reader::new(body, Some(router.host.config.stall_timeout));
    match &method.service {
        GrpcService::Unary(serve) => {
            (unary(&mut context, router, owned, serve, reader, limits).await, context.lease.sibling())
        }
        GrpcService::Stream(serve) => {
            let origin = context.origin.clone();
            let answer = |requests| open_stream(origin.clone(), serve(context, requests));
            (grpc::serve(&origin.headers, reader, limits, answer).boxed().await, Lease::default())
        }
    }
}

fn admit(
    router: &Router,
    verb: &http::Method,
    headers: HeaderMap,
    peer: Arc<Peer>,
    access: Access,
    is_stream: bool,
) -> (RequestContext, Result<ReadLimits>) {
    let timeout = grpc::read_timeout(&headers);
    let deadline = timeout.as_ref().ok().and_then(|&left| Instant::now().checked_add(left?));
    let admitted = match *verb {
        http::Method::POST => timeout.and_then(|_| access.admit(&router.host, &headers)),
        _ => Err(Status::unimplemented("a gRPC call is a POST")),
    };
    let origin = Arc::new(Origin { headers, peer, deadline, reply_headers: Default::default() });
    let limits = admitted.map(|(limit, lease)| ReadLimits { limit, lease, is_stream });
    (RequestContext::new(router.host.clone(), origin, "grpc"), limits)
}

async fn to_servicer(
    method: &ServicerMethod,
    head: http::request::Parts,
    body: Incoming,
    router: &Router,
    peer: Arc<Peer>,
) -> Response<Body> {
    let (mut context, limits) = admit(router, &head.method, head.headers, peer, method.access, method.streams_requests);
    context.counted_as = (method.access == Access::Inference).then_some(&servicers::PROTOCOL);
    let (origin, reader) = (context.origin.clone(), Reader::new(body, Some(router.host.config.stall_timeout)));
    let begun = within(origin.deadline, async {
        let mut answers = method.open(context, head.uri, reader, limits).await?;
        Ok((answers.next().await, answers))
    });
    let (first, mut rest) = match begun.await {
        Ok(begun) => begun,
        Err(refusal) => return refusal.into_http(),
    };
    match first {
        Some(Ok(only)) if !only.0.is_empty() && is_plain(&origin.reply_headers.lock()) && rest.have_ended() => {
            direct::respond(mem::take(&mut *origin.reply_headers.lock()), Ok(only))
        }
        first => grpc::respond(open_stream(origin, stream::iter(first).chain(rest).boxed()).boxed().await),
    }
}

async fn unary(
    context: &mut RequestContext,
    router: &Router,
    (method, protocol): &Owned<Method>,
    serve: &Serve<bytes::Bytes, Framed>,
    mut reader: Reader,
    limits: ReadLimits,
) -> Response<Body> {
    let deadline = context.origin.deadline;
    if let Some(protocol) = protocol.filter(|_| router.frames_directly && method.access == Access::Inference)
        && let Some(predict) = protocol.predict
        && is_plain(&context.origin.headers)
        && let Some(len) = within(deadline, direct::plain_length(&mut reader)).await.transpose()
    {
        let reply = within(deadline, async {
            let message = direct::read(&mut reader, len?, limits.limit, predict.payload_depth, |head| {
                let mut lease = limits.lease;
                // A flooded model's calls are refused before they take memory that others need.
                if let Some(model) = Some(head)
                    .filter(|head| !head.is_empty())
                    .and_then(|head| (predict.find_model)(&router.host.models, head))
                {
                    lease.charge_to(&model.share)?;
                }
                Ok(lease)
            });
            run(context, serve, message.await?).await
        });
        let reply = reply.await;
        let (headers, reply) = conclude(context, Some(protocol), reply);
        return direct::respond(headers, reply);
    }
    let origin = context.origin.clone();
    let answer = |mut request: Inbound| async move {
        let reply = within(deadline, async { run(context, serve, request.only().await?).await }).await;
        let (headers, reply) = conclude(context, *protocol, reply);
        Outbound::unary(headers, reply)
    };
    grpc::serve(&origin.headers, reader, limits, answer).boxed().await
}

fn is_plain(headers: &HeaderMap) -> bool {
    headers.get(grpc::ENCODING).is_none_or(|encoding| encoding == "identity")
}

fn run<'a>(
    context: &'a mut RequestContext,
    serve: &Serve<bytes::Bytes, Framed>,
    message: Message,
) -> impl Future<Output = Result<Framed>> + use<'a> {
    context.lease = message.lease;
    serve(context, message.bytes)
}

async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    match deadline {
        None => work.await,
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| status::expired())?,
    }
}

/// The reply's headers, and the reply in its protocol's words.
fn conclude(
    context: &mut RequestContext,
    protocol: Option<&Protocol>,
    reply: Result<Framed>,
) -> (HeaderMap, Result<Framed>) {
    context.note(&reply);
    let mut headers = mem::take(&mut *context.origin.reply_headers.lock());
    let Some(protocol) = protocol else { return (headers, reply) };
    (protocol.reply_headers)(&context.origin.headers, &mut headers);
    (headers, reply.map_err(protocol.reword))
}

/// The headers wait for the first message. Reply metadata that is set later goes into the trailers.
async fn open_stream(origin: Arc<Origin>, mut messages: BoxStream<'static, Result<Framed>>) -> Result<Outbound> {
    let first = within(origin.deadline, async { messages.next().await.transpose() }).await;
    let headers = mem::take(&mut *origin.reply_headers.lock());
    let first = match first {
        Ok(Some(first)) => first,
        last => return Outbound::unary(headers, Err(last.err().unwrap_or_else(|| Status::ok("")))),
    };
    let mut expiry = origin.deadline.map(|deadline| Box::pin(sleep_until(deadline)));
    let rest = stream::poll_fn(move |context| {
        let has_expired = expiry.as_mut().is_some_and(|expiry| expiry.poll_unpin(context).is_ready());
        let next = if has_expired { Some(Err(status::expired())).into() } else { messages.poll_next_unpin(context) };
        next.map(|message| {
            Some(message.unwrap_or_else(|| Err(Status::ok(""))).map_err(|mut last| {
                let mut trailers = mem::take(last.metadata_mut()).into_headers();
                trailers.extend(mem::take(&mut *origin.reply_headers.lock()));
                *last.metadata_mut() = MetadataMap::from_headers(trailers);
                last
            }))
        })
    });
    // The connection writes the first message before a quick handler's next ones are gathered.
    let rest = async { tokio::spawn(tokio::task::yield_now()).await }.map(|_| rest).flatten_stream();
    Ok(Outbound { headers, size: first.size(), messages: stream::iter([Ok(first)]).chain(rest).boxed() })
}
