//! Calls whose tensors lie in shared memory: the order of their inputs, and their gRPC messages.

use bytes::Bytes;

use super::extensions::{self, BYTE_SIZE, OFFSET, REGION, SharedInput, SharedOutput, raw_bytes};
use crate::codec::kserve::{type_of, type_with_code};
use crate::codec::{Header, MAP_KEY, Parameter, last_string};
use crate::protocols::common::RequestContext;
use crate::scheduler::Model;
use crate::schema::kserve::fields::model_infer_request::infer_input_tensor;
use crate::schema::kserve::inference::infer_parameter::ParameterChoice as Choice;
use crate::schema::kserve::inference::model_infer_request::InferInputTensor;
use crate::schema::kserve::inference::model_infer_response::InferOutputTensor;
use crate::schema::kserve::inference::{InferParameter, ModelInferResponse};
use crate::tensor::{self, Arrays, Dims, invalid};
use crate::transport::{Result, status};
use crate::wire::Fields;

/// Such an entry holds a few names, and prost may expand it many times over.
const MAX_ENTRY_BYTES: usize = 4096;

/// The inputs of a request that lie in shared memory, each after its index among all inputs.
pub type SharedInputs = Vec<(usize, SharedInput)>;

/// Puts copies of the shared inputs in their places among `inputs`, and their own parameters in `header`.
pub fn insert_inputs(
    context: &mut RequestContext,
    model: &Model,
    shared: SharedInputs,
    header: &mut Header,
    inputs: &mut Arrays,
) -> Result<()> {
    if shared.is_empty() {
        return Ok(());
    }
    let (places, shared): (Vec<_>, Vec<_>) = shared.into_iter().unzip();
    for SharedInput { name, parameters, .. } in &shared {
        let mut own = parameters.clone();
        own.retain(|key, _| ![REGION, OFFSET, BYTE_SIZE].contains(&key.as_str()));
        header.input_parameters.extend((!own.is_empty()).then(|| (name.clone(), own)));
    }
    extensions::read_shared(context, model, shared, inputs)?;
    let copies = inputs.split_off(inputs.len() - places.len());
    let mut sent = std::mem::take(inputs).into_iter();
    for (place, copy) in places.into_iter().zip(copies) {
        inputs.extend(sent.by_ref().take(place - inputs.len()));
        inputs.push(copy);
    }
    inputs.extend(sent);
    Ok(())
}

/// Reads an entry of a request's `inputs`, if it names a region.
pub fn shared_input(entry: &[u8]) -> tensor::Result<Option<SharedInput>> {
    let (mut fields, mut names_region) = (Fields::new(entry), false);
    while let Some(field) = fields.read()? {
        names_region |=
            field.number == infer_input_tensor::PARAMETERS && *last_string(field.message()?, MAP_KEY)? == *REGION;
    }
    if !names_region {
        return Ok(None);
    }
    let name = last_string(Fields::new(entry), infer_input_tensor::NAME)?;
    let read = || {
        if entry.len() > MAX_ENTRY_BYTES {
            return Err(invalid!("in shared memory, it can have no contents, and at most {MAX_ENTRY_BYTES} bytes"));
        }
        let tensor: InferInputTensor = prost::Message::decode(entry).map_err(|error| invalid!("{error}"))?;
        if tensor.contents.is_some_and(|contents| contents != Default::default()) {
            return Err(invalid!("contents cannot be used together with shared memory"));
        }
        let mut dims = Dims::default();
        tensor.shape.into_iter().try_for_each(|dim| dims.push(dim))?;
        let parameters = tensor.parameters.into_iter().map(|(key, value)| (key, parameter(value))).collect();
        Ok(Some(SharedInput { name: tensor.name, dtype: type_with_code(&tensor.datatype)?.dtype, dims, parameters }))
    };
    read().map_err(|error| error.in_tensor("input", &name))
}

fn parameter(value: InferParameter) -> Parameter {
    match value.parameter_choice {
        None => Parameter::Unset,
        Some(Choice::BoolParam(flag)) => Parameter::Bool(flag),
        Some(Choice::Int64Param(number)) => Parameter::Int(number),
        Some(Choice::Uint64Param(number)) => Parameter::UInt(number),
        Some(Choice::DoubleParam(number)) => Parameter::Float(number),
        Some(Choice::StringParam(text)) => Parameter::Text(text),
    }
}

/// As in Triton, a shared output has an empty entry of raw contents, since clients find the others by index.
pub fn reply(header: &Header, sent: &Arrays, shared: Vec<SharedOutput>) -> Result<ModelInferResponse> {
    let mut reply = ModelInferResponse {
        model_name: header.model.clone(),
        model_version: header.version.as_ref().map(ToString::to_string).unwrap_or_default(),
        id: header.id.clone(),
        ..ModelInferResponse::default()
    };
    let entry = |name: String, datatype: &str, shape: &[usize]| InferOutputTensor {
        name,
        datatype: datatype.into(),
        shape: shape.iter().map(|&dim| dim as i64).collect(),
        ..InferOutputTensor::default()
    };
    for (name, array) in sent {
        let datatype = type_of(array.dtype).map_err(|error| status::unwritable(error.in_tensor("output", name)))?.code;
        reply.outputs.push(entry(name.clone(), datatype, &array.shape));
        reply.raw_output_contents.push(raw_bytes(array));
    }
    for SharedOutput { name, datatype, shape, index } in shared {
        reply.outputs.insert(index, entry(name, datatype, &shape));
        reply.raw_output_contents.insert(index, Bytes::new());
    }
    Ok(reply)
}
