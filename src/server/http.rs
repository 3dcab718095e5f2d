//! Takes a plain HTTP request to its route, and gives a failure its protocol's error body.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_ENCODING, EXPECT, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use tokio::time::Instant;

use super::grpc::within;
use super::mounts;
use super::router::{Owned, Router, takes};
use crate::protocols::common::http::{Response, Target, json_reply, plain_error_body};
use crate::protocols::common::{Access, RequestContext, Route};
use crate::protocols::{self, Protocol};
use crate::scheduler::Origin;
use crate::transport::{Code, Compression, Lease, Limit, Peer, Reader, Result, Status, offload, status};

struct HttpCall {
    context: RequestContext,
    /// Until a mounted application takes it.
    reader: Option<Reader>,
    /// Those that the request may belong to. Until one is left, an error body has the keys of all.
    protocols: Vec<&'static Protocol>,
    /// For a failure that HTTP has a better status for than its gRPC code.
    refusal_status: Option<StatusCode>,
}

/// The reply, and an empty lease for it. A request that is `settled` already goes to no route.
pub async fn answer(
    request: Request<Reader>,
    settled: Option<Result<Response>>,
    router: &Router,
    peer: Arc<Peer>,
) -> (Response, Lease) {
    if router.serves_only_servicers() {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NOT_FOUND;
        return (response, Lease::default());
    }
    let (mut head, reader) = request.into_parts();
    let deadline = router.host.config.http_timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let origin = Arc::new(Origin::new(mem::take(&mut head.headers), peer, deadline));
    let mut call = HttpCall {
        context: RequestContext::new(router.host.clone(), origin.clone(), "http"),
        reader: Some(reader),
        protocols: protocols::ALL.to_vec(),
        refusal_status: None,
    };
    let reply = match settled {
        Some(reply) => {
            call.protocols.clear();
            reply
        }
        None => within(deadline, call.route(router, &head)).await,
    };
    let reply = reply.and_then(|reply| router.host.budget.check_reply(reply.body().size()).map(|()| reply));
    call.context.note(&reply);
    let mut response = reply.unwrap_or_else(|failure| call.failure(failure));
    response.headers_mut().extend(mem::take(&mut *origin.reply_headers.lock()));
    call.protocols.iter().for_each(|protocol| (protocol.reply_headers)(&origin.headers, response.headers_mut()));
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().entry(RETRY_AFTER).or_insert(HeaderValue::from_static("1"));
    }
    // A client that is still sending would see a reset instead of this answer.
    if let Some(reader) = call.reader.filter(|reader| !reader.has_ended())
        && (reader.has_begun() || !origin.headers.contains_key(EXPECT))
    {
        tokio::spawn(tokio::time::timeout(router.host.config.stall_timeout, reader.discard()));
    }
    (response, call.context.lease.sibling())
}

impl HttpCall {
    async fn route(&mut self, router: &Router, head: &Parts) -> Result<Response> {
        let built_in = router.routes(head.uri.path());
        if !built_in.as_ref().is_some_and(|(routes, _)| takes(routes, &head.method))
            && let Some(model) = router.mounts.find(head.uri.path())
        {
            self.protocols.clear();
            let reply = mounts::serve(router, model, &mut self.context, head, &mut self.reader).await;
            return reply.inspect_err(|failure| self.note_stall(failure));
        }
        match built_in {
            Some((routes, target)) => {
                let target =
                    target.map(|target| Target { query: head.uri.query().unwrap_or_default().into(), ..target });
                self.serve(router, &head.method, routes, target).await
            }
            None => Err(Status::not_found(format!("there is no route {}", head.uri.path()))),
        }
    }

