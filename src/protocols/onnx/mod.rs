//! ONNX Runtime Server.

mod client;
pub mod http;

use ::http::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::json;

use super::common::Access::{Inference, Probe};
use super::common::client::named_model;
use super::common::http::{Target, with_type};
use super::common::{Endpoints, GrpcPredict, Method, Protocol, RequestContext, Route};
use crate::codec::Header;
use crate::codec::onnx::Onnx;
use crate::scheduler::DEFAULT_NAME;
use crate::transport::grpc::Framed;
use crate::transport::{Code, Result, Status, status};

const SERVICE: &str = "onnxruntime.server.PredictionService";
const REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-request-id");
const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-client-request-id");

pub static PROTOCOL: Protocol = Protocol {
    predict: Some(&PREDICT),
    reply_headers: add_request_ids,
    reword: with_runtime_code,
    error_body: |status, text| json!({ "error_code": status.as_u16(), "error_message": text }),
    remote: Some(client::remote),
    ..Protocol::new("onnx", endpoints)
};

static PREDICT: GrpcPredict = GrpcPredict {
    format: &Onnx,
    path: "/onnxruntime.server.PredictionService/Predict",
    payload_depth: 3,
    find_model: |host, _| host.models.default().ok(),
};

fn endpoints() -> Endpoints {
    let aliases = ["/v1/models/{model}:predict", "/v1/models/{model}:classify", "/v1/models/{model}:regress"];
    let by_name = aliases.map(|path| Route {
        claims: http::claims,
        ..Route::post(path, Inference, |call, (target, body)| http::predict(call, target, body).boxed())
    });
    let others = [
        Route::get("/", Probe, |_, _| Ok(with_type("Healthy", HeaderValue::from_static("text/plain")))),
        Route::post("/score", Inference, |call, (_, body)| {
            http::predict(call, Target { name: DEFAULT_NAME.into(), ..Target::default() }, body).boxed()
        }),
    ];
    Endpoints {
        methods: vec![Method::unary((SERVICE, "Predict"), Inference, |call, request| predict(call, request).boxed())],
        routes: by_name.into_iter().chain(others).collect(),
    }
}

/// Replies are raw only if every input was.
async fn predict(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let request = context.decode(&Onnx, request).map_err(|refusal| match status::is_unsupported_type(&refusal) {
        true => Status::unimplemented(refusal.message()),
        false => refusal,
    })?;
    let named = named_model(&context.origin.headers, &context.host.models);
    let model = context.address(named.unwrap_or_else(|| context.host.models.default()))?;
    let outputs = context.infer(&model, request.header, request.arrays).await?;
    RequestContext::frame(&Onnx, &Header::default(), &outputs, request.typed)
}

/// The server's id is a random UUID.
fn add_request_ids(request: &HeaderMap, reply: &mut HeaderMap) {
    let (time, version, variant) = (fastrand::u32(..), fastrand::u16(0x4000..0x5000), fastrand::u16(0x8000..0xc000));
    let id =
        format!("{time:08x}-{:04x}-{version:04x}-{variant:04x}-{:012x}", fastrand::u16(..), fastrand::u64(..1 << 48));
    reply.extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    reply.extend(request.get(CLIENT_REQUEST_ID).map(|id| (CLIENT_REQUEST_ID, id.clone())));
}

/// Starts the text with the runtime's own code for the failure, as upstream does.
fn with_runtime_code(failure: Status) -> Status {
    let runtime_code = match failure.code() {
        Code::InvalidArgument => 2,
        Code::Internal => 6,
        Code::Unimplemented => 9,
        _ => return failure,
    };
    Status::new(failure.code(), format!("ONNX Runtime Status Code: {runtime_code}. {}", failure.message()))
}
