//! TensorFlow Serving.

mod client;
mod examples;
mod fingerprint;
mod grpc;
pub mod http;
mod metadata;

use futures_util::FutureExt;

use super::common::Access::{Control, Inference, Probe};
use super::common::{Endpoints, GrpcPredict, Method, Protocol, Route, leading_field};
use crate::codec::tfserving::TfServing;
use crate::scheduler::{self, MissingModel};
use crate::schema::tfserving::fields::{model_spec, predict_request};
use crate::transport::Status;

const PREDICTION: &str = "tensorflow.serving.PredictionService";
const MODELS: &str = "tensorflow.serving.ModelService";

pub static PROTOCOL: Protocol = Protocol {
    predict: Some(&PREDICT),
    reword: as_missing_servable,
    remote: Some(client::remote),
    ..Protocol::new("tfserving", endpoints)
};

static PREDICT: GrpcPredict = GrpcPredict {
    format: &TfServing,
    path: "/tensorflow.serving.PredictionService/Predict",
    payload_depth: 3,
    find_model: |host, head| {
        let name = leading_field(leading_field(head, predict_request::MODEL_SPEC)?, model_spec::NAME)?;
        host.models.find(str::from_utf8(name).ok()?, None, None).ok()
    },
};

fn endpoints() -> Endpoints {
    let methods = vec![
        Method::unary((PREDICTION, "Predict"), Inference, |call, request| grpc::predict(call, request).boxed()),
        Method::unary((PREDICTION, "Classify"), Inference, |call, request| grpc::classify(call, request).boxed()),
        Method::unary((PREDICTION, "Regress"), Inference, |call, request| grpc::regress(call, request).boxed()),
        Method::unary((PREDICTION, "MultiInference"), Inference, |call, request| {
            grpc::multi_inference(call, request).boxed()
        }),
        Method::immediate((PREDICTION, "GetModelMetadata"), Control, metadata::model_metadata),
        Method::immediate((MODELS, "GetModelStatus"), Control, metadata::model_status),
    ];
    let inference = [
        Route::post("/v1/models/{model}:predict", Inference, |call, (target, body)| {
            http::predict(call, target, body).boxed()
        }),
        Route::post("/v1/models/{model}:classify", Inference, |call, (target, body)| {
            http::on_examples(scheduler::Method::Classify, call, target, body).boxed()
        }),
        Route::post("/v1/models/{model}:regress", Inference, |call, (target, body)| {
            http::on_examples(scheduler::Method::Regress, call, target, body).boxed()
        }),
    ];
    let unknown = Route::get("/v1/{rest}", Probe, |_, rest| {
        Err(Status::invalid_argument(format!("there is no route /v1/{}", rest.name)))
    });
    let others = [
        Route::get("/v1/models/{model}", Control, metadata::status_as_json),
        Route::get("/v1/models/{model}/metadata", Control, metadata::metadata_as_json),
        Route { verb: None, ..unknown },
    ];
    let routes = inference.into_iter().map(|route| Route { claims: http::claims, ..route }).chain(others).collect();
    Endpoints { methods, routes }
}

/// TensorFlow Serving's clients match on this text.
fn as_missing_servable(failure: Status) -> Status {
    MissingModel::reword(failure, |MissingModel { name, version }| match version {
        Some(version) => format!("Servable not found for request: Specific({name}, {version})"),
        None => format!("Servable not found for request: Latest({name})"),
    })
}
