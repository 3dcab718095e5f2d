//! Our own framing, for the uncompressed unary calls that carry tensors.
//!
//! tonic cannot align a payload, reuse a buffer or send an array from where it lies. What that
//! costs is a table in docs/performance.md. A test holds the statuses and trailers equal to tonic's.

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};

use super::call::{RawReply, append, check_head, rest_of_reply, with_headers};
use super::headers;
use super::inbound::more_than_one;
use super::message::{Message, PREFIX_BYTES};
use crate::transport::{BodySource, Lease, Limit, Reader, Result, Status};
use crate::wire::open_field_offset;

/// How far into a message to look for its model, and for the start of a large tensor.
const HEAD_BYTES: usize = 1024;

/// The length of the message that the body starts with, unless that is compressed, damaged or missing.
pub async fn plain_length(reader: &mut Reader) -> Result<Option<usize>> {
    Ok(match reader.peek(PREFIX_BYTES).await?.first_chunk::<PREFIX_BYTES>() {
        Some(&[0, len @ ..]) => Some(u32::from_be_bytes(len) as usize),
        _ => None,
    })
}

/// Reads the only message of a body, whose [`plain_length`] is `len`. A large tensor that lies
/// `payload_depth` fields deep is aligned. `lease_for` sees the start of a long message, or nothing.
pub async fn read(
    reader: &mut Reader,
    len: usize,
    limit: Limit,
    payload_depth: usize,
    lease_for: impl FnOnce(&[u8]) -> Result<Lease>,
) -> Result<Message> {
    let cut_short = || Status::internal("the body ends within a message");
    reader.skip(PREFIX_BYTES);
    limit.check("the message", len)?;
    let head = if len > HEAD_BYTES { reader.peek(HEAD_BYTES).await?.get(..HEAD_BYTES) } else { None };
    let aligned_at = head.and_then(|head| open_field_offset(head, payload_depth)).unwrap_or(0);
    let mut lease = lease_for(head.unwrap_or_default())?;
    let bytes = reader.exactly(len, aligned_at, &mut lease).await?.ok_or_else(cut_short)?;
    if reader.peek(1).await?.is_empty() { Ok(Message { bytes, lease }) } else { Err(more_than_one()) }
}

/// Those that tonic would send.
pub fn request_headers() -> HeaderMap {
    HeaderMap::from_iter([
        (TE, HeaderValue::from_static("trailers")),
        (CONTENT_TYPE, headers::CONTENT_TYPE),
        (headers::ACCEPT_ENCODING, HeaderValue::from_static("gzip,deflate,identity")),
    ])
}

/// Reads one plain message and the status OK. tonic reads whatever else the server sends.
pub async fn read_reply(response: http::Response<BodySource>, limit: Limit, payload_depth: usize) -> Result<RawReply> {
    let (head, body) = response.into_parts();
    check_head(&head)?;
    let (mut headers, mut reader) = (head.headers, Reader::new(body, None));
    let Some(len) = plain_length(&mut reader).await.map_err(|failure| with_headers(failure, &headers))? else {
        let replies = rest_of_reply(&headers, reader, limit);
        return Box::pin(RawReply::only(headers, replies)).await;
    };
    let message = read(&mut reader, len, limit, payload_depth, |_| Ok(Lease::default())).await;
    let body = message.map_err(|failure| with_headers(failure, &headers))?.bytes;
    let trailers = reader.trailers.take().unwrap_or_default();
    if trailers.get(Status::GRPC_STATUS).is_none_or(|code| code != "0") {
        reader.trailers = Some(trailers.clone());
        let mut rest = Box::new(rest_of_reply(&headers, reader, limit));
        rest.0.message().await.map_err(|failure| with_headers(failure, &headers))?;
    }
    append(&mut headers, &trailers);
    Ok(RawReply { headers, body })
}
