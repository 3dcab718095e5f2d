//! gRPC: routes a call to its protocol's adapter, and frames the reply.

pub mod kserve;
mod mmdeploy;
pub mod onnx;
mod standard;
pub mod tfserving;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;

pub use standard::StandardServices;

use super::State;
use super::exchange::{Exchange, unwritable};
use crate::codec::{Direction, Header};
use crate::rpc::{Arrays, Body, Parts, Protocol, Result, Status, encode_arrays, grpc, status};

/// Control messages hold a few names. prost may expand one many times over, so they stay small.
const MAX_CONTROL_BYTES: usize = 64 << 10;

pub async fn answer(request: Request<Incoming>, state: Arc<State>) -> Response<Body> {
    let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.path() == request.uri().path());
    if protocol.is_none() && standard::has_method(request.uri().path()) {
        return Box::pin(standard::answer(request, state)).await;
    }
    let mut exchange = Exchange::new(request, state);
    let mut headers = HeaderMap::new();
    if protocol == Some(Protocol::Onnx) {
        onnx::add_request_ids(&exchange.head.headers, &mut headers);
    }
    let reply = call(&mut exchange, protocol, &mut headers).await;
    exchange.tally.note(&reply);
    match reply {
        Err(failure) if protocol == Some(Protocol::Onnx) => respond(Err(onnx::with_runtime_code(failure)), headers),
        reply => respond(reply, headers),
    }
}

fn respond(reply: Result<Parts>, mut headers: HeaderMap) -> Response<Body> {
    // A failure is one frame, unless there is initial metadata to send before it.
    let has_metadata = !headers.is_empty();
    headers.insert(CONTENT_TYPE, grpc::CONTENT_TYPE);
    if reply.is_err() {
        headers.insert(grpc::ACCEPT_ENCODING, grpc::ENCODINGS);
    }
    let mut response = Response::new(match reply {
        Err(failure) if !has_metadata => {
            status::write(&failure, &mut headers);
            Body::default()
        }
        reply => Body::with_status(reply),
    });
    *response.headers_mut() = headers;
    response
}

async fn call(exchange: &mut Exchange, protocol: Option<Protocol>, headers: &mut HeaderMap) -> Result<Parts> {
    if exchange.head.method != Method::POST {
        return Err(Status::unimplemented("a gRPC call is a POST"));
    }
    if protocol.is_some() {
        exchange.count_as_inference();
    }
    exchange.deadline = grpc::read_timeout(&exchange.head.headers)?.and_then(|left| Instant::now().checked_add(left));
    let reply = match exchange.deadline {
        None => route(exchange, protocol).await?,
        Some(end) => {
            tokio::time::timeout_at(end.into(), route(exchange, protocol)).await.map_err(|_| status::expired())??
        }
    };
    // A client that compresses has judged the link slow enough for that to pay.
    if exchange.head.headers.get(grpc::ENCODING) == Some(&grpc::GZIP) {
        headers.insert(grpc::ENCODING, grpc::GZIP);
        return grpc::compress(reply);
    }
    Ok(reply)
}

async fn route(exchange: &mut Exchange, protocol: Option<Protocol>) -> Result<Parts> {
    let Some(protocol) = protocol else { return Box::pin(route_control(exchange)).await };
    exchange.authorize()?;
    let message = exchange.read_message(protocol.payload_depth()).await?;
    let request = exchange.decode(protocol, message);
    match protocol {
        Protocol::TfServing => tfserving::predict(exchange, request?).await,
        Protocol::Onnx => onnx::predict(exchange, request?).await,
        Protocol::MmDeploy => mmdeploy::inference(exchange, request).await,
        Protocol::KServe => kserve::infer(exchange, request?).await,
    }
}

async fn route_control(exchange: &mut Exchange) -> Result<Parts> {
    let (uri, state) = (exchange.head.uri.clone(), exchange.state.clone());
    let method = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    if !matches!(method, (kserve::SERVICE, "ServerLive" | "ServerReady")) {
        exchange.authorize()?;
    }
    match method {
        (tfserving::PREDICTION_SERVICE, "GetModelMetadata") => {
            exchange.control(&state, tfserving::model_metadata).await
        }
        (tfserving::MODEL_SERVICE, "GetModelStatus") => exchange.control(&state, tfserving::model_status).await,
        (kserve::SERVICE, "ServerLive") => exchange.control(&state, kserve::server_live).await,
        (kserve::SERVICE, "ServerReady") => exchange.control(&state, kserve::server_ready).await,
        (kserve::SERVICE, "ServerMetadata") => exchange.control(&state, kserve::server_metadata).await,
        (kserve::SERVICE, "ModelReady") => exchange.control(&state, kserve::model_ready).await,
        (kserve::SERVICE, "ModelMetadata") => exchange.control(&state, kserve::model_metadata).await,
        (mmdeploy::SERVICE, "Echo") => exchange.control(&state, mmdeploy::echo).await,
        (mmdeploy::SERVICE, "OutputNames") => exchange.control(&state, mmdeploy::output_names).await,
        (mmdeploy::SERVICE, "Destroy") => exchange.control(&state, mmdeploy::destroy).await,
        (mmdeploy::SERVICE, "Init") => mmdeploy::init(exchange).await,
        _ => Err(Status::unimplemented(format!("tensorwire does not offer the method {}", uri.path()))),
    }
}

impl Exchange {
    async fn read_message(&mut self, payload_depth: usize) -> Result<Bytes> {
        let limit = self.request_limit();
        let message = grpc::read_message(&mut self.reader, &self.head.headers, payload_depth, limit, &mut self.lease);
        message.await?.ok_or_else(|| Status::unimplemented("the call is unary, but its body holds no message"))
    }

    /// Serves a method that carries no tensors.
    async fn control<I, O>(&mut self, state: &State, method: fn(&State, I) -> Result<O>) -> Result<Parts>
    where
        I: prost::Message + Default,
        O: prost::Message,
    {
        let message = self.read_message(0).await?;
        if message.len() > MAX_CONTROL_BYTES {
            return Err(Status::resource_exhausted(format!("this method takes at most {MAX_CONTROL_BYTES} bytes")));
        }
        Ok(grpc::frame(&method(state, parse(message)?)?))
    }
}

fn parse<M: prost::Message + Default>(message: Bytes) -> Result<M> {
    M::decode(message).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn reply(protocol: Protocol, header: &Header, outputs: &Arrays, typed: bool) -> Result<Parts> {
    encode_arrays(protocol, Direction::Response, header, outputs, typed, grpc::prefix).map_err(unwritable)
}
