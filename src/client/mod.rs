//! A client for the tensor-carrying method of each gRPC protocol.

mod channel;

use std::time::Duration;

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use hyper::body::Incoming;

pub use channel::Channel;

use crate::codec::Direction;
use crate::rpc::{
    Arrays, Body, Code, Lease, Limit, Parts, Protocol, Reader, Result, Status, decode_arrays, grpc, status,
};

pub struct Client {
    pub channel: Channel,
    pub protocol: Protocol,
    pub uri: Uri,
    pub gzip: bool,
    /// For a reply, as sent and as decoded.
    pub limit: Limit,
}

impl Client {
    /// Sends a framed request. Dropping the future cancels the call.
    pub async fn predict(&self, message: Parts, mut headers: HeaderMap, timeout: Option<Duration>) -> Result<Arrays> {
        headers.insert(CONTENT_TYPE, grpc::CONTENT_TYPE);
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.insert(grpc::ACCEPT_ENCODING, grpc::ENCODINGS);
        match timeout {
            None => self.call(message, headers).await,
            Some(Duration::ZERO) => Err(status::expired()),
            Some(timeout) => {
                headers.extend(grpc::timeout_header(timeout).map(|value| (grpc::TIMEOUT, value)));
                tokio::time::timeout(timeout, self.call(message, headers)).await.map_err(|_| status::expired())?
            }
        }
    }

    async fn call(&self, mut message: Parts, mut headers: HeaderMap) -> Result<Arrays> {
        if self.gzip {
            headers.insert(grpc::ENCODING, grpc::GZIP);
            message = grpc::compress(message)?;
        }
        let response = self.channel.send(|| {
            let mut request = http::Request::new(Body::new(message.clone()));
            *request.method_mut() = Method::POST;
            *request.uri_mut() = self.uri.clone();
            *request.headers_mut() = headers.clone();
            request
        });
        self.read_reply(response.await?).await
    }

    async fn read_reply(&self, response: http::Response<Incoming>) -> Result<Arrays> {
        let (head, body) = response.into_parts();
        if let Some(failure) = status::read(&head.headers).filter(|status| status.code() != Code::Ok) {
            return Err(failure);
        }
        if head.status != StatusCode::OK || !head.headers.get(CONTENT_TYPE).is_some_and(grpc::is_content_type) {
            return Err(not_grpc(head.status));
        }
        let (mut reader, lease) = (Reader::new(body, None), &mut Lease::default());
        let message = grpc::read_message(&mut reader, &head.headers, self.protocol.payload_depth(), self.limit, lease);
        let message = match (message.await?, reader.trailers.as_ref().and_then(status::read)) {
            (_, Some(failure)) if failure.code() != Code::Ok => return Err(failure),
            (Some(message), Some(_)) => message,
            _ => return Err(Status::internal("the reply lacks its message or its status")),
        };
        let reply =
            decode_arrays(self.protocol, Direction::Response, &message, self.limit, lease).map_err(|error| {
                let code = if error.code() == Code::ResourceExhausted { error.code() } else { Code::Internal };
                Status::new(code, format!("cannot read the reply: {}", error.message()))
            })?;
        if reply.header.status == 0 { Ok(reply.arrays) } else { Err(status::from_info(&reply.header.info)) }
    }
}

/// The codes that gRPC specifies for an answer from a proxy or a plain web server.
fn not_grpc(http_status: StatusCode) -> Status {
    let code = match http_status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    Status::new(code, format!("the answer is not gRPC: its HTTP status is {http_status}"))
}
