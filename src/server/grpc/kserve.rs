//! KServe v2's six core methods.

use std::sync::Arc;

use super::reply;
use crate::codec::kserve::type_of;
use crate::codec::{Header, Version};
use crate::rpc::{Parts, Protocol, Received, Result};
use crate::schema::kserve::inference::model_metadata_response::TensorMetadata;
use crate::schema::kserve::inference::{
    ModelMetadataRequest, ModelMetadataResponse, ModelReadyRequest, ModelReadyResponse, ServerLiveRequest,
    ServerLiveResponse, ServerMetadataRequest, ServerMetadataResponse, ServerReadyRequest, ServerReadyResponse,
};
use crate::server::exchange::Exchange;
use crate::server::models::Model;
use crate::server::{Spec, State};

pub const SERVICE: &str = "inference.GRPCInferenceService";

/// Replies are always raw, since tritonclient reads nothing else.
pub async fn infer(exchange: &mut Exchange, request: Received) -> Result<Parts> {
    let Received { mut header, arrays, .. } = request;
    let model = exchange.address(exchange.state.models.find(&header.model, header.version.as_ref(), None))?;
    let (name, id) = (std::mem::take(&mut header.model), header.id.clone());
    let outputs = exchange.infer(&model, Protocol::KServe, header, arrays).await?;
    let header = Header { model: name, version: Some(Version::Number(model.version)), id, ..Header::default() };
    reply(Protocol::KServe, &header, &outputs, false)
}

/// An empty version means the highest.
pub fn find(state: &State, name: &str, version: &str) -> Result<Arc<Model>> {
    state.models.find(name, (!version.is_empty()).then(|| Version::Text(version.into())).as_ref(), None)
}

pub fn server_live(_: &State, _: ServerLiveRequest) -> Result<ServerLiveResponse> {
    Ok(ServerLiveResponse { live: true })
}

pub fn server_ready(state: &State, _: ServerReadyRequest) -> Result<ServerReadyResponse> {
    Ok(ServerReadyResponse { ready: !*state.stopping.borrow() && !state.models.is_empty() })
}

pub fn server_metadata(_: &State, _: ServerMetadataRequest) -> Result<ServerMetadataResponse> {
    Ok(ServerMetadataResponse {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: vec!["binary_tensor_data".into()],
    })
}

pub fn model_ready(state: &State, request: ModelReadyRequest) -> Result<ModelReadyResponse> {
    find(state, &request.name, &request.version).map(|_| ModelReadyResponse { ready: true })
}

pub fn model_metadata(state: &State, request: ModelMetadataRequest) -> Result<ModelMetadataResponse> {
    let model = find(state, &request.name, &request.version)?;
    let signature = model.signature("")?;
    let versions = if request.version.is_empty() { state.models.versions(&request.name) } else { vec![model.version] };
    Ok(ModelMetadataResponse {
        name: request.name,
        versions: versions.iter().map(i64::to_string).collect(),
        platform: model.platform.clone(),
        inputs: signature.inputs.iter().flatten().map(describe).collect(),
        outputs: signature.outputs.iter().flatten().map(describe).collect(),
        ..ModelMetadataResponse::default()
    })
}

/// The protocol cannot say "any rank", so that is reported as one dimension of any size.
fn describe(spec: &Spec) -> TensorMetadata {
    TensorMetadata {
        name: spec.name.clone(),
        datatype: spec.dtype.and_then(|dtype| type_of(dtype).ok()).map_or("", |entry| entry.code).into(),
        shape: spec.signed_dims().unwrap_or_else(|| vec![-1]),
    }
}
