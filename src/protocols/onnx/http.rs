//! ONNX Runtime Server's HTTP API. Its JSON is that of its protobuf messages, so it is translated
//! to and from those, and the codec does the rest.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use prost::Message;

use crate::codec::onnx::Onnx;
use crate::codec::{Direction, Header, Parameters, Version};
use crate::json::{Allowance, Column, Value, ValueType, read_parameters, write_text};
use crate::protocols::common::RequestContext;
use crate::protocols::common::http::{JSON, Response, Target, reading_cost, with_headers, with_type, writing_cost};
use crate::schema::onnx::onnx::TensorProto;
use crate::schema::onnx::onnx::tensor_proto::{DataLocation, DataType};
use crate::schema::onnx::onnxruntime::server::{PredictRequest, PredictResponse};
use crate::tensor::{self, Arrays, DType, Data, invalid};
use crate::transport::status::unwritable;
use crate::transport::{Body, Result, Status, encode_arrays, offload, without_bom};

const PROTOBUF_TYPES: [&str; 3] =
    ["application/octet-stream", "application/x-protobuf", "application/vnd.google.protobuf"];

fn is_media_type(value: &str, name: &str) -> bool {
    value.split(';').next().is_some_and(|essence| essence.trim().eq_ignore_ascii_case(name))
}

fn protobuf_type(value: &str) -> Option<&'static str> {
    PROTOBUF_TYPES.into_iter().find(|name| is_media_type(value, name))
}

/// Some clients label JSON as bytes. No request in protobuf starts as JSON does.
fn is_protobuf(headers: &HeaderMap, body: &[u8]) -> bool {
    headers.get(CONTENT_TYPE).and_then(|value| protobuf_type(value.to_str().ok()?)).is_some()
        && !without_bom(body).starts_with(b"{")
}

/// In its JSON, each tensor is an object.
pub fn claims(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_own_json = |body: Value| match body.first_of(&["inputs"]).and_then(|(_, inputs)| inputs.first_member()) {
        Some(first) => first.is_record(),
        None => body.first_of(&["output_filter"]).is_some(),
    };
    is_protobuf(headers, body) || Value::document(body).is_ok_and(is_own_json)
}

pub async fn predict(context: &mut RequestContext, target: Target, mut message: Bytes) -> Result<Response> {
    let mut parameters = Parameters::new();
    if !is_protobuf(&context.origin.headers, &message) {
        (message, parameters) =
            offload(reading_cost(message.len()), || to_protobuf(&message, &mut context.allowance())).await?;
    }
    // No version means the first, as upstream has it. Where that is gone, the highest serves.
    let first = Target { version: Some(Version::Number(1)), name: target.name.clone(), ..Target::default() };
    let first = first.find(&context.host).ok().filter(|_| target.version.is_none() && target.label.is_none());
    let model = context.address(first.map_or_else(|| target.find(&context.host), Ok))?;
    let request = context.decode(&Onnx, message)?;
    let outputs = context.infer(&model, Header { parameters, ..request.header }, request.arrays).await?;

    // Unless JSON is asked for, the reply is binary, even to a request in JSON.
    let accepted = context.origin.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_known = |value: &&str| is_media_type(value, "application/json") || protobuf_type(value).is_some();
    match accepted.split(',').find(is_known).map_or(Some(PROTOBUF_TYPES[0]), protobuf_type) {
        Some(name) => {
            let parts = encode_arrays(&Onnx, Direction::Response, Header::EMPTY, &outputs, request.typed, |_| []);
            let parts = parts.map_err(unwritable)?;
            Ok(with_headers(Body::new(parts), HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(name))])))
        }
        None => Ok(with_type(offload(writing_cost(&outputs), || to_json(&outputs, request.typed)).await?, JSON)),
    }
}

/// The request as a message, and its parameters, for which that has no field.
pub fn to_protobuf(body: &[u8], allowance: &mut Allowance) -> Result<(Bytes, Parameters)> {
    let ([inputs, output_filter, parameters], others) =
        Value::document(body)?.fields_and_others(["inputs", "output_filter", "parameters"])?;
    let names = output_filter.map(Value::items).transpose()?.unwrap_or_default();
    let output_filter = names.into_iter().map(|name| Ok(name.text()?.into())).collect::<Result<_>>()?;
    let mut message = PredictRequest { output_filter, ..PredictRequest::default() }.encode_to_vec();
    // One at a time, since prost's map would lose their order. Messages merge when they are joined.
    for (name, tensor) in inputs.map(Value::members).transpose()?.unwrap_or_default() {
        let inputs = [(name.to_string(), read_tensor(&name, tensor, allowance)?)].into();
        let entry = PredictRequest { inputs, ..PredictRequest::default() };
        allowance.hold(entry.encoded_len())?;
        message.reserve(entry.encoded_len());
        entry.encode_raw(&mut message);
    }
    Ok((message.into(), read_parameters(parameters, others, allowance)?))
}

