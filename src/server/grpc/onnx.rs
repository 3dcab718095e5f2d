//! ONNX Runtime Server's one method.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::reply;
use crate::codec::Header;
use crate::rpc::{Code, Parts, Protocol, Received, Result, Status};
use crate::server::exchange::Exchange;

pub const SERVICE: &str = "onnxruntime.server.PredictionService";

const REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-request-id");
const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-client-request-id");

/// Replies are raw only if every input was.
pub async fn predict(exchange: &mut Exchange, request: Received) -> Result<Parts> {
    let model = exchange.address(exchange.state.models.default())?;
    let outputs = exchange.infer(&model, Protocol::Onnx, request.header, request.arrays).await?;
    reply(Protocol::Onnx, &Header::default(), &outputs, request.typed)
}

pub fn add_request_ids(request: &HeaderMap, reply: &mut HeaderMap) {
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    reply.extend(HeaderValue::try_from(id.to_string()).map(|id| (REQUEST_ID, id)));
    reply.extend(request.get(CLIENT_REQUEST_ID).map(|id| (CLIENT_REQUEST_ID, id.clone())));
}

/// Starts the text with the runtime's own code for the failure, as upstream does.
pub fn with_runtime_code(failure: Status) -> Status {
    let runtime_code = match failure.code() {
        Code::InvalidArgument => 2,
        Code::Internal => 6,
        Code::Unimplemented => 9,
        _ => return failure,
    };
    Status::new(failure.code(), format!("ONNX Runtime Status Code: {runtime_code}. {}", failure.message()))
}
