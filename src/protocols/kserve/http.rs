//! Inference in KServe v2's REST API, with Triton's binary extension.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

pub(super) use super::extensions::raw_bytes;
use super::extensions::{self, OutputForms, REGION, SharedInput, SharedOutput};
use super::grpc_shared::{SharedInputs, insert_inputs};
use crate::codec::kserve::{read_raw, type_of, type_with_code};
use crate::codec::{Direction, Header, Parameter, Parameters};
use crate::json::{Allowance, Column, ElementWriter, StringForm, Value, read_parameters, write_text};
use crate::protocols::common::RequestContext;
use crate::protocols::common::http::{JSON, Response, Target, reading_cost, with_headers, with_type, writing_cost};
use crate::scheduler::Signature;
use crate::tensor::{self, Array, Arrays, DType, Data, Described, Dims, Shape, element_count, invalid};
use crate::transport::{Body, Result, Status, offload};

/// The length of the JSON, when binary tensors follow it.
pub(super) const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

pub fn json_length(headers: &HeaderMap) -> tensor::Result<Option<usize>> {
    let read = |value: &HeaderValue| {
        let length = value.to_str().ok().and_then(|text| text.parse::<u32>().ok());
        length
            .map(|length| length as usize)
            .ok_or_else(|| invalid!("{JSON_LENGTH} is {value:?}, which is not a length"))
    };
    headers.get(JSON_LENGTH).map(read).transpose()
}

#[derive(Default)]
pub struct Request {
    pub header: Header,
    pub inputs: Arrays,
    pub shared: SharedInputs,
}

enum Input {
    Sent(String, Array, Parameters),
    Shared(SharedInput),
}

pub async fn infer(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let json_length = json_length(&context.origin.headers)?;
    let model = context.address(target.find(&context.host))?;
    let Request { mut header, mut inputs, shared } = match json_length {
        Some(0) => read_bare(&body, model.signature("")?, &mut context.allowance())?,
        _ => {
            offload(reading_cost(json_length.unwrap_or(body.len())), || {
                read_request(&body, json_length.unwrap_or(body.len()), &mut context.allowance())
            })
            .await?
        }
    };
    drop(body);
    extensions::refuse_sequences(&header)?;
    let mut forms = OutputForms::read(&context.host, &mut header)?;
    insert_inputs(context, &model, shared, &mut header, &mut inputs)?;

    // These two concern the transport, not the handler.
    let all_binary = header.parameters.remove("binary_data_output") == Some(Parameter::Bool(true));
    let mut choices = HashMap::default();
    header.output_parameters.retain(|name, parameters| {
        choices.extend(parameters.remove("binary_data").map(|choice| (name.clone(), choice == Parameter::Bool(true))));
        !parameters.is_empty()
    });
    let is_binary = |name: &str| choices.get(name).copied().unwrap_or(all_binary);
    let mut opening = json!({ "model_name": target.name, "model_version": model.version.to_string() });
    if !header.id.is_empty() {
        opening["id"] = header.id.clone().into();
    }
    let mut outputs = context.infer(&model, header, inputs).await?;
    let shared = forms.apply(&context.host, &model, &mut outputs)?;
    let cost = writing_cost(outputs.iter().filter(|(name, array)| !is_binary(name) || array.dtype == DType::String));
    Ok(offload(cost, || write_reply(&opening, &outputs, &shared, is_binary)).await?)
}

pub fn read_request(body: &Bytes, json_length: usize, allowance: &mut Allowance) -> Result<Request> {
    let too_long = || invalid!("{JSON_LENGTH} is {json_length}, but the body has only {} bytes", body.len());
    let (json, mut binary) = body.split_at_checked(json_length).ok_or_else(too_long)?;
    // KServe's own client repeats the model that the path names.
    let ([id, parameters, inputs, outputs, model, version], others) = Value::document(json)?.fields_and_others([
        "id",
        "parameters",
        "inputs",
        "outputs",
        "model_name",
        "model_version",
    ])?;
    [model, version].into_iter().flatten().try_for_each(Value::check)?;
    let mut header = Header { parameters: read_parameters(parameters, others, allowance)?, ..Header::default() };
    header.id = id.map(Value::text).transpose()?.unwrap_or_default().into();
    for output in outputs.map(Value::items).transpose()?.unwrap_or_default() {
        let ([name, parameters], others) = output.fields_and_others(["name", "parameters"])?;
        let name = required(name, "an output", "name")?.text()?;
        header.outputs.push(name.to_string());
        header.output_parameters.insert(name.into(), read_parameters(parameters, others, allowance)?);
    }
    let (mut request, mut names) = (Request { header, ..Request::default() }, HashSet::default());
    for (index, input) in required(inputs, "the request", "inputs")?.items()?.into_iter().enumerate() {
        match read_entry(input, body, &mut binary, allowance)? {
            Input::Sent(name, ..) if !names.insert(name.clone()) => {
                return Err(invalid!("input {name:?} occurs twice").into());
            }
            Input::Sent(name, array, parameters) => {
                request.header.input_parameters.extend((!parameters.is_empty()).then(|| (name.clone(), parameters)));
                request.inputs.push((name, array));
            }
            Input::Shared(input) => request.shared.push((index, input)),
        }
    }
    if !binary.is_empty() {
        return Err(invalid!("{} bytes are left over after the last binary input", binary.len()).into());
    }
    Ok(request)
}

