//! Takes a gRPC call to its method, within its deadline.

use std::mem;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::{HeaderMap, Request, Response};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::MetadataMap;

use super::router::Router;
use super::servicers::{self, ServicerMethod};
use crate::protocols::Protocol;
use crate::protocols::common::{Access, GrpcService, RequestContext};
use crate::scheduler::Origin;
use crate::transport::grpc::{self, Framed, Inbound, Outbound, ReadLimits};
use crate::transport::{Body, Lease, Limit, Peer, Reader, Result, Status, status};

/// The reply, and an empty lease for it.
pub async fn answer(request: Request<Reader>, router: &Router, peer: Arc<Peer>) -> (Response<Body>, Lease) {
    let (head, reader) = request.into_parts();
    if let Some(method) = router.servicer_method(head.uri.path()) {
        return (to_servicer(&method, head, reader, router, peer).boxed().await, Lease::default());
    }
    let Some((method, protocol)) = router.method(head.uri.path()) else {
        let unknown = Status::unimplemented(match router.serves_only_servicers() {
            true => "Method not found!".into(),
            false => format!("tensorwire does not offer the method {}", head.uri.path()),
        });
        let refusal = router.host.authorize(&head.headers).err().unwrap_or(unknown);
        return (grpc::respond(Err(status::shortened(refusal))), Lease::default());
    };
    let (admitted, is_inference) = (router.admit(method.access, &head.headers), method.access == Access::Inference);
    let (mut context, limits) = begin(router, &head.method, head.headers, peer, admitted);
    context.counted_as = protocol.filter(|_| is_inference);
    let mut limits = match limits {
        Ok(limits) => limits,
        Err(refusal) => {
            let refusal = conclude(&mut context, *protocol, Err(status::shortened(refusal)));
            return (grpc::respond(refusal), Lease::default());
        }
    };
    if let Some(predict) = context.counted_as.and_then(|protocol| protocol.predict) {
        let host = router.host.clone();
        limits.payload_depth = predict.payload_depth;
        limits.find_share = Some(Box::new(move |head| Some((predict.find_model)(&host, head)?.share.clone())));
    }
    let origin = context.origin.clone();
    let started = async || match is_inference.then(|| router.host.models.startup()).flatten() {
        Some(start) => start.boxed().await,
        None => Ok(()),
    };
    match &method.service {
        GrpcService::Unary(serve) => {
            let answer = async |mut request: Inbound| {
                let reply = within(origin.deadline, async {
                    let message = request.only().await?;
                    context.lease = message.lease;
                    started().await?;
                    serve(&mut context, message.bytes).await
                });
                let reply = reply.await;
                conclude(&mut context, *protocol, reply)
            };
            (grpc::serve(&origin.headers, reader, limits, answer).await, context.lease.sibling())
        }
        GrpcService::Stream(serve) => {
            limits.is_stream = true;
            let answer = async |requests| match within(origin.deadline, started()).await {
                Ok(()) => open_stream(origin.clone(), serve(context, requests)).await,
                Err(refusal) => conclude(&mut context, *protocol, Err(refusal)),
            };
            let reader = reader.with_backlog(router.buffers.lease());
            (grpc::serve(&origin.headers, reader, limits, answer).boxed().await, Lease::default())
        }
    }
}

/// The call's context, and the limits on its messages unless it is refused.
fn begin(
    router: &Router,
    verb: &http::Method,
    headers: HeaderMap,
    peer: Arc<Peer>,
    admitted: Result<(Limit, Lease)>,
) -> (RequestContext, Result<ReadLimits>) {
    let timeout = grpc::read_timeout(&headers);
    let deadline = timeout.as_ref().ok().and_then(|&left| Instant::now().checked_add(left?));
    let admitted = match *verb {
        http::Method::POST => timeout.and(admitted),
        _ => Err(Status::unimplemented("a gRPC call is a POST")),
    };
    let origin = Arc::new(Origin::new(headers, peer, deadline));
    let limits = admitted.map(|(limit, lease)| ReadLimits::new(limit, lease));
    (RequestContext::new(router.host.clone(), origin, "grpc"), limits)
}

async fn to_servicer(
    method: &ServicerMethod,
    head: http::request::Parts,
    reader: Reader,
    router: &Router,
    peer: Arc<Peer>,
) -> Response<Body> {
    let admitted = method.access.admit(&router.host, &head.headers);
    let (mut context, limits) = begin(router, &head.method, head.headers, peer, admitted);
    context.counted_as = (method.access == Access::Inference).then_some(&servicers::PROTOCOL);
    let origin = context.origin.clone();
    let begun = within(origin.deadline, async {
        let mut answers = method.open(router, context, head.uri, reader, limits).await?;
        let first = answers.next().await;
        router.host.budget.check_reply(first.iter().flatten().map(Framed::size).sum())?;
        Ok((first, answers))
    });
    let (first, mut rest) = match begun.await {
        Ok(begun) => begun,
        Err(refusal) => return grpc::respond(Err(refusal)),
    };
    let is_plain = || !origin.reply_headers.lock().contains_key(grpc::ENCODING);
    grpc::respond(match first {
        Some(Ok(only)) if !only.0.is_empty() && is_plain() && rest.have_ended() => {
            Outbound::unary(mem::take(&mut *origin.reply_headers.lock()), Ok(only))
        }
        first => open_stream(origin, stream::iter(first).chain(rest).boxed()).boxed().await,
    })
}

pub(super) async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    match deadline {
        None => work.await,
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| status::expired())?,
    }
}

/// A unary reply, with its protocol's headers and wording.
fn conclude(context: &mut RequestContext, protocol: Option<&Protocol>, reply: Result<Framed>) -> Result<Outbound> {
    let reply = reply.and_then(|reply| context.host.budget.check_reply(reply.size()).map(|()| reply));
    context.note(&reply);
    let mut headers = mem::take(&mut *context.origin.reply_headers.lock());
    let Some(protocol) = protocol else { return Outbound::unary(headers, reply) };
    (protocol.reply_headers)(&context.origin.headers, &mut headers);
    Outbound::unary(headers, reply.map_err(protocol.reword))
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
    Ok(Outbound {
        headers,
        size: first.size(),
        messages: stream::iter([Ok(first)]).chain(rest).boxed(),
        is_stream: true,
    })
}
