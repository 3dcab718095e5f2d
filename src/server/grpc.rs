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
use crate::protocols::common::{Access, Exchange, GrpcService, Method, Serve};
use crate::scheduler::Origin;
use crate::transport::grpc::{self, Framed, Inbound, Message, Outbound, Terms, direct};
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
    let (mut exchange, mut terms) = admit(router, &head.method, head.headers, peer, method.access, is_stream);
    exchange.counted_as =
        protocol.filter(|_| method.access == Access::Inference).map(|protocol| protocol.format.name());
    if let (Access::Inference, Ok(_), Some(start)) = (method.access, &terms, router.host.models.startup()) {
        terms = within(exchange.origin.deadline, start).await.and(terms);
    }
    let terms = match terms {
        Ok(terms) => terms,
        Err(refusal) => {
            let (headers, reply) = conclude(&mut exchange, *protocol, Err(refusal));
            return (direct::respond(headers, reply), Lease::default());
        }
    };
    let reader = Reader::new(body, Some(router.host.config.stall_timeout));
    match &method.service {
        GrpcService::Unary(serve) => {
            (unary(&mut exchange, router, owned, serve, reader, terms).await, exchange.lease.sibling())
        }
        GrpcService::Stream(serve) => {
            let origin = exchange.origin.clone();
            let answer = |requests| open_stream(origin.clone(), serve(exchange, requests));
            (grpc::serve(&origin.headers, reader, terms, answer).boxed().await, Lease::default())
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
) -> (Exchange, Result<Terms>) {
    let timeout = grpc::read_timeout(&headers);
    let deadline = timeout.as_ref().ok().and_then(|&left| Instant::now().checked_add(left?));
    let admitted = match *verb {
        http::Method::POST => timeout.and_then(|_| access.admit(&router.host, &headers)),
        _ => Err(Status::unimplemented("a gRPC call is a POST")),
    };
    let origin = Arc::new(Origin { headers, peer, deadline, reply_headers: Default::default() });
    let terms = admitted.map(|(limit, lease)| Terms { limit, lease, is_stream });
    (Exchange::new(router.host.clone(), origin, "grpc"), terms)
}

async fn to_servicer(
    method: &ServicerMethod,
    head: http::request::Parts,
    body: Incoming,
    router: &Router,
    peer: Arc<Peer>,
) -> Response<Body> {
    let (mut exchange, terms) = admit(router, &head.method, head.headers, peer, method.access, method.streams_requests);
    exchange.counted_as = (method.access == Access::Inference).then_some(servicers::PROTOCOL);
    let (origin, reader) = (exchange.origin.clone(), Reader::new(body, Some(router.host.config.stall_timeout)));
    let begun = within(origin.deadline, async {
        let mut answers = method.open(exchange, head.uri, reader, terms).await?;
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
    exchange: &mut Exchange,
    router: &Router,
    (method, protocol): &Owned<Method>,
    serve: &Serve<bytes::Bytes, Framed>,
    mut reader: Reader,
    terms: Terms,
) -> Response<Body> {
    let deadline = exchange.origin.deadline;
    if let Some(protocol) = protocol.filter(|_| router.frames_directly && method.access == Access::Inference)
        && is_plain(&exchange.origin.headers)
        && let Some(len) = within(deadline, direct::plain_length(&mut reader)).await.transpose()
    {
        let reply = within(deadline, async {
            let message = direct::read(&mut reader, len?, terms.limit, protocol.payload_depth, |head| {
                let mut lease = terms.lease;
                // A flooded model's calls are refused before they take memory that others need.
                if let Some(model) = Some(head)
                    .filter(|head| !head.is_empty())
                    .and_then(|head| (protocol.addressee)(&router.host.models, head))
                {
                    lease.charge_to(&model.share)?;
                }
                Ok(lease)
            });
            run(exchange, serve, message.await?).await
        });
        let reply = reply.await;
        let (headers, reply) = conclude(exchange, Some(protocol), reply);
        return direct::respond(headers, reply);
    }
    let origin = exchange.origin.clone();
    let answer = |mut request: Inbound| async move {
        let reply = within(deadline, async { run(exchange, serve, request.only().await?).await }).await;
        let (headers, reply) = conclude(exchange, *protocol, reply);
        Outbound::unary(headers, reply)
    };
    grpc::serve(&origin.headers, reader, terms, answer).boxed().await
}

fn is_plain(headers: &HeaderMap) -> bool {
    headers.get(grpc::ENCODING).is_none_or(|encoding| encoding == "identity")
}

fn run<'a>(
    exchange: &'a mut Exchange,
    serve: &Serve<bytes::Bytes, Framed>,
    message: Message,
) -> impl Future<Output = Result<Framed>> + use<'a> {
    exchange.lease = message.lease;
    serve(exchange, message.bytes)
}

async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    match deadline {
        None => work.await,
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| status::expired())?,
    }
}

/// The reply's headers, and the reply in its protocol's words.
fn conclude(
    exchange: &mut Exchange,
    protocol: Option<&Protocol>,
    reply: Result<Framed>,
) -> (HeaderMap, Result<Framed>) {
    exchange.note(&reply);
    let mut headers = mem::take(&mut *exchange.origin.reply_headers.lock());
    let Some(protocol) = protocol else { return (headers, reply) };
    (protocol.reply_headers)(&exchange.origin.headers, &mut headers);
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