fn required<'a>(value: Option<Value<'a>>, owner: &str, key: &str) -> tensor::Result<Value<'a>> {
    value.ok_or_else(|| invalid!("{owner} has no {key:?}"))
}

/// As [`read_entry`], for a tensor that must be in the body.
pub(super) fn read_input(
    input: Value,
    body: &Bytes,
    binary: &mut &[u8],
    allowance: &mut Allowance,
) -> Result<(String, Array)> {
    match read_entry(input, body, binary, allowance)? {
        Input::Sent(name, array, _) => Ok((name, array)),
        Input::Shared(input) => Err(invalid!("tensor {:?} is in shared memory", input.name).into()),
    }
}

/// Takes the input's bytes, if it has any, from the front of `binary`, which lies in `body`.
fn read_entry(input: Value, body: &Bytes, binary: &mut &[u8], allowance: &mut Allowance) -> Result<Input> {
    let ([name, shape, datatype, data, parameters], others) =
        input.fields_and_others(["name", "shape", "datatype", "data", "parameters"])?;
    let name = required(name, "an input", "name")?.text()?.into_owned();
    let in_input = |error: tensor::Error| error.in_tensor("input", &name);
    let (mut dims, mut open_axis) = (Dims::default(), None);
    let dtype = (|| {
        required(shape, "it", "shape")?.for_each_item(|dim| match dim.integer()? {
            -1 if data.is_some() => match open_axis.replace(dims.rank()) {
                None => dims.push(1),
                Some(_) => Err(invalid!("only one dimension can be -1, and taken from the data")),
            },
            dim => dims.push(dim),
        })?;
        Ok(type_with_code(&required(datatype, "it", "datatype")?.text()?)?.dtype)
    })();
    let (dtype, mut parameters) = (dtype.map_err(in_input)?, read_parameters(parameters, others, allowance)?);
    let array = match (data, parameters.remove("binary_data_size")) {
        (None, None) if extensions::is_shared(&parameters) => {
            return Ok(Input::Shared(SharedInput { name, dtype, dims, parameters }));
        }
        _ if parameters.contains_key(REGION) => {
            return Err(in_input(invalid!("its data cannot be both in the body and in shared memory")).into());
        }
        (None, Some(Parameter::Int(size @ 0..))) => {
            let too_short = invalid!("binary_data_size is {size}, but only {} bytes are left", binary.len());
            let raw = binary.split_off(..size as usize).ok_or(too_short).map_err(in_input)?;
            allowance.own(&name, read_raw(dtype, dims, "binary data", raw).map_err(in_input)?, body)?
        }
        (Some(data), None) => {
            let mut column = Column::new(dtype);
            let (nesting, mut shape) = (column.push(&name, data, allowance)?, dims.into_shape().map_err(in_input)?);
            if let Some(axis) = open_axis {
                shape[axis] = open_size(dtype, &shape, nesting.iter().product()).map_err(in_input)?;
            }
            check_nesting(dtype, &shape, &nesting).map_err(in_input)?;
            column.into_array(shape)?
        }
        _ => return Err(in_input(invalid!("it needs either \"data\" or a binary_data_size in bytes")).into()),
    };
    Ok(Input::Sent(name, array, parameters))
}

/// The size that makes `count` elements, of the dimension that is 1 in `rest` for now.
fn open_size(dtype: DType, rest: &Shape, count: usize) -> tensor::Result<usize> {
    match element_count(dtype, rest)? {
        0 => Err(invalid!("a dimension of -1 could be any size, beside one of 0")),
        each if count.is_multiple_of(each) => Ok(count / each),
        each => {
            Err(invalid!("with a dimension of -1, the shape needs a multiple of {each} values of data, got {count}"))
        }
    }
}

