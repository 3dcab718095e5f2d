//! What TensorFlow Serving tells of its models, over gRPC and as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use serde_json::json;

use crate::codec::Version;
use crate::codec::tfserving::type_of;
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Spec, Specs};
use crate::schema::tfserving::tensorflow::serving::model_spec::VersionChoice;
use crate::schema::tfserving::tensorflow::serving::model_version_status::State as VersionState;
use crate::schema::tfserving::tensorflow::serving::{
    GetModelMetadataRequest, GetModelMetadataResponse, GetModelStatusRequest, GetModelStatusResponse, ModelSpec,
    ModelVersionStatus, SignatureDefMap, StatusProto,
};
use crate::schema::tfserving::tensorflow::tensor_info::Encoding;
use crate::schema::tfserving::tensorflow::tensor_shape_proto::Dim;
use crate::schema::tfserving::tensorflow::{SignatureDef, TensorInfo, TensorShapeProto};
use crate::transport::{Code, Result, Status};

pub const METHOD_PREFIX: &str = "tensorflow/serving/";
pub const SIGNATURE_DEF: &str = "signature_def";

pub fn find(host: &Host, spec: &ModelSpec) -> Result<Arc<Model>> {
    match &spec.version_choice {
        Some(VersionChoice::Version(version)) => host.models.find(&spec.name, Some(&Version::Number(*version)), None),
        Some(VersionChoice::VersionLabel(label)) => host.models.find(&spec.name, None, Some(label)),
        None => host.models.find(&spec.name, None, None),
    }
}

pub fn model_metadata(host: &Host, request: GetModelMetadataRequest) -> Result<GetModelMetadataResponse> {
    if request.metadata_field.is_empty() || request.metadata_field.iter().any(|field| field != SIGNATURE_DEF) {
        return Err(Status::invalid_argument("metadata_field must list \"signature_def\", and nothing else"));
    }
    let spec = request.model_spec.unwrap_or_default();
    let model = find(host, &spec)?;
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

fn signature_defs(model: &Model) -> BTreeMap<String, SignatureDef> {
    let infos = |specs: &Option<Specs>| specs.iter().flatten().map(|(name, spec)| (name.clone(), info(spec))).collect();
    let definitions = model.signatures.iter().map(|signature| {
        let (inputs, outputs) = (infos(&signature.inputs), infos(&signature.outputs));
        let method_name = format!("{METHOD_PREFIX}{}", signature.method.name());
        (signature.name.clone(), SignatureDef { inputs, outputs, method_name, ..SignatureDef::default() })
    });
    definitions.collect()
}

fn info(spec: &Spec) -> TensorInfo {
    let dim = spec.signed_dims().into_iter().flatten().map(|size| Dim { size, ..Dim::default() }).collect();
    TensorInfo {
        encoding: Some(Encoding::Name(spec.tensor_name.clone().unwrap_or_else(|| format!("{}:0", spec.name)))),
        dtype: spec.dtype.and_then(|dtype| type_of(dtype).ok()).map_or(0, |entry| entry.code as i32),
        tensor_shape: Some(TensorShapeProto { dim, unknown_rank: spec.shape.is_none() }),
    }
}

pub fn model_status(host: &Host, request: GetModelStatusRequest) -> Result<GetModelStatusResponse> {
    let spec = request.model_spec.ok_or_else(|| Status::invalid_argument("the request has no model_spec"))?;
    let version = match spec.version_choice {
        Some(VersionChoice::Version(version)) => Some(version),
        _ => None,
    };
    Ok(GetModelStatusResponse { model_version_status: statuses(host, &spec.name, version)? })
}

/// Of the version that is asked for, or else of all, highest first. One that failed to load has ended, with the reason.
fn statuses(host: &Host, name: &str, wanted: Option<i64>) -> Result<Vec<ModelVersionStatus>> {
    let failed = host.models.failed_versions(name).into_iter().map(|(version, error_message)| {
        (version, (VersionState::End, StatusProto { error_code: Code::Unknown as i32, error_message }))
    });
    let served = host.models.versions(name);
    let served = served.iter().map(|model| (model.version, (VersionState::Available, StatusProto::default())));
    let mut states: BTreeMap<_, _> = failed.collect();
    states.extend(served);
    states.retain(|&version, _| wanted.is_none_or(|wanted| wanted == version));
    let describe = |(version, (state, status)): (i64, (VersionState, _))| ModelVersionStatus {
        version,
        state: state.into(),
        status: Some(status),
    };
    match (states.is_empty(), wanted) {
        (false, _) => Ok(states.into_iter().rev().map(describe).collect()),
        (true, Some(version)) => Err(Status::not_found(format!("model {name:?} has no version {version}"))),
        (true, None) => Err(Status::not_found(format!("the server has no model {name:?}"))),
    }
}

pub fn status_as_json(host: &Host, target: &Target) -> Result<Response> {
    let wanted = target.version.as_ref().map(Version::number).transpose()?;
    let statuses = statuses(host, &target.name, wanted)?.into_iter().map(|found| {
        let (state, status) = (found.state().as_str_name(), found.status.unwrap_or_default());
        let status = json!({ "error_code": status.error_code().as_str_name(), "error_message": status.error_message });
        json!({ "version": found.version.to_string(), "state": state, "status": status })
    });
    Ok(json_reply(json!({ "model_version_status": statuses.collect::<Vec<_>>() })))
}

pub fn metadata_as_json(host: &Host, target: &Target) -> Result<Response> {
    let model = target.find(host)?;
    let infos = |infos: BTreeMap<String, TensorInfo>| -> serde_json::Value {
        infos.into_iter().map(|(name, info)| (name, describe(&info))).collect()
    };
    let signatures = signature_defs(&model).into_iter().map(|(name, signature)| {
        let (inputs, outputs) = (infos(signature.inputs), infos(signature.outputs));
        (name, json!({ "inputs": inputs, "outputs": outputs, "method_name": signature.method_name, "defaults": {} }))
    });
    Ok(json_reply(json!({
        "model_spec": { "name": target.name, "signature_name": "", "version": model.version.to_string() },
        "metadata": { "signature_def": { "signature_def": signatures.collect::<serde_json::Value>() } },
    })))
}

fn describe(info: &TensorInfo) -> serde_json::Value {
    let shape = info.tensor_shape.clone().unwrap_or_default();
    let dims: Vec<_> = shape.dim.iter().map(|dim| json!({ "size": dim.size.to_string(), "name": dim.name })).collect();
    let name = if let Some(Encoding::Name(name)) = &info.encoding { name } else { "" };
    let shape = json!({ "dim": dims, "unknown_rank": shape.unknown_rank });
    json!({ "dtype": info.dtype().as_str_name(), "tensor_shape": shape, "name": name })
}
