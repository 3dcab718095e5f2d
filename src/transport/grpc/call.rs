//! The client's end of a call on tonic.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, StatusCode, response};
use http_body_util::BodyExt;
use tonic::Streaming;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;

use super::headers::{ENCODING, is_content_type};
use super::inbound::{Inbound, MeteredDecoder, ReadLimits};
use super::message::{Framed, Message};
use super::through_tonic::{Once, RawCodec, Unblocking, compression_in};
use crate::transport::{
    BodySource, Code, Compression, Lease, Limit, Parts, Reader, Result, Status, compression, status,
};

/// The whole answer to a unary call.
pub struct RawReply {
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl RawReply {
    pub async fn only(mut headers: HeaderMap, mut replies: Inbound) -> Result<Self> {
        let body = replies.only().await.map_err(|failure| with_headers(failure, &headers))?.bytes;
        append(&mut headers, &replies.0.trailers().await?.unwrap_or_default().into_headers());
        Ok(Self { headers, body })
    }

    pub fn parse<M: prost::Message + Default>(&self) -> Result<M> {
        Message::parse(self.body.clone()).map_err(status::unreadable)
    }
}

pub(super) fn append(headers: &mut HeaderMap, more: &HeaderMap) {
    more.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
}

/// The failure, with the headers that came before its trailers.
pub fn with_headers(mut failure: Status, headers: &HeaderMap) -> Status {
    let mut all = headers.clone();
    append(&mut all, failure.metadata().as_ref());
    *failure.metadata_mut() = MetadataMap::from_headers(all);
    failure
}

/// Makes a call with one request. `send` takes its headers and its body to the server.
pub async fn call<F: Future<Output = Result<http::Response<BodySource>>>>(
    path: &'static str,
    message: Framed,
    gzip: bool,
    limit: Limit,
    send: impl FnOnce(HeaderMap, Parts) -> F,
) -> Result<(HeaderMap, Inbound)> {
    let decoder = MeteredDecoder::of_replies(limit);
    let cost = if gzip { message.size() * compression::COST } else { message.size() };
    let service = Once(Some(|request: http::Request<Body>| async {
        // Written out here, the body can be sent again, and no other task reads the message.
        let (head, body) = request.into_parts();
        let body = Unblocking { body, cost }.collect().await?.to_bytes();
        let (head, body) = send(head.headers, Parts::from_iter([body])).await?.into_parts();
        check_head(&head)?;
        let body = decoder.meter(Reader::new(body, None), compression_in(&head.headers), limits(limit));
        Ok(http::Response::from_parts(head, body))
    }));
    let mut grpc = tonic::client::Grpc::new(service)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(usize::MAX);
    if gzip {
        grpc = grpc.send_compressed(CompressionEncoding::Gzip);
    }
    let (request, path) = (tonic::Request::new(message), PathAndQuery::from_static(path));
    let (headers, messages, _) = grpc.server_streaming(request, path, RawCodec(decoder.clone())).await?.into_parts();
    Ok((headers.into_headers(), Inbound(messages)))
}

/// Has tonic read what is left of a reply that passed [`check_head`].
pub(super) fn rest_of_reply(headers: &HeaderMap, reader: Reader, limit: Limit) -> Inbound {
    let decoder = MeteredDecoder::of_replies(limit);
    let body = decoder.meter(reader, compression_in(headers), limits(limit));
    Inbound(match headers.contains_key(Status::GRPC_STATUS) {
        true => Streaming::new_empty(decoder, body),
        false => Streaming::new_response(decoder, body, StatusCode::OK, None, Some(usize::MAX)),
    })
}

/// Only the call's deadline limits the pauses in a reply.
fn limits(limit: Limit) -> ReadLimits {
    ReadLimits::new(limit, Lease::default())
}

/// The failures that show in a reply's headers, with the codes of gRPC's specification. tonic
/// alone would read a proxy's error page as a message, and blame the server for an unknown encoding.
pub(super) fn check_head(head: &response::Parts) -> Result<()> {
    let headers = &head.headers;
    let (code, text) = match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => return Err(status),
        None if head.status != StatusCode::OK => {
            let code = match head.status.as_u16() {
                400 => Code::Internal,
                401 => Code::Unauthenticated,
                403 => Code::PermissionDenied,
                404 => Code::Unimplemented,
                429 | 502..=504 => Code::Unavailable,
                _ => Code::Unknown,
            };
            (code, format!("the answer is HTTP {}, not a reply of a gRPC service", head.status))
        }
        None if !headers.get(CONTENT_TYPE).is_some_and(is_content_type) => {
            let found = headers.get(CONTENT_TYPE).map_or("none".into(), |found| format!("{found:?}"));
            (Code::Unknown, format!("the answer is not gRPC: its content type is {found}"))
        }
        _ => match Compression::named(headers.get(ENCODING)) {
            Ok(_) => return Ok(()),
            Err(unknown) => (Code::Internal, format!("cannot read the reply: {}", unknown.message())),
        },
    };
    Err(Status::with_metadata(code, text, MetadataMap::from_headers(headers.clone())))
}

impl<F, Answer> tonic::client::GrpcService<Body> for Once<F>
where
    F: FnOnce(http::Request<Body>) -> Answer,
    Answer: Future<Output = Result<http::Response<Body>>>,
{
    type ResponseBody = Body;
    type Error = Status;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Answer {
        self.take()(request)
    }
}
