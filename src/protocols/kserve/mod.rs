//! KServe v2, the Open Inference Protocol, with Triton's extensions.

pub mod client;
pub mod generate;
mod grpc;
pub mod http;
mod metadata;

use futures_util::FutureExt;
use serde_json::json;

use super::common::Access::{Control, Inference, Probe};
use super::common::http::{json_reply, plain_error_body};
use super::common::{Endpoints, Method, Protocol, Route, leading_field};
use crate::codec::kserve::KServe;
use crate::schema::kserve::fields::model_infer_request;

const SERVICE: &str = "inference.GRPCInferenceService";

pub static PROTOCOL: Protocol = Protocol {
    format: &KServe,
    predict_path: "/inference.GRPCInferenceService/ModelInfer",
    payload_depth: 1,
    addressee: |models, head| {
        models.find(str::from_utf8(leading_field(head, model_infer_request::MODEL_NAME)?).ok()?, None, None).ok()
    },
    endpoints,
    reply_headers: |_, _| {},
    reword: |failure| failure,
    error_body: plain_error_body,
    remote: client::remote,
};

fn endpoints() -> Endpoints {
    let methods = vec![
        Method::unary((SERVICE, "ModelInfer"), Inference, |call, request| grpc::infer(call, request).boxed()),
        Method::stream((SERVICE, "ModelStreamInfer"), Inference, grpc::stream_infer),
        Method::immediate((SERVICE, "ServerLive"), Probe, metadata::server_live),
        Method::immediate((SERVICE, "ServerReady"), Probe, metadata::server_ready),
        Method::immediate((SERVICE, "ServerMetadata"), Control, metadata::server_metadata),
        Method::immediate((SERVICE, "ModelReady"), Control, metadata::model_ready),
        Method::immediate((SERVICE, "ModelMetadata"), Control, metadata::model_metadata),
    ];
    let routes = vec![
        Route {
            aligned_at: |headers| http::json_length(headers).ok().flatten().unwrap_or(0),
            ..Route::post("/v2/models/{model}/infer", Inference, |call, (target, body)| {
                http::infer(call, target, body).boxed()
            })
        },
        Route::post("/v2/models/{model}/generate", Inference, |call, (target, body)| {
            generate::once(call, target, body).boxed()
        }),
        Route::post("/v2/models/{model}/generate_stream", Inference, |call, (target, body)| {
            generate::as_events(call, target, body).boxed()
        }),
        Route::get("/v2/health/live", Probe, |_, _| Ok(json_reply(json!({ "live": true })))),
        Route::get("/v2/health/ready", Probe, metadata::server_ready_as_json),
        Route::get("/v2", Control, metadata::server_metadata_as_json),
        Route::get("/v2/models/{model}", Control, metadata::model_metadata_as_json),
        Route::get("/v2/models/{model}/ready", Control, metadata::model_ready_as_json),
    ];
    Endpoints { methods, routes }
}