    async fn serve(
        &mut self,
        router: &Router,
        verb: &Method,
        routes: &[Owned<Route>],
        target: Result<Target>,
    ) -> Result<Response> {
        let allowed: Vec<_> = routes.iter().filter(|(route, _)| route.allows(verb)).collect();
        if allowed.is_empty() {
            self.choose(&routes.iter().collect::<Vec<_>>(), &[]);
            self.refusal_status = Some(StatusCode::METHOD_NOT_ALLOWED);
            let verbs = [(Method::GET, "GET, HEAD"), (Method::POST, "POST")].into_iter();
            let taken = verbs.filter(|(verb, _)| routes.iter().any(|(route, _)| route.verb.as_ref() == Some(verb)));
            let wanted = taken.map(|(_, names)| names).collect::<Vec<_>>().join(", ");
            self.context.origin.reply_headers.lock().extend(wanted.parse().ok().map(|verbs| (ALLOW, verbs)));
            return Err(Status::invalid_argument(format!("this route takes {wanted}, not {verb}")));
        }
        let (route, target) = (self.choose(&allowed, &[]), target?);
        let (limit, lease) = router.admit(route.access, &self.context.origin.headers)?;
        self.context.lease = lease;
        // A flooded model's calls are refused before they take memory that others need.
        if route.access == Access::Inference
            && let Ok(model) = target.find(&self.context.host)
        {
            self.context.lease.charge_to(&model.share)?;
        }
        let body = if route.verb == Some(Method::POST) { self.read_body(route, limit).await? } else { Bytes::new() };
        // The body is read first, so that the client's socket does not time out and a hang-up is seen.
        if let (Access::Inference, Some(start)) = (route.access, self.context.host.models.startup()) {
            start.await?;
        }
        let route = if allowed.len() > 1 { offload(body.len(), || self.choose(&allowed, &body)).await } else { route };
        (route.serve)(&mut self.context, (target, body)).await
    }

    /// The route that claims the request, or else the first.
    fn choose<'r>(&mut self, routes: &[&'r Owned<Route>], body: &[u8]) -> &'r Route {
        let claimant = routes.iter().position(|(route, _)| (route.claims)(&self.context.origin.headers, body));
        let left = claimant.map_or(routes, |index| &routes[index..=index]);
        self.protocols = left.iter().filter_map(|(_, protocol)| *protocol).collect();
        let (route, protocol) = left[0];
        self.context.counted_as = protocol.filter(|_| route.access == Access::Inference);
        route
    }

    async fn read_body(&mut self, route: &Route, limit: Limit) -> Result<Bytes> {
        let RequestContext { origin, lease, .. } = &mut self.context;
        let compression = Compression::named(origin.headers.get(CONTENT_ENCODING))
            .inspect_err(|_| self.refusal_status = Some(StatusCode::UNSUPPORTED_MEDIA_TYPE))?;
        let reader = self.reader.as_mut().expect("only a mounted application takes it");
        let body = reader.whole((route.aligned_at)(&origin.headers), limit, lease).await;
        let body = body.inspect_err(|failure| self.note_stall(failure))?;
        compression.map_or(Ok(body.clone()), |compression| compression.expand(&body, limit, &mut self.context.lease))
    }

    /// For a failure while the body was being read.
    fn note_stall(&mut self, failure: &Status) {
        self.refusal_status = (failure.code() == Code::DeadlineExceeded).then_some(StatusCode::REQUEST_TIMEOUT);
    }

    fn failure(&self, mut failure: Status) -> Response {
        let code = match failure.code() {
            // Until the handler runs, this code means a limit on size, which no retry would help.
            Code::ResourceExhausted if !self.context.was_queued => StatusCode::PAYLOAD_TOO_LARGE,
            code => self.refusal_status.unwrap_or(status::http_status(code)),
        };
        let retry_after = failure.metadata().as_ref().get(RETRY_AFTER).cloned();
        if let [only] = self.protocols[..] {
            failure = (only.reword)(failure);
        }
        let (text, mut body) = (status::text(&failure), serde_json::Map::new());
        let forms = self.protocols.iter().map(|protocol| protocol.error_body);
        for form in forms.chain(self.protocols.is_empty().then_some(plain_error_body as fn(_, &str) -> _)) {
            body.extend(form(code, &text).as_object_mut().map(mem::take).unwrap_or_default());
        }
        let mut response = json_reply(body.into());
        *response.status_mut() = code;
        response.headers_mut().extend(retry_after.map(|seconds| (RETRY_AFTER, seconds)));
        if code == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
