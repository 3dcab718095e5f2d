//! The tables in which a protocol says what it serves.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::{HeaderMap, StatusCode};

use super::client::{Remote, RemoteOptions, Request};
use super::context::RequestContext;
use super::host::Host;
use super::http::{Response, Target, plain_error_body};
use crate::client::ClientCall;
use crate::codec::Format;
use crate::scheduler::Model;
use crate::transport::grpc::{Framed, Inbound, Message, RawReply, prefix};
use crate::transport::{Lease, Limit, Result, Status};
use crate::wire::Fields;

/// Such a message holds a few names. prost may expand one many times over, so they stay small.
const WITHOUT_TENSORS: Limit = Limit { bytes: 64 << 10, option: "the limit for a message without tensors" };

/// A name and its endpoints. The rest is optional, and [`Protocol::new`] leaves it out.
pub struct Protocol {
    /// For `Call.protocol`, the access log and the client's `protocol=`.
    pub name: &'static str,
    pub endpoints: fn() -> Endpoints,
    pub predict: Option<&'static GrpcPredict>,
    /// Adds to the headers of each inference reply, given those of the request.
    pub reply_headers: fn(&HeaderMap, &mut HeaderMap),
    /// Words a failure as upstream does.
    pub reword: fn(Status) -> Status,
    /// A JSON object.
    pub error_body: fn(StatusCode, &str) -> serde_json::Value,
    pub remote: Option<NewRemote>,
}

/// Makes the client's side of a protocol, or says why it cannot have these options.
pub type NewRemote = fn(RemoteOptions) -> std::result::Result<Box<dyn Remote>, &'static str>;

impl Protocol {
    pub const fn new(name: &'static str, endpoints: fn() -> Endpoints) -> Self {
        Self {
            name,
            endpoints,
            predict: None,
            reply_headers: |_, _| {},
            reword: |failure| failure,
            error_body: plain_error_body,
            remote: None,
        }
    }
}

/// The gRPC method that carries a protocol's tensors, and their protobuf format.
pub struct GrpcPredict {
    pub format: &'static dyn Format,
    pub path: &'static str,
    /// How many length-delimited fields enclose a tensor's raw bytes.
    pub payload_depth: usize,
    /// The model that a request is for, if its first bytes tell.
    pub find_model: fn(&Host, &[u8]) -> Option<Arc<Model>>,
}

impl GrpcPredict {
    /// For the client.
    pub async fn exchange(&self, call: &ClientCall, request: &Request) -> Result<RawReply> {
        call.exchange(self.path, Framed(request.encode(self.format, prefix)?), self.payload_depth).await
    }
}

#[derive(Default)]
pub struct Endpoints {
    pub methods: Vec<Method>,
    /// The first path that matches is the one; routes of several protocols may share it.
    pub routes: Vec<Route>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Needs no token, and so may take nothing from the budget.
    Probe,
    Control,
    /// May be as large as an inference call, but is not counted as one.
    Upload,
    Inference,
}

impl Access {
    /// Checks the token, and gives the limit on a message and an empty lease for it.
    pub fn admit(self, host: &Host, headers: &HeaderMap) -> Result<(Limit, Lease)> {
        if self == Self::Probe {
            return Ok((WITHOUT_TENSORS, Lease::default()));
        }
        host.authorize(headers)?;
        let large = Limit { bytes: host.config.max_request_bytes, option: "max_request_bytes" };
        Ok((if self == Self::Control { WITHOUT_TENSORS } else { large }, host.budget.lease()))
    }
}

pub type Serve<Request, Reply> =
    Box<dyn for<'a> Fn(&'a mut RequestContext, Request) -> BoxFuture<'a, Result<Reply>> + Send + Sync>;

pub enum GrpcService {
    Unary(Serve<Bytes, Framed>),
    /// An item that is a status ends the call.
    Stream(Box<dyn Fn(RequestContext, Inbound) -> BoxStream<'static, Result<Framed>> + Send + Sync>),
}

pub struct Method {
    pub path: String,
    pub access: Access,
    pub service: GrpcService,
}

impl Method {
    pub fn unary(
        (service, name): (&str, &str),
        access: Access,
        serve: impl for<'a> Fn(&'a mut RequestContext, Bytes) -> BoxFuture<'a, Result<Framed>> + Send + Sync + 'static,
    ) -> Self {
        Self { path: format!("/{service}/{name}"), access, service: GrpcService::Unary(Box::new(serve)) }
    }

    pub fn stream(
        (service, name): (&str, &str),
        access: Access,
        serve: impl Fn(RequestContext, Inbound) -> BoxStream<'static, Result<Framed>> + Send + Sync + 'static,
    ) -> Self {
        Self { path: format!("/{service}/{name}"), access, service: GrpcService::Stream(Box::new(serve)) }
    }

    /// A method that carries no tensors, and is answered at once.
    pub fn immediate<Request: prost::Message + Default, Reply: prost::Message>(
        name: (&str, &str),
        access: Access,
        answer: impl Fn(&Host, Request) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self::unary(name, access, move |context, bytes| {
            let reply = Message::parse(bytes).and_then(|request| answer(&context.host, request));
            ready(reply.map(|reply| Framed::of(&reply))).boxed()
        })
    }
}

pub struct Route {
    /// None takes any, but gives way to a mounted application.
    pub verb: Option<http::Method>,
    /// `{name}` is one segment, `{model}` is one that `/versions/N` or `/labels/L` may follow, and `{rest}` is any number.
    pub path: &'static str,
    pub access: Access,
    /// Where protocols share a path: whether a request with these headers and this body is surely this one's.
    pub claims: fn(&HeaderMap, &[u8]) -> bool,
    /// The offset in the body at which a tensor may start.
    pub aligned_at: fn(&HeaderMap) -> usize,
    pub serve: Serve<(Target, Bytes), Response>,
}

impl Route {
    pub fn post(
        path: &'static str,
        access: Access,
        serve: impl for<'a> Fn(&'a mut RequestContext, (Target, Bytes)) -> BoxFuture<'a, Result<Response>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let (verb, serve) = (Some(http::Method::POST), Box::new(serve));
        Self { verb, path, access, claims: |_, _| false, aligned_at: |_| 0, serve }
    }

    pub fn get(path: &'static str, access: Access, answer: fn(&Host, &Target) -> Result<Response>) -> Self {
        let route = Self::post(path, access, move |context, (target, _)| ready(answer(&context.host, &target)).boxed());
        Self { verb: Some(http::Method::GET), ..route }
    }

    pub fn allows(&self, verb: &http::Method) -> bool {
        self.verb.as_ref().is_none_or(|own| own == verb || own == http::Method::GET && verb == http::Method::HEAD)
    }
}

/// The contents of a message's first field, if that is whole and has this number.
pub fn leading_field(head: &[u8], number: u32) -> Option<&[u8]> {
    Fields::new(head).read().ok()?.filter(|field| field.number == number)?.bytes().ok()
}
