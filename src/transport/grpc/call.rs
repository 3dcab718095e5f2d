//! The client's end of a call on tonic. Only the bytes of a [`LARGE_MESSAGE`] go around tonic's buffers.

use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, StatusCode, response};
use http_body_util::BodyExt;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;

use super::LARGE_MESSAGE;
use super::headers::{ENCODING, is_content_type};
use super::inbound::{Inbound, MeteredDecoder, ReadLimits};
use super::message::{Framed, Message};
use super::through_tonic::{Once, RawCodec, Unblocking, compression_in};
use crate::transport::{
    BodySource, Code, Compression, Lease, Limit, Parts, Reader, Result, Status, compression, status,
};

pub enum Request {
    One(Framed),
    Many(BoxStream<'static, Framed>),
}

/// The body of a request.
pub enum Encoded {
    Whole(Parts),
    Stream(Body),
}

/// The whole answer to a unary call.
pub struct RawReply {
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl RawReply {
    pub fn parse<M: prost::Message + Default>(&self) -> Result<M> {
        Message::parse(self.body.clone()).map_err(status::unreadable)
    }
}

/// A failure of its methods has the trailers as its metadata, unless they say otherwise.
pub struct Replies {
    pub headers: HeaderMap,
    /// A reply that has been read ahead.
    first: Option<Bytes>,
    rest: Inbound,
}

impl Replies {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        match self.first.take() {
            None => Ok(self.rest.0.message().await?.map(|message| message.bytes)),
            first => Ok(first),
        }
    }

    pub async fn only(&mut self) -> Result<Bytes> {
        Ok(self.rest.only().await?.bytes)
    }

    pub async fn trailers(&mut self) -> Result<HeaderMap> {
        Ok(self.rest.0.trailers().await?.unwrap_or_default().into_headers())
    }

    /// A failure has the headers too.
    pub async fn wait_for_first(&mut self) -> Result<()> {
        self.first = self.next().await.map_err(|failure| with_headers(failure, &self.headers))?;
        Ok(())
    }

    /// A failure has the headers too.
    pub async fn into_reply(mut self) -> Result<RawReply> {
        let body = self.only().await.map_err(|failure| with_headers(failure, &self.headers))?;
        let trailers = self.trailers().await?;
        append(&mut self.headers, &trailers);
        Ok(RawReply { headers: self.headers, body })
    }
}

fn append(headers: &mut HeaderMap, more: &HeaderMap) {
    more.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
}

/// The failure, with the headers that came before its trailers.
pub fn with_headers(mut failure: Status, headers: &HeaderMap) -> Status {
    let mut all = headers.clone();
    append(&mut all, failure.metadata().as_ref());
    *failure.metadata_mut() = MetadataMap::from_headers(all);
    failure
}

/// Makes a call, and waits for its headers. `send` takes the request to the server. A large tensor that lies
/// `payload_depth` fields deep in a reply is aligned.
pub async fn call<F: Future<Output = Result<http::Response<BodySource>>>>(
    path: PathAndQuery,
    request: Request,
    compression: Option<Compression>,
    limit: Limit,
    payload_depth: usize,
    send: impl FnOnce(HeaderMap, Encoded) -> F,
) -> Result<Replies> {
    let (in_place, size, messages) = match request {
        Request::One(message) if compression.is_none() && message.size() >= LARGE_MESSAGE => {
            (Some(message.0), None, stream::empty().boxed())
        }
        Request::One(message) => (None, Some(message.size()), stream::iter([message]).boxed()),
        Request::Many(messages) => (None, None, messages),
    };
    let decoder = MeteredDecoder::of_replies(limit);
    let service = Once(Some(|request: http::Request<Body>| async {
        let (head, body) = request.into_parts();
        let body = match (in_place, size) {
            (Some(parts), _) => Encoded::Whole(parts),
            // Written out here, the body can be sent again, and no other task reads the message.
            (None, Some(size)) => {
                let cost = if compression.is_some() { size * compression::COST } else { size };
                Encoded::Whole(Parts::from_iter([Unblocking { body, cost }.collect().await?.to_bytes()]))
            }
            (None, None) => Encoded::Stream(body),
        };
        let (mut head, body) = send(head.headers, body).await?.into_parts();
        prepare_status(&mut head.headers);
        check_head(&head)?;
        let limits = ReadLimits { payload_depth, ..ReadLimits::new(limit, Lease::default()) };
        let body = decoder.meter(Reader::new(body, None), compression_in(&head.headers), limits);
        let body = body.map_frame(|mut frame| {
            frame.trailers_mut().map(prepare_status);
            frame
        });
        Ok(http::Response::from_parts(head, Body::new(body)))
    }));
    let mut grpc = tonic::client::Grpc::new(service)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(usize::MAX);
    match compression {
        Some(Compression::Gzip) => grpc = grpc.send_compressed(CompressionEncoding::Gzip),
        Some(Compression::Deflate) => grpc = grpc.send_compressed(CompressionEncoding::Deflate),
        None => {}
    }
    let response = grpc.streaming(tonic::Request::new(messages), path, RawCodec(decoder.clone())).await?;
    let (headers, messages, _) = response.into_parts();
    Ok(Replies { headers: headers.into_headers(), first: None, rest: Inbound(messages) })
}

/// tonic takes a status out of its trailers with `swap_remove`, so only if it comes last do the others keep their
/// order. And it panics on details that are not base64, so those are dropped.
fn prepare_status(trailers: &mut HeaderMap) {
    if trailers.len() < 2 || !trailers.contains_key(Status::GRPC_STATUS) {
        return;
    }
    let standard = [Status::GRPC_STATUS, Status::GRPC_MESSAGE, Status::GRPC_STATUS_DETAILS];
    let mut all: Vec<_> = trailers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    all.retain(|(name, value)| name != Status::GRPC_STATUS_DETAILS || STANDARD_PAD_INDIFFERENT.decode(value).is_ok());
    all.sort_by_key(|(name, _)| standard.contains(name));
    *trailers = all.into_iter().collect();
}

/// The failures that show in a reply's headers, with the codes of gRPC's specification. tonic
/// alone would read a proxy's error page as a message, and blame the server for an unknown encoding.
fn check_head(head: &response::Parts) -> Result<()> {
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
