//! `GET /models` and `/models/NAME`: what the server has, and what each model takes and gives.

use serde_json::{Value, json};

use super::body::file_input;
use crate::json::ElementWriter;
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Signature, Spec, Specs};
use crate::tensor::DType;
use crate::transport::Result;

/// The highest version of each.
pub fn all_models(host: &Host, _: &Target) -> Result<Response> {
    let all = host.models.all();
    let latest = all.chunk_by(|one, other| one.name == other.name).filter_map(<[_]>::last);
    Ok(json_reply(json!({ "models": latest.map(|model| describe(host, model)).collect::<Vec<_>>() })))
}

pub fn one_model(host: &Host, target: &Target) -> Result<Response> {
    Ok(json_reply(describe(host, &*target.find(host)?)))
}

fn describe(host: &Host, model: &Model) -> Value {
    let mut entry = describe_signature(model, model.signature("").map_or(&Signature::default(), |default| default));
    entry["name"] = model.name.clone().into();
    entry["version"] = model.version.into();
    entry["versions"] = host.models.versions(&model.name).iter().map(|model| model.version).collect();
    entry["labels"] = json!(host.models.labels(&model.name));
    entry["ready"] = model.queue.is_ready().into();
    entry["streams"] = model.is_streaming.into();
    entry["max_batch_size"] = model.queue.batching.as_ref().map(|batching| batching.max_rows).into();
    if model.signatures.len() > 1 {
        entry["signatures"] = model.signatures.iter().map(|signature| describe_signature(model, signature)).collect();
    }
    entry
}

fn describe_signature(model: &Model, signature: &Signature) -> Value {
    let input = |spec: &Spec| {
        let mut entry = describe_tensor(spec);
        default_as_json(spec).into_iter().for_each(|default| entry["default"] = default);
        entry
    };
    let output = |spec: &Spec| {
        let mut entry = describe_tensor(spec);
        model.class_labels.get(&spec.name).into_iter().for_each(|labels| entry["labels"] = json!(labels));
        entry
    };
    json!({
        "name": signature.name,
        "inputs": signature.inputs.as_ref().map(Specs::values).map(|specs| specs.map(input).collect::<Value>()),
        "outputs": signature.outputs.as_ref().map(Specs::values).map(|specs| specs.map(output).collect::<Value>()),
        "file_input": file_input(signature),
    })
}

fn describe_tensor(spec: &Spec) -> Value {
    let dtype = spec.dtype.map(|dtype| match dtype {
        DType::String if spec.is_text => "str",
        DType::String => "bytes",
        _ => dtype.name(),
    });
    json!({
        "name": spec.name,
        "dtype": dtype,
        "shape": spec.shape,
        "optional": spec.optional,
        "description": spec.description,
    })
}

pub fn default_as_json(spec: &Spec) -> Option<Value> {
    let (default, mut text) = (spec.default.as_ref()?, Vec::new());
    ElementWriter::standard(default).ok()?.write(&mut text, &default.shape).ok()?;
    serde_json::from_slice(&text).ok()
}
