//! Calls over HTTP/1.1.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, StatusCode, response};
use tonic::metadata::MetadataMap;

use super::call::{ClientCall, Replayable};
use super::connection::ConnectionLease;
use crate::transport::grpc::RawReply;
use crate::transport::{Code, Compression, Lease, Parts, Reader, Result, Status, status, unblocking};

const GZIP: HeaderValue = HeaderValue::from_static("gzip");
/// How much of a failure's body is quoted, if it has no known form.
const QUOTED_BYTES: usize = 200;

pub struct HttpRequest {
    pub path: String,
    pub headers: HeaderMap,
    /// None makes it a GET.
    pub body: Option<Parts>,
    /// The offset in the reply at which a tensor may start.
    pub aligned_at: fn(&HeaderMap) -> usize,
}

impl HttpRequest {
    pub fn get(path: impl Into<String>) -> Self {
        Self { path: path.into(), headers: HeaderMap::new(), body: None, aligned_at: |_| 0 }
    }

    pub fn post(path: String, content_type: HeaderValue, body: impl IntoIterator<Item = Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, content_type)]);
        Self { headers, body: Some(body.into_iter().collect()), ..Self::get(path) }
    }
}

impl ClientCall {
    /// Any status but 2xx is a failure.
    pub async fn fetch(
        &self,
        HttpRequest { path, mut headers, mut body, aligned_at }: HttpRequest,
    ) -> Result<RawReply> {
        let size = |parts: &Parts| parts.iter().map(Bytes::len).sum::<usize>();
        if let Some(parts) = &mut body {
            if self.compression.is_some() {
                *parts = Parts::from_iter([unblocking(size(parts), || gzip(parts))]);
                headers.extend([(CONTENT_ENCODING, GZIP), (ACCEPT_ENCODING, GZIP)]);
            }
            headers.insert(CONTENT_LENGTH, size(parts).into());
        }
        let request = Replayable {
            method: if body.is_some() { Method::POST } else { Method::GET },
            path: PathAndQuery::try_from(path).map_err(|error| Status::invalid_argument(error.to_string()))?,
            headers,
            body: body.unwrap_or_default(),
            stream: None,
        };
        self.with_retries(|| async {
            let mut lease = None;
            (self.fetch_once(&request, aligned_at, &mut lease).await, lease)
        })
        .await
    }

    /// A GET whose reply has no tensors.
    pub async fn fetch_json(&self, path: String) -> Result<serde_json::Value> {
        let reply = self.fetch(HttpRequest::get(path)).await?;
        serde_json::from_slice(&reply.body).map_err(|error| status::unreadable(Status::internal(error.to_string())))
    }

    async fn fetch_once(
        &self,
        request: &Replayable,
        aligned_at: fn(&HeaderMap) -> usize,
        lease: &mut Option<ConnectionLease>,
    ) -> Result<RawReply> {
        let (head, body) = self.send(&self.channel.unary, request, lease).await?.into_parts();
        let (limit, mut memory) = (self.limit(), Lease::default());
        let mut body = match Reader::new(body, None).whole(aligned_at(&head.headers), limit, &mut memory).await {
            // A server that refuses a request unread resets the connection, which may cut its own reply short.
            Err(_) if !head.status.is_success() => return Err(self.failure(request, head, &[])),
            body => body?,
        };
        // A refusal may come before the request has been sent in full.
        if head.status.is_success() || request.body.is_empty() {
            lease.iter_mut().for_each(ConnectionLease::finish);
        }
        if let Some(compression) = Compression::named(head.headers.get(CONTENT_ENCODING)).map_err(status::unreadable)? {
            body = compression.expand(&body, limit, &mut memory).map_err(status::unreadable)?;
        }
        if head.status.is_success() {
            return Ok(RawReply { headers: head.headers, body });
        }
        Err(self.failure(request, head, &body))
    }

    fn failure(&self, request: &Replayable, head: response::Parts, body: &[u8]) -> Status {
        let text = (self.channel.settings.error_text)(body).unwrap_or_else(|| {
            let quoted =
                head.headers.get(LOCATION).map_or(&body[..body.len().min(QUOTED_BYTES)], HeaderValue::as_bytes);
            let text = format!("HTTP {} for {}: {}", head.status, request.path, String::from_utf8_lossy(quoted));
            text.trim_end().trim_end_matches(':').to_owned()
        });
        Status::with_metadata(code_of(head.status), text, MetadataMap::from_headers(head.headers))
    }
}

fn gzip(parts: &Parts) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    let written = parts.iter().try_for_each(|part| encoder.write_all(part));
    written.and_then(|()| encoder.finish()).expect("a Vec takes any bytes").into()
}

/// The code that servers and proxies mean by an HTTP status.
fn code_of(status: StatusCode) -> Code {
    match status.as_u16() {
        400 | 415 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        405 | 501 => Code::Unimplemented,
        408 | 504 => Code::DeadlineExceeded,
        409 => Code::Aborted,
        413 | 429 | 431 => Code::ResourceExhausted,
        499 => Code::Cancelled,
        500 => Code::Internal,
        502 | 503 => Code::Unavailable,
        _ => Code::Unknown,
    }
}
