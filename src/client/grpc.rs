//! Calls over gRPC.

use std::sync::Arc;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};

use super::call::{ClientCall, Repeatable};
use super::connection::{ConnectionLease, explained};
use super::pool::Pool;
use crate::transport::grpc::{self, Framed, Inbound, RawReply, direct};
use crate::transport::{Parts, Result, Status};

/// The replies of a streaming call. Dropping this cancels it.
pub struct Replies {
    pub headers: HeaderMap,
    first: Option<Bytes>,
    rest: Inbound,
    turn: Option<ConnectionLease>,
}

impl Replies {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let next = self.rest.0.message().await;
        let next = next.map_err(|failure| explained(grpc::with_headers(failure, &self.headers), self.turn.as_ref()))?;
        Ok(next.map(|message| message.bytes))
    }
}

impl ClientCall {
    /// A unary call that carries tensors, which lie `payload_depth` fields deep.
    pub async fn exchange(&self, path: &'static str, message: Framed, payload_depth: usize) -> Result<RawReply> {
        let settings = &self.channel.settings;
        if settings.gzip || !settings.frames_directly {
            return Box::pin(self.unary(path, message)).await;
        }
        let request = repeatable(path, direct::request_headers(), message.0);
        self.with_retries(|| async {
            let mut turn = None;
            let reply = match self.send(&self.channel.unary, &request, &mut turn).await {
                Ok(response) => direct::read_reply(response, self.limit(), payload_depth).await,
                Err(failure) => Err(failure),
            };
            (reply, turn)
        })
        .await
    }

    pub async fn unary(&self, path: &'static str, message: Framed) -> Result<RawReply> {
        self.with_retries(|| async {
            let mut turn = None;
            let reply = match self.open(&self.channel.unary, path, &message, &mut turn).await {
                Ok((headers, replies)) => RawReply::only(headers, replies).await,
                Err(failure) => Err(failure),
            };
            (reply, turn)
        })
        .await
    }

    /// A unary call without tensors.
    pub async fn ask<Answer: prost::Message + Default>(
        &self,
        path: &'static str,
        question: impl prost::Message,
    ) -> Result<Answer> {
        self.unary(path, Framed::of(&question)).await?.parse()
    }

    /// A call with one request and any number of replies. It is not retried once there is a reply.
    pub async fn stream(&self, path: &'static str, message: Framed) -> Result<Replies> {
        self.with_retries(|| async {
            let mut turn = None;
            let opened = async {
                let (headers, rest) = self.open(&self.channel.streams, path, &message, &mut turn).await?;
                let mut replies = Replies { headers, first: None, rest, turn: None };
                replies.first = replies.next().await?;
                Ok::<_, Status>(replies)
            };
            (opened.await.map(|replies| Replies { turn: turn.take(), ..replies }), turn)
        })
        .await
    }

    async fn open(
        &self,
        pool: &Arc<Pool>,
        path: &'static str,
        message: &Framed,
        turn: &mut Option<ConnectionLease>,
    ) -> Result<(HeaderMap, Inbound)> {
        let send = |headers, body| async move { self.send(pool, &repeatable(path, headers, body), turn).await };
        grpc::call(path, message.clone(), self.channel.settings.gzip, self.limit(), send).await
    }
}

fn repeatable(path: &'static str, headers: HeaderMap, body: Parts) -> Repeatable {
    Repeatable { method: Method::POST, path: PathAndQuery::from_static(path), headers, body }
}
