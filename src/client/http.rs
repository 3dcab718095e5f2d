//! Calls over HTTP/1.1.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tonic::metadata::MetadataMap;

use super::call::{ClientCall, Repeatable};
use super::connection::ConnectionLease;
use crate::transport::grpc::RawReply;
use crate::transport::{Code, Compression, Lease, Parts, Reader, Result, Status, status, unblocking};

const GZIP: HeaderValue = HeaderValue::from_static("gzip");
/// Of a failure's body that is not JSON.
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
            if self.channel.settings.gzip {
                *parts = Parts::from_iter([unblocking(size(parts), || gzip(parts))]);
                headers.extend([(CONTENT_ENCODING, GZIP), (ACCEPT_ENCODING, GZIP)]);
            }
            headers.insert(CONTENT_LENGTH, size(parts).into());
        }
        let request = Repeatable {
            method: if body.is_some() { Method::POST } else { Method::GET },
            path: PathAndQuery::try_from(path).map_err(|error| Status::invalid_argument(error.to_string()))?,
            headers,
            body: body.unwrap_or_default(),
        };
        self.with_retries(|| async {
            let mut turn = None;
            (self.fetch_once(&request, aligned_at, &mut turn).await, turn)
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
        request: &Repeatable,
        aligned_at: fn(&HeaderMap) -> usize,
        turn: &mut Option<ConnectionLease>,
    ) -> Result<RawReply> {
        let (head, body) = self.send(&self.channel.unary, request, turn).await?.into_parts();
        let (limit, mut lease) = (self.limit(), Lease::default());
        let mut body = Reader::new(body, None).whole(aligned_at(&head.headers), limit, &mut lease).await?;
        // A refusal may come before the request has been sent in full.
        if head.status.is_success() || request.body.is_empty() {
            turn.iter_mut().for_each(ConnectionLease::finish);
        }
        if let Some(compression) = Compression::named(head.headers.get(CONTENT_ENCODING)).map_err(status::unreadable)? {
            body = compression.expand(&body, limit, &mut lease).map_err(status::unreadable)?;
        }
        if head.status.is_success() {
            return Ok(RawReply { headers: head.headers, body });
        }
        let text = error_text(&body).unwrap_or_else(|| {
            let quoted =
                head.headers.get(LOCATION).map_or(&body[..body.len().min(QUOTED_BYTES)], HeaderValue::as_bytes);
            let text = format!("HTTP {} for {}: {}", head.status, request.path, String::from_utf8_lossy(quoted));
            text.trim_end().trim_end_matches(':').to_owned()
        });
        Err(Status::with_metadata(code_of(head.status), text, MetadataMap::from_headers(head.headers)))
    }
}

fn gzip(parts: &Parts) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    let written = parts.iter().try_for_each(|part| encoder.write_all(part));
    written.and_then(|()| encoder.finish()).expect("a Vec takes any bytes").into()
}

/// Under the key of KServe and TensorFlow Serving, of ONNX Runtime Server, or of FastAPI.
fn error_text(body: &[u8]) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let text = ["error", "error_message", "detail"].iter().find_map(|key| body.get(key))?;
    Some(text.as_str().map_or_else(|| text.to_string(), str::to_owned))
}

/// The reverse of what servers do to a status, and what proxies mean by theirs.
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