fn read_tensor(name: &str, tensor: Value, allowance: &mut Allowance) -> Result<TensorProto> {
    let [dims, data_type, raw, floats, doubles, int32s, int64s, uint64s, strings, location, segment] =
        tensor.fields([
            "dims",
            "data_type",
            "raw_data",
            "float_data",
            "double_data",
            "int32_data",
            "int64_data",
            "uint64_data",
            "string_data",
            "data_location",
            "segment",
        ])?;
    allowance.hold(size_of::<TensorProto>() + raw.map_or(0, Value::size))?;
    let mut list = |value: Option<Value>, dtype| -> Result<Option<Data>> {
        let Some(value) = value else { return Ok(None) };
        let mut column = Column::of_protobuf(dtype);
        let shape = column.push(name, value, allowance)?;
        if shape.len() != 1 {
            return Err(value.expected("a flat list").in_tensor("input", name).into());
        }
        let array = column.into_array(shape)?;
        allowance.hold(array.size())?;
        Ok(Some(array.data))
    };
    Ok(TensorProto {
        dims: numbers(list(dims, DType::Int64)?, i64::from_le_bytes),
        data_type: read_enum(data_type, |name| DataType::from_str_name(name).map(i32::from))?,
        data_location: read_enum(location, |name| DataLocation::from_str_name(name).map(i32::from))?,
        segment: segment.map(|_| Default::default()),
        raw_data: raw.map(Value::base64).transpose()?.map(Bytes::from),
        float_data: numbers(list(floats, DType::Float32)?, f32::from_le_bytes),
        double_data: numbers(list(doubles, DType::Float64)?, f64::from_le_bytes),
        int32_data: numbers(list(int32s, DType::Int32)?, i32::from_le_bytes),
        int64_data: numbers(list(int64s, DType::Int64)?, i64::from_le_bytes),
        uint64_data: numbers(list(uint64s, DType::UInt64)?, u64::from_le_bytes),
        string_data: match list(strings, DType::String)? {
            Some(Data::Strings(strings)) => strings.iter().map(Bytes::copy_from_slice).collect(),
            _ => Vec::new(),
        },
        ..TensorProto::default()
    })
}

fn numbers<T, const N: usize>(data: Option<Data>, from_bytes: impl Fn([u8; N]) -> T) -> Vec<T> {
    match data {
        Some(Data::Numbers(bytes)) => bytes.as_chunks().0.iter().copied().map(from_bytes).collect(),
        _ => Vec::new(),
    }
}

fn read_enum(value: Option<Value>, by_name: impl Fn(&str) -> Option<i32>) -> tensor::Result<Option<i32>> {
    let read = |value: Value| match value.value_type() {
        ValueType::String => {
            let text = value.text()?;
            by_name(&text).or_else(|| text.parse().ok()).ok_or_else(|| invalid!("ONNX has no constant {text:?}"))
        }
        _ => value.integer(),
    };
    value.map(read).transpose()
}

fn to_json(outputs: &Arrays, typed: bool) -> Result<Vec<u8>> {
    let mut out = b"{\"outputs\":{".to_vec();
    // One at a time, as in a request.
    for (index, output) in outputs.chunks(1).enumerate() {
        let parts =
            encode_arrays(&Onnx, Direction::Response, Header::EMPTY, output, typed, |_| []).map_err(unwritable)?;
        let reply = PredictResponse::decode(Bytes::from(parts.concat()));
        for (name, tensor) in reply.map_err(|error| Status::internal(error.to_string()))?.outputs {
            out.extend((index > 0).then_some(b','));
            write_text(&mut out, &name);
            write_tensor(&mut out, &tensor);
        }
    }
    out.extend(b"}}");
    Ok(out)
}

fn write_tensor(out: &mut Vec<u8>, tensor: &TensorProto) {
    out.extend(format!(":{{\"dataType\":{}", tensor.data_type()).bytes());
    write_list(out, "dims", &tensor.dims, write_quoted);
    write_list(out, "floatData", &tensor.float_data, write_float);
    write_list(out, "doubleData", &tensor.double_data, write_float);
    write_list(out, "int32Data", &tensor.int32_data, |out, &number| {
        out.extend(itoa::Buffer::new().format(number).bytes());
    });
    write_list(out, "int64Data", &tensor.int64_data, write_quoted);
    write_list(out, "uint64Data", &tensor.uint64_data, write_quoted);
    write_list(out, "stringData", &tensor.string_data, |out, string| write_text(out, &STANDARD.encode(string)));
    if let Some(raw) = &tensor.raw_data {
        out.extend(b",\"dataLocation\":\"DEFAULT\",\"rawData\":");
        write_text(out, &STANDARD.encode(raw));
    }
    out.push(b'}');
}

fn write_list<T>(out: &mut Vec<u8>, key: &str, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
    if items.is_empty() {
        return;
    }
    out.extend(format!(",\"{key}\":[").bytes());
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item);
    }
    out.push(b']');
}

fn write_quoted(out: &mut Vec<u8>, number: &impl itoa::Integer) {
    write_text(out, itoa::Buffer::new().format(*number));
}

/// Unlike the other dialects, this one quotes what is not finite.
fn write_float(out: &mut Vec<u8>, number: &(impl zmij::Float + Copy)) {
    match zmij::Buffer::new().format(*number) {
        "NaN" => write_text(out, "NaN"),
        "inf" => write_text(out, "Infinity"),
        "-inf" => write_text(out, "-Infinity"),
        finite => out.extend_from_slice(finite.as_bytes()),
    }
}
