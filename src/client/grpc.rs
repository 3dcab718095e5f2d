//! Calls over gRPC.

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};

use super::call::{ClientCall, Replayable};
use super::connection::{ConnectionLease, explained};
use super::upload::Requests;
use crate::transport::grpc::{self, Encoded, Framed, RawReply, Replies, Request};
use crate::transport::{Parts, Result, Status};

#[derive(Clone)]
pub struct GrpcMethod {
    pub path: PathAndQuery,
    pub streams_replies: bool,
    /// How many fields deep a large tensor lies in a reply.
    pub payload_depth: usize,
}

/// The replies of a call whose headers have arrived. Dropping this cancels the call.
pub struct ReplyStream {
    replies: Replies,
    lease: Option<ConnectionLease>,
}

impl ReplyStream {
    pub fn headers(&self) -> &HeaderMap {
        &self.replies.headers
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.replies.next().await.map_err(|failure| explained(failure, self.lease.as_ref()))
    }

    pub async fn only(&mut self) -> Result<Bytes> {
        self.replies.only().await.map_err(|failure| explained(failure, self.lease.as_ref()))
    }

    /// The headers, unless they are really the trailers of a call without replies.
    pub fn initial_metadata(&self) -> Option<HeaderMap> {
        Some(self.headers()).filter(|headers| !headers.contains_key(Status::GRPC_STATUS)).cloned()
    }

    /// After the last reply: the status OK, with its text and trailers.
    pub async fn status(mut self) -> Result<Status> {
        let trailers = self.replies.trailers().await?;
        let status = Status::from_header_map(&trailers).or_else(|| Status::from_header_map(self.headers()));
        status.ok_or_else(|| Status::unknown("the reply ended without a status"))
    }
}

impl ClientCall {
    /// A unary call whose tensors lie `payload_depth` fields deep.
    pub async fn exchange(&self, path: &'static str, message: Framed, payload_depth: usize) -> Result<RawReply> {
        let path = PathAndQuery::from_static(path);
        let method = GrpcMethod { path, streams_replies: false, payload_depth };
        self.with_retries(|| async {
            let mut lease = None;
            let reply = match self.attempt(&method, Request::One(message.clone()), &mut lease).await {
                Ok(replies) => replies.into_reply().await,
                Err(failure) => Err(failure),
            };
            (reply, lease)
        })
        .await
    }

    /// A unary call without tensors.
    pub async fn ask<Answer: prost::Message + Default>(
        &self,
        path: &'static str,
        question: impl prost::Message,
    ) -> Result<Answer> {
        self.exchange(path, Framed::of(&question), 0).await?.parse()
    }

    /// A call with one request and a stream of replies, which is retried until it has the first of them.
    pub async fn stream(&self, path: &'static str, message: Framed) -> Result<ReplyStream> {
        let method = GrpcMethod { path: PathAndQuery::from_static(path), streams_replies: true, payload_depth: 0 };
        self.with_retries(|| async {
            let mut lease = None;
            let opened = async {
                let mut replies = self.attempt(&method, Request::One(message.clone()), &mut lease).await?;
                replies.wait_for_first().await.map(|()| replies)
            };
            (opened.await.map(|replies| ReplyStream { replies, lease: lease.take() }), lease)
        })
        .await
    }

    /// Starts a call of any kind, and waits for its headers.
    pub async fn open(&self, method: &GrpcMethod, request: Request) -> Result<ReplyStream> {
        let attempt = |request| async move {
            let mut lease = None;
            let replies = self.attempt(method, request, &mut lease).await;
            (replies.map(|replies| ReplyStream { replies, lease: lease.take() }), lease)
        };
        if let Request::One(message) = request {
            return self.with_retries(|| attempt(Request::One(message.clone()))).await;
        }
        let (opened, lease) = attempt(request).await;
        opened.map_err(|failure| explained(failure, lease.as_ref()))
    }

    /// Waits until a replica is up.
    pub async fn connect(&self) -> Result<()> {
        self.channel.unary.pick(self.wait_for_ready, self.deadline).await.map(drop)
    }

    async fn attempt(
        &self,
        method: &GrpcMethod,
        request: Request,
        lease: &mut Option<ConnectionLease>,
    ) -> Result<Replies> {
        let pool = if method.streams_replies { &self.channel.streams } else { &self.channel.unary };
        let send = |headers, encoded| async move {
            let (body, stream) = match encoded {
                Encoded::Whole(parts) => (parts, None),
                Encoded::Stream(body) => (Parts::new(), Some(Requests::share(body))),
            };
            let request = Replayable { method: Method::POST, path: method.path.clone(), headers, body, stream };
            self.send(pool, &request, lease).await
        };
        grpc::call(method.path.clone(), request, self.compression, self.limit(), method.payload_depth, send).await
    }
}
