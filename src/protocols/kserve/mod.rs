//! KServe v2, the Open Inference Protocol, with Triton's extensions.

mod classes;
pub mod client;
mod config;
mod extensions;
pub mod generate;
mod grpc;
mod grpc_shared;
pub mod http;
mod message_json;
mod metadata;
mod regions;
mod repository;
mod statistics;

use std::future::ready;

use futures_util::FutureExt;
use serde_json::json;

pub use self::extensions::IS_FINAL;
use self::repository::Change;
use super::common::Access::{Control, Inference, Probe};
use super::common::http::{Target, json_reply};
use super::common::{Endpoints, GrpcPredict, Host, Method, Protocol, Route, leading_field};
use crate::codec::kserve::KServe;
use crate::scheduler::MissingModel;
use crate::schema::kserve::fields::model_infer_request;
use crate::transport::{Result, Status};

const SERVICE: &str = "inference.GRPCInferenceService";

pub static PROTOCOL: Protocol = Protocol {
    predict: Some(&PREDICT),
    reword: as_unknown_model,
    remote: Some(client::remote),
    ..Protocol::new("kserve", endpoints)
};

static PREDICT: GrpcPredict = GrpcPredict {
    format: &KServe,
    path: "/inference.GRPCInferenceService/ModelInfer",
    payload_depth: 1,
    find_model: |host, head| {
        host.models.find(str::from_utf8(leading_field(head, model_infer_request::MODEL_NAME)?).ok()?, None, None).ok()
    },
};

fn endpoints() -> Endpoints {
    let methods = vec![
        Method::unary((SERVICE, "ModelInfer"), Inference, |call, request| grpc::infer(call, request).boxed()),
        Method::stream((SERVICE, "ModelStreamInfer"), Inference, grpc::stream_infer),
        Method::immediate((SERVICE, "ServerLive"), Probe, metadata::server_live),
        Method::immediate((SERVICE, "ServerReady"), Probe, metadata::server_ready),
        Method::immediate((SERVICE, "ServerMetadata"), Control, metadata::server_metadata),
        Method::unary((SERVICE, "ModelReady"), Control, |call, request| repository::model_ready(call, request).boxed()),
        Method::immediate((SERVICE, "ModelMetadata"), Control, metadata::model_metadata),
        Method::immediate((SERVICE, "ModelConfig"), Control, config::config),
        Method::immediate((SERVICE, "ModelStatistics"), Control, statistics::statistics),
        Method::unary((SERVICE, "RepositoryIndex"), Control, |call, request| repository::index(call, request).boxed()),
        Method::unary((SERVICE, "RepositoryModelLoad"), Control, |call, request| {
            repository::control(call, Change::Load, request).boxed()
        }),
        Method::unary((SERVICE, "RepositoryModelUnload"), Control, |call, request| {
            repository::control(call, Change::Unload, request).boxed()
        }),
        Method::immediate((SERVICE, "SystemSharedMemoryStatus"), Control, regions::status),
        Method::immediate((SERVICE, "SystemSharedMemoryRegister"), Control, regions::register),
        Method::immediate((SERVICE, "SystemSharedMemoryUnregister"), Control, regions::unregister),
        Method::immediate((SERVICE, "CudaSharedMemoryStatus"), Control, regions::cuda_status),
        Method::immediate((SERVICE, "CudaSharedMemoryRegister"), Control, regions::register_cuda),
        Method::immediate((SERVICE, "CudaSharedMemoryUnregister"), Control, regions::unregister_cuda),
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
        Route::get("/v2/models/stats", Control, statistics::of_all_models_as_json),
        Route::get("/v2/models/{model}", Control, metadata::model_metadata_as_json),
        Route::get("/v2/models/{model}/ready", Control, metadata::model_ready_as_json),
        Route::get("/v2/models/{model}/config", Control, config::config_as_json),
        Route::get("/v2/models/{model}/stats", Control, statistics::statistics_as_json),
        Route::post("/v2/repository/index", Control, |call, (_, body)| repository::index_as_json(call, body).boxed()),
        Route::post("/v2/repository/models/{name}/load", Control, |call, (target, body)| {
            repository::control_from_json(call, Change::Load, target, body).boxed()
        }),
        Route::post("/v2/repository/models/{name}/unload", Control, |call, (target, body)| {
            repository::control_from_json(call, Change::Unload, target, body).boxed()
        }),
        Route::get("/v2/systemsharedmemory/status", Control, regions::status_as_json),
        Route::get("/v2/systemsharedmemory/region/{name}/status", Control, regions::status_as_json),
        command("/v2/systemsharedmemory/region/{name}/register", regions::register_from_json),
        command("/v2/systemsharedmemory/region/{name}/unregister", regions::unregister_from_json),
        command("/v2/systemsharedmemory/unregister", regions::unregister_from_json),
        Route::get("/v2/cudasharedmemory/status", Control, regions::cuda_status_as_json),
        Route::get("/v2/cudasharedmemory/region/{name}/status", Control, regions::cuda_status_as_json),
        command("/v2/cudasharedmemory/region/{name}/register", |host, _, _| {
            regions::register_cuda(host, Default::default())
        }),
        command("/v2/cudasharedmemory/region/{name}/unregister", |_, _, _| Ok(())),
        command("/v2/cudasharedmemory/unregister", |_, _, _| Ok(())),
    ];
    Endpoints { methods, routes }
}

/// Triton's clients match on this text.
fn as_unknown_model(failure: Status) -> Status {
    MissingModel::reword(failure, |MissingModel { name, version }| {
        let version = version.map(|version| format!(" version {version}")).unwrap_or_default();
        format!("Request for unknown model: '{name}'{version} is not found")
    })
}

/// A POST that is done at once, and whose reply says nothing more.
fn command(path: &'static str, run: fn(&Host, Target, &[u8]) -> Result<()>) -> Route {
    Route::post(path, Control, move |call, (target, body)| {
        ready(run(&call.host, target, &body).map(|()| json_reply(json!({})))).boxed()
    })
}
