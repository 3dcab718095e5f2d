//! TensorFlow Serving's methods.

use std::collections::BTreeMap;

use prost::Message;

use super::reply;
use crate::codec::tfserving::type_of;
use crate::codec::{Header, Version};
use crate::rpc::{Parts, Protocol, Received, Result, Status};
use crate::schema::tfserving::tensorflow::serving::model_spec::VersionChoice;
use crate::schema::tfserving::tensorflow::serving::model_version_status::State as VersionState;
use crate::schema::tfserving::tensorflow::serving::{
    GetModelMetadataRequest, GetModelMetadataResponse, GetModelStatusRequest, GetModelStatusResponse, ModelSpec,
    ModelVersionStatus, SignatureDefMap, StatusProto,
};
use crate::schema::tfserving::tensorflow::tensor_info::Encoding;
use crate::schema::tfserving::tensorflow::tensor_shape_proto::Dim;
use crate::schema::tfserving::tensorflow::{SignatureDef, TensorInfo, TensorShapeProto};
use crate::server::exchange::Exchange;
use crate::server::models::Model;
use crate::server::{Spec, State};

pub const PREDICTION_SERVICE: &str = "tensorflow.serving.PredictionService";
pub const MODEL_SERVICE: &str = "tensorflow.serving.ModelService";

const SIGNATURE_DEF: &str = "signature_def";

pub async fn predict(exchange: &mut Exchange, request: Received) -> Result<Parts> {
    let Received { mut header, arrays, .. } = request;
    let model = exchange.state.models.find(&header.model, header.version.as_ref(), header.label.as_deref());
    let model = exchange.address(model)?;
    let (name, signature) = (std::mem::take(&mut header.model), model.signature(&header.signature)?.name.clone());
    let outputs = exchange.infer(&model, Protocol::TfServing, header, arrays).await?;
    let header = Header { model: name, version: Some(Version::Number(model.version)), signature, ..Header::default() };
    reply(Protocol::TfServing, &header, &outputs, !exchange.state.config.tensor_content)
}

pub fn model_metadata(state: &State, request: GetModelMetadataRequest) -> Result<GetModelMetadataResponse> {
    if request.metadata_field.is_empty() || request.metadata_field.iter().any(|field| field != SIGNATURE_DEF) {
        return Err(Status::invalid_argument("metadata_field must list \"signature_def\", and nothing else"));
    }
    let spec = request.model_spec.unwrap_or_default();
    let model = match &spec.version_choice {
        Some(VersionChoice::Version(version)) => state.models.find(&spec.name, Some(&Version::Number(*version)), None),
        Some(VersionChoice::VersionLabel(label)) => state.models.find(&spec.name, None, Some(label)),
        None => state.models.find(&spec.name, None, None),
    }?;
    let signatures = prost_types::Any {
        type_url: "type.googleapis.com/tensorflow.serving.SignatureDefMap".into(),
        value: SignatureDefMap { signature_def: signature_defs(&model) }.encode_to_vec(),
    };
    let version_choice = Some(VersionChoice::Version(model.version));
    Ok(GetModelMetadataResponse {
        model_spec: Some(ModelSpec { name: spec.name, version_choice, ..ModelSpec::default() }),
        metadata: [(SIGNATURE_DEF.into(), signatures)].into(),
    })
}

pub fn signature_defs(model: &Model) -> BTreeMap<String, SignatureDef> {
    let infos =
        |specs: &Option<Vec<Spec>>| specs.iter().flatten().map(|spec| (spec.name.clone(), info(spec))).collect();
    let definitions = model.signatures.iter().map(|signature| {
        let (inputs, outputs) = (infos(&signature.inputs), infos(&signature.outputs));
        let method_name = "tensorflow/serving/predict".into();
        (signature.name.clone(), SignatureDef { inputs, outputs, method_name, ..SignatureDef::default() })
    });
    definitions.collect()
}

fn info(spec: &Spec) -> TensorInfo {
    let dim = spec.signed_dims().into_iter().flatten().map(|size| Dim { size, ..Dim::default() }).collect();
    TensorInfo {
        encoding: Some(Encoding::Name(format!("{}:0", spec.name))),
        dtype: spec.dtype.and_then(|dtype| type_of(dtype).ok()).map_or(0, |entry| entry.code as i32),
        tensor_shape: Some(TensorShapeProto { dim, unknown_rank: spec.shape.is_none() }),
    }
}

pub fn model_status(state: &State, request: GetModelStatusRequest) -> Result<GetModelStatusResponse> {
    let spec = request.model_spec.ok_or_else(|| Status::invalid_argument("the request has no model_spec"))?;
    let version = match spec.version_choice {
        Some(VersionChoice::Version(version)) => Some(version),
        _ => None,
    };
    let statuses = available_versions(state, &spec.name, version)?.into_iter().map(|version| ModelVersionStatus {
        version,
        state: VersionState::Available.into(),
        status: Some(StatusProto::default()),
    });
    Ok(GetModelStatusResponse { model_version_status: statuses.collect() })
}

/// The version that is asked for, or else all, highest first.
pub fn available_versions(state: &State, name: &str, wanted: Option<i64>) -> Result<Vec<i64>> {
    let mut versions = state.models.versions(name);
    versions.retain(|&version| wanted.is_none_or(|wanted| wanted == version));
    versions.reverse();
    match (versions.is_empty(), wanted) {
        (false, _) => Ok(versions),
        (true, Some(version)) => Err(Status::not_found(format!("model {name:?} has no version {version}"))),
        (true, None) => Err(Status::not_found(format!("the server has no model {name:?}"))),
    }
}
