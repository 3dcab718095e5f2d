//! Triton's `ModelConfig`: the one that a model was loaded with, or else one made from what it declares.

use super::message_json::to_json;
use super::metadata::{describe, find, version_text};
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Spec};
use crate::schema::kserve::inference::model_config::SchedulingChoice;
use crate::schema::kserve::inference::model_instance_group::Kind;
use crate::schema::kserve::inference::{
    DataType, ModelConfig, ModelConfigRequest, ModelConfigResponse, ModelDynamicBatching, ModelInput,
    ModelInstanceGroup, ModelOutput, ModelTransactionPolicy,
};
use crate::transport::Result;
use crate::transport::grpc::Message;

/// Above zero, it tells Triton's clients that the first dimension of every tensor holds rows.
pub fn max_batch_size(model: &Model) -> usize {
    model.queue.batching.as_ref().map_or(model.declared_batch_size, |batching| batching.max_rows)
}

pub fn config(host: &Host, request: ModelConfigRequest) -> Result<ModelConfigResponse> {
    let model = find(host, &request.name, &request.version)?;
    if let Some(config) = &model.config {
        return Ok(ModelConfigResponse { config: Some(Message::parse(config.clone())?) });
    }
    let (signature, max_batch_size) = (model.signature("")?, max_batch_size(&model));
    let type_and_dims = |spec: &Spec| {
        let described = describe(spec);
        let data_type = DataType::from_str_name(&format!("TYPE_{}", described.datatype.replace("BYTES", "STRING")));
        let dims = match &spec.shape {
            Some(_) if max_batch_size > 0 => described.shape.into_iter().skip(1).collect(),
            _ => described.shape,
        };
        (data_type.unwrap_or_default().into(), dims)
    };
    let input = |spec: &Spec| {
        let (data_type, dims) = type_and_dims(spec);
        ModelInput { name: spec.name.clone(), data_type, dims, optional: spec.optional, ..ModelInput::default() }
    };
    let output = |spec: &Spec| {
        let (data_type, dims) = type_and_dims(spec);
        ModelOutput { name: spec.name.clone(), data_type, dims, ..ModelOutput::default() }
    };
    let batching = model.queue.batching.as_ref().map(|batching| ModelDynamicBatching {
        max_queue_delay_microseconds: batching.max_delay.as_micros().try_into().unwrap_or(u64::MAX),
        ..ModelDynamicBatching::default()
    });
    let workers = ModelInstanceGroup {
        name: request.name.clone(),
        // The handler chooses its device.
        kind: Kind::Model.into(),
        count: model.queue.workers.count.try_into().unwrap_or(i32::MAX),
        ..ModelInstanceGroup::default()
    };
    let config = ModelConfig {
        name: request.name,
        platform: model.platform.clone(),
        max_batch_size: max_batch_size.try_into().unwrap_or(i32::MAX),
        input: signature.input_specs().map(input).collect(),
        output: signature.output_specs().map(output).collect(),
        instance_group: vec![workers],
        scheduling_choice: batching.map(SchedulingChoice::DynamicBatching),
        model_transaction_policy: Some(ModelTransactionPolicy { decoupled: model.is_streaming }),
        ..ModelConfig::default()
    };
    Ok(ModelConfigResponse { config: Some(config) })
}

pub fn config_as_json(host: &Host, target: &Target) -> Result<Response> {
    let request = ModelConfigRequest { name: target.name.clone(), version: version_text(target) };
    Ok(json_reply(to_json("inference.ModelConfig", &config(host, request)?.config.unwrap_or_default())))
}
