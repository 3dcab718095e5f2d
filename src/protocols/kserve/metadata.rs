//! KServe's probes and metadata, over gRPC and as JSON.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use crate::codec::Version;
use crate::codec::kserve::type_of;
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Spec};
use crate::schema::kserve::inference::model_metadata_response::TensorMetadata;
use crate::schema::kserve::inference::{
    ModelMetadataRequest, ModelMetadataResponse, ServerLiveRequest, ServerLiveResponse, ServerMetadataRequest,
    ServerMetadataResponse, ServerReadyRequest, ServerReadyResponse,
};
use crate::transport::Result;

/// By Triton's names.
const EXTENSIONS: [&str; 7] = [
    "binary_tensor_data",
    "classification",
    "generate",
    "model_configuration",
    "model_repository",
    "parameters",
    "statistics",
];

/// An empty version means the highest.
pub fn find(host: &Host, name: &str, version: &str) -> Result<Arc<Model>> {
    host.models.find(name, (!version.is_empty()).then(|| Version::Text(version.into())).as_ref(), None)
}

pub fn version_text(target: &Target) -> String {
    target.version.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub fn server_live(_: &Host, _: ServerLiveRequest) -> Result<ServerLiveResponse> {
    Ok(ServerLiveResponse { live: true })
}

pub fn server_ready(host: &Host, _: ServerReadyRequest) -> Result<ServerReadyResponse> {
    Ok(ServerReadyResponse { ready: host.models.is_ready() })
}

pub fn server_metadata(host: &Host, _: ServerMetadataRequest) -> Result<ServerMetadataResponse> {
    let shared_memory = host.config.shared_memory.then_some("system_shared_memory");
    Ok(ServerMetadataResponse {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: EXTENSIONS.into_iter().chain(shared_memory).map(String::from).collect(),
    })
}

pub fn model_metadata(host: &Host, request: ModelMetadataRequest) -> Result<ModelMetadataResponse> {
    let model = find(host, &request.name, &request.version)?;
    let signature = model.signature("")?;
    let versions = if request.version.is_empty() { host.models.versions(&request.name) } else { vec![model.clone()] };
    Ok(ModelMetadataResponse {
        name: request.name,
        versions: versions.iter().map(|model| model.version.to_string()).collect(),
        platform: model.platform.clone(),
        inputs: signature.input_specs().map(describe).collect(),
        outputs: signature.output_specs().map(describe).collect(),
        ..ModelMetadataResponse::default()
    })
}

/// The protocol cannot say "any rank", so that is reported as one dimension of any size.
pub fn describe(spec: &Spec) -> TensorMetadata {
    TensorMetadata {
        name: spec.name.clone(),
        datatype: spec.dtype.and_then(|dtype| type_of(dtype).ok()).map_or("", |entry| entry.code).into(),
        shape: spec.signed_dims().unwrap_or_else(|| vec![-1]),
    }
}

pub fn server_ready_as_json(host: &Host, _: &Target) -> Result<Response> {
    Ok(readiness(json!({ "ready": host.models.is_ready() })))
}

/// Clients and Kubernetes judge by the status alone.
fn readiness(body: serde_json::Value) -> Response {
    let status = if body["ready"] == true { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut response = json_reply(body);
    *response.status_mut() = status;
    response
}

pub fn server_metadata_as_json(host: &Host, _: &Target) -> Result<Response> {
    let reply = server_metadata(host, Default::default())?;
    Ok(json_reply(json!({ "name": reply.name, "version": reply.version, "extensions": reply.extensions })))
}

pub fn model_ready_as_json(host: &Host, target: &Target) -> Result<Response> {
    target.find(host).map(|model| readiness(json!({ "name": target.name, "ready": model.queue.is_ready() })))
}

pub fn model_metadata_as_json(host: &Host, target: &Target) -> Result<Response> {
    let reply =
        model_metadata(host, ModelMetadataRequest { name: target.name.clone(), version: version_text(target) })?;
    let describe = |tensors: &[TensorMetadata]| -> serde_json::Value {
        tensors
            .iter()
            .map(|spec| json!({ "name": spec.name, "datatype": spec.datatype, "shape": spec.shape }))
            .collect()
    };
    Ok(json_reply(json!({
        "name": reply.name,
        "versions": reply.versions,
        "platform": reply.platform,
        "inputs": describe(&reply.inputs),
        "outputs": describe(&reply.outputs),
    })))
}
