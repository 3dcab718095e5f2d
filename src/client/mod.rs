//! A client for the tensor-carrying method of each gRPC protocol.

mod channel;

use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Uri};

pub use channel::Channel;

use crate::codec::Direction;
use crate::protocols::Protocol;
use crate::transport::grpc::{self, Framed, Terms};
use crate::transport::{Arrays, Code, Lease, Limit, Result, Status, decode_arrays, status};

/// A call is repeated only if the server provably did not process it, so none runs twice.
const ATTEMPTS: usize = 3;

pub struct Client {
    pub channel: Channel,
    pub protocol: &'static Protocol,
    pub uri: Uri,
    pub gzip: bool,
    /// For a reply, as sent and as decoded.
    pub limit: Limit,
}

impl Client {
    /// Dropping the future cancels the call.
    pub async fn predict(&self, message: Framed, mut headers: HeaderMap, timeout: Option<Duration>) -> Result<Arrays> {
        match timeout {
            None => self.call(message, headers).await,
            Some(Duration::ZERO) => Err(status::expired()),
            Some(timeout) => {
                headers.extend(grpc::timeout_header(timeout).map(|value| (grpc::TIMEOUT, value)));
                tokio::time::timeout(timeout, self.call(message, headers)).await.map_err(|_| status::expired())?
            }
        }
    }

    async fn call(&self, message: Framed, headers: HeaderMap) -> Result<Arrays> {
        let attempt = |send| {
            let terms = Terms { limit: self.limit, lease: Lease::default(), is_stream: false };
            grpc::call(
                PathAndQuery::from_static(self.protocol.predict_path),
                headers.clone(),
                message.clone(),
                self.gzip,
                terms,
                send,
            )
        };
        let mut attempts = 1;
        let (_, mut replies) = loop {
            let send = |mut request: http::Request<_>| {
                *request.uri_mut() = self.uri.clone();
                self.channel.send(request)
            };
            match attempt(send).await {
                Err(failure) if attempts < ATTEMPTS && channel::was_not_processed(&failure) => attempts += 1,
                opened => break opened?,
            }
        };
        let mut message = replies.only().await?;
        let reply =
            decode_arrays(self.protocol.format, Direction::Response, &message.bytes, self.limit, &mut message.lease);
        let reply = reply.map_err(|error| {
            let code = if error.code() == Code::ResourceExhausted { error.code() } else { Code::Internal };
            Status::new(code, format!("cannot read the reply: {}", error.message()))
        })?;
        (self.protocol.failure_in_reply)(&reply.header).map_or(Ok(reply.arrays), Err)
    }
}