/// Lists may be flat, or nested as the shape is. Nested any other way, they are more likely
/// transposed than meant.
fn check_nesting(dtype: DType, shape: &Shape, nesting: &Shape) -> tensor::Result<()> {
    let (wanted, found) = (element_count(dtype, shape)?, nesting.iter().product::<usize>());
    let without_ones = |shape: &Shape| shape.iter().copied().filter(|&dim| dim != 1).collect::<Shape>();
    if wanted != found {
        Err(invalid!("{} needs {wanted} values of data, got {found}", Described(dtype, shape)))
    } else if found > 0 && without_ones(nesting).len() > 1 && without_ones(nesting) != without_ones(shape) {
        Err(invalid!("the shape is {shape:?}, but the data is nested as {nesting:?}"))
    } else {
        Ok(())
    }
}

/// A body without JSON is the one input of its model, whose declared shape may leave one size open.
fn read_bare(body: &Bytes, signature: &Signature, allowance: &mut Allowance) -> Result<Request> {
    let undeclared =
        || Status::invalid_argument("a body without JSON needs a model with one input of a declared dtype and shape");
    let [spec] = signature.input_specs().collect::<Vec<_>>()[..] else { return Err(undeclared()) };
    let (dtype, declared) = spec.dtype.zip(spec.shape.as_ref()).ok_or_else(undeclared)?;
    let array = if dtype == DType::String {
        let shape = declared.iter().map(|_| 1).collect();
        allowance.spend(body.len())?;
        Array { dtype, shape, data: Data::Strings([&body[..]].into_iter().collect()) }
    } else if declared.iter().filter(|dim| dim.is_none()).count() > 1 {
        return Err(invalid!("a body without JSON cannot fill in more than one size of {spec}").into());
    } else {
        let open =
            body.len() / declared.iter().flatten().fold(dtype.size(), |size, &dim| size.saturating_mul(dim)).max(1);
        let mut dims = Dims::default();
        declared.iter().try_for_each(|dim| dims.push(dim.unwrap_or(open) as i64))?;
        allowance.own(&spec.name, read_raw(dtype, dims, "the body", body)?, body)?
    };
    let parameters = [("binary_data_output".to_owned(), Parameter::Bool(true))].into();
    Ok(Request {
        header: Header { parameters, ..Header::default() },
        inputs: vec![(spec.name.clone(), array)],
        shared: Vec::new(),
    })
}

fn write_reply(
    opening: &serde_json::Value,
    sent: &Arrays,
    shared: &[SharedOutput],
    is_binary: impl Fn(&str) -> bool,
) -> tensor::Result<Response> {
    let (mut out, mut binaries) = (opening.to_string().into_bytes(), Vec::new());
    out.pop();
    out.extend(b",\"outputs\":[");
    let (total, mut sent, mut shared) = (sent.len() + shared.len(), sent.iter(), shared.iter().peekable());
    for index in 0..total {
        out.extend((index > 0).then_some(b','));
        if let Some(SharedOutput { name, datatype, shape, .. }) = shared.next_if(|output| output.index == index) {
            out.extend(json!({ "name": name, "datatype": datatype, "shape": shape[..] }).to_string().bytes());
            continue;
        }
        let Some((name, array)) = sent.next() else { break };
        out.extend(b"{\"name\":");
        write_text(&mut out, name);
        out.extend(format!(",\"datatype\":\"{}\",\"shape\":{:?},", type_of(array.dtype)?.code, array.shape).bytes());
        if is_binary(name) {
            let raw = raw_bytes(array);
            out.extend(format!("\"parameters\":{{\"binary_data_size\":{}}}", raw.len()).bytes());
            binaries.push(raw);
        } else {
            out.extend(b"\"data\":");
            let written = ElementWriter::new(array, StringForm::Text)?.write(&mut out, &[array.count()]);
            written.map_err(|error| error.in_tensor(Direction::Response.role(), name))?;
        }
        out.push(b'}');
    }
    out.extend(b"]}");
    if binaries.is_empty() {
        return Ok(with_type(out, JSON));
    }
    let binary_type = HeaderValue::from_static("application/octet-stream");
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, binary_type), (JSON_LENGTH, out.len().into())]);
    Ok(with_headers(Body::new([out.into()].into_iter().chain(binaries)), headers))
}
