//! KServe v2's `ModelInferRequest` and `ModelInferResponse`.

use std::collections::BTreeMap;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::format::{Decoded, Direction, Envelope, Format, Outgoing, unknown_dtype, unsupported};
use super::header::{Parameter, Parameters, Version};
use super::limits::check_entries;
use super::plan::{ElementEncoding, MAP_KEY, MAP_VALUE, Plan};
use super::stored::{ListRule, Stored, StringLayout};
use super::text::{last_string, string_of};
use super::typed_field::{TypeMapping, TypedField, TypedFieldScan, ValueType};
// A response numbers its first five fields and its tensors just as a request does.
use crate::schema::kserve::fields::model_infer_request::{
    self as request, infer_input_tensor as tensor, infer_requested_output_tensor as requested,
};
use crate::schema::kserve::fields::{
    infer_parameter, infer_tensor_contents as contents, model_infer_response as response,
};
use crate::tensor::{DType, Dims, Error, ErrorKind, FewDims, Result, Tensor, invalid};
use crate::wire::{Fields, Merged, WireType};

const BOOL: TypedField =
    TypedField { number: contents::BOOL_CONTENTS, name: "bool_contents", value_type: ValueType::BOOL };
const INT: TypedField =
    TypedField { number: contents::INT_CONTENTS, name: "int_contents", value_type: ValueType::INT32 };
const INT64: TypedField =
    TypedField { number: contents::INT64_CONTENTS, name: "int64_contents", value_type: ValueType::WIDE };
const UINT: TypedField =
    TypedField { number: contents::UINT_CONTENTS, name: "uint_contents", value_type: ValueType::WIDE };
const UINT64: TypedField =
    TypedField { number: contents::UINT64_CONTENTS, name: "uint64_contents", value_type: ValueType::WIDE };
const FP32: TypedField =
    TypedField { number: contents::FP32_CONTENTS, name: "fp32_contents", value_type: ValueType::Float };
const FP64: TypedField =
    TypedField { number: contents::FP64_CONTENTS, name: "fp64_contents", value_type: ValueType::Double };
const BYTES: TypedField =
    TypedField { number: contents::BYTES_CONTENTS, name: "bytes_contents", value_type: ValueType::String };
/// A placeholder: 16-bit floats have no typed field.
const RAW_ONLY: TypedField = TypedField { number: 0, name: "the raw contents", value_type: ValueType::Bytes };

const LISTS: &[&TypedField] = &[&BOOL, &INT, &INT64, &UINT, &UINT64, &FP32, &FP64, &BYTES];

static TYPES: &[TypeMapping<&str>] = &[
    TypeMapping::new(DType::Float32, "FP32", &FP32),
    TypeMapping::new(DType::Float64, "FP64", &FP64),
    TypeMapping::new(DType::Int32, "INT32", &INT),
    TypeMapping::new(DType::Int64, "INT64", &INT64),
    TypeMapping::new(DType::String, "BYTES", &BYTES),
    TypeMapping::new(DType::Bool, "BOOL", &BOOL),
    TypeMapping::new(DType::Int8, "INT8", &INT),
    TypeMapping::new(DType::Int16, "INT16", &INT),
    TypeMapping::new(DType::UInt8, "UINT8", &UINT),
    TypeMapping::new(DType::UInt16, "UINT16", &UINT),
    TypeMapping::new(DType::UInt32, "UINT32", &UINT),
    TypeMapping::new(DType::UInt64, "UINT64", &UINT64),
    TypeMapping::new(DType::Float16, "FP16", &RAW_ONLY),
    TypeMapping::new(DType::BFloat16, "BF16", &RAW_ONLY),
];

const REQUEST: Envelope = Envelope {
    full_name: "inference.ModelInferRequest",
    carries: &["model", "version", "outputs", "id", "parameters", "input_parameters", "output_parameters"],
    typed_by_default: false,
};

const RESPONSE: Envelope = Envelope {
    full_name: "inference.ModelInferResponse",
    carries: &["model", "version", "id", "parameters", "output_parameters"],
    typed_by_default: false,
};

pub struct KServe;

pub fn type_of(dtype: DType) -> Result<&'static TypeMapping<&'static str>> {
    TYPES.iter().find(|entry| entry.dtype == dtype).ok_or_else(|| unsupported(&KServe, dtype))
}

pub fn type_with_code(code: &str) -> Result<&'static TypeMapping<&'static str>> {
    TYPES.iter().find(|entry| entry.code == code).ok_or_else(|| unknown_dtype(code))
}

/// Reads one entry of the raw contents.
pub fn read_raw<'a>(dtype: DType, dims: Dims, field: &'static str, raw: &'a [u8]) -> Result<Stored<'a>> {
    match dtype {
        DType::String => Stored::strings(dims, field, raw, StringLayout::LengthPrefixed),
        _ => Stored::dense(dtype, dims, field, raw),
    }
}

fn raw_field(direction: Direction) -> (u32, &'static str) {
    match direction {
        Direction::Request => (request::RAW_INPUT_CONTENTS, "raw_input_contents"),
        Direction::Response => (response::RAW_OUTPUT_CONTENTS, "raw_output_contents"),
    }
}

impl Format for KServe {
    fn name(&self) -> &'static str {
        "kserve"
    }

    fn envelope(&self, direction: Direction) -> Option<&'static Envelope> {
        Some(direction.pick(&REQUEST, &RESPONSE))
    }

    fn read<'a>(&self, direction: Direction, message: Fields<'a>, decoded: &mut Decoded<'a>) -> Result<()> {
        read_except(direction, message, decoded, |_| Ok(false))
    }

    fn write<'a>(&self, plan: &mut Plan<'a>, message: Outgoing<'_, 'a>) -> Result<()> {
        let Outgoing { header, direction, typed, tensors } = message;
        let by_name = direction.pick(&header.input_parameters, &header.output_parameters);
        refuse_strays(by_name, direction.role(), tensors.iter().map(|(name, _)| *name))?;

        plan.nonempty(request::MODEL_NAME, &header.model);
        if let Some(version) = &header.version {
            plan.nonempty(request::MODEL_VERSION, &version.to_string());
        }
        plan.nonempty(request::ID, &header.id);
        write_parameters(plan, request::PARAMETERS, Some(&header.parameters));
        message.for_each(|name, array| {
            plan.message(request::INPUTS, |plan| write_entry(plan, name, array, by_name.get(name), typed))
        })?;
        if direction == Direction::Request {
            refuse_strays(&header.output_parameters, "output", header.outputs.iter().map(String::as_str))?;
            for name in &header.outputs {
                plan.message(request::OUTPUTS, |plan| {
                    plan.nonempty(requested::NAME, name);
                    write_parameters(plan, requested::PARAMETERS, header.output_parameters.get(name));
                });
            }
        }
        if typed {
            return Ok(());
        }
        message.for_each(|_, array| {
            let encoding =
                if array.dtype == DType::String { ElementEncoding::LengthPrefixed } else { ElementEncoding::Dense };
            plan.elements(raw_field(direction).0, array, encoding)
        })
    }
}

/// Reads a message without the tensors for whose entries `takes` returns true. Those lie in shared
/// memory, and so have no entry in the raw contents.
pub fn read_except<'a>(
    direction: Direction,
    mut message: Fields<'a>,
    decoded: &mut Decoded<'a>,
    mut takes: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<()> {
    let (raw_number, raw_name) = raw_field(direction);
    let (mut entries, mut raws) = (SmallVec::<[Fields; 2]>::new(), SmallVec::<[&[u8]; 4]>::new());
    let (header, mut reader) = (&mut decoded.header, ParameterReader::default());
    while let Some(field) = message.read()? {
        match field.number {
            request::MODEL_NAME => header.model = string_of(&field)?,
            request::MODEL_VERSION => {
                header.version = Some(string_of(&field)?).filter(|text| !text.is_empty()).map(Version::Text);
            }
            request::ID => header.id = string_of(&field)?,
            request::PARAMETERS => reader.read(field.message()?, &mut header.parameters)?,
            request::INPUTS if takes(field.bytes()?)? => {}
            request::INPUTS => entries.push(field.message()?),
            number if number == raw_number => raws.push(field.bytes()?),
            request::OUTPUTS => {
                let name = last_string(field.message()?, requested::NAME)?;
                header.push_output(name.clone())?;
                reader.read_all(field.message()?, requested::PARAMETERS, &name, &mut header.output_parameters)?;
            }
            _ => {}
        }
        check_entries("tensors", entries.len().max(raws.len()))?;
    }
    if !raws.is_empty() && raws.len() != entries.len() {
        let (wanted, found, role) = (entries.len(), raws.len(), direction.role());
        return Err(invalid!("{raw_name} needs one entry for each of the {wanted} {role}s, got {found}"));
    }
    for (index, &entry) in entries.iter().enumerate() {
        if let Some(named) = raws.get(index).and_then(|raw| read_plain(entry, raw_name, raw)) {
            decoded.push_named(named)?;
            continue;
        }
        let (mut name, mut has_parameters) = (String::new(), false);
        let stored = read_entry(entry, raws.get(index).copied(), raw_name, &mut name, &mut has_parameters);
        // The error needs the name, which may come after the fault.
        let name = if stored.is_ok() { name } else { last_string(entry, tensor::NAME)? };
        if has_parameters {
            let header = &mut decoded.header;
            let by_name = direction.pick(&mut header.input_parameters, &mut header.output_parameters);
            reader.read_all(entry, tensor::PARAMETERS, &name, by_name)?;
        }
        decoded.push(direction, name, stored)?;
    }
    decoded.refuse_repeated_names(direction)
}

#[inline(always)]
fn read_plain<'a>(mut entry: Fields, raw_name: &'static str, raw: &'a [u8]) -> Option<(String, Stored<'a>)> {
    let (name, code) = (entry.take_bytes(tensor::NAME)?, entry.take_bytes(tensor::DATATYPE)?);
    let dims = FewDims::packed(entry.take_bytes(tensor::SHAPE).filter(|_| entry.is_empty())?)?;
    let dtype = TYPES.iter().find(|entry| entry.code.as_bytes() == code)?.dtype;
    Some((String::from_utf8(name.to_vec()).ok()?, Stored::plain(dtype, dims, raw_name, raw)?))
}

#[inline(never)]
fn read_entry<'a>(
    entry: Fields<'a>,
    raw: Option<&'a [u8]>,
    raw_name: &'static str,
    name: &mut String,
    has_parameters: &mut bool,
) -> Result<Stored<'a>> {
    let (mut code, mut dims, mut scan) = (String::new(), Dims::default(), TypedFieldScan::default());
    let (mut fields, contents) = (entry, Merged::from(entry).child(tensor::CONTENTS));
    while let Some(field) = fields.read()? {
        match field.number {
            tensor::NAME => *name = string_of(&field)?,
            tensor::PARAMETERS => *has_parameters = true,
            tensor::DATATYPE => code = string_of(&field)?,
            tensor::SHAPE => dims.push_run(field.run(WireType::Varint)?)?,
            tensor::CONTENTS => Merged::from(field.message()?)
                .for_each_with_rest(|field, rest| scan.note(LISTS, contents, &field, rest))?,
            _ => {}
        }
    }
    let &TypeMapping { dtype, list, .. } = type_with_code(&code)?;
    match (raw, scan.list_in_use()) {
        (Some(raw), None) => read_raw(dtype, dims, raw_name, raw),
        (Some(_), Some(list)) => Err(invalid!("{list} cannot be used together with {raw_name}")),
        (None, _) => Stored::listed(dtype, dims, list, scan.into_occurrences(dtype, list)?, ListRule::Exact),
    }
}

fn write_entry<'a>(
    plan: &mut Plan<'a>,
    name: &str,
    array: &'a Tensor,
    parameters: Option<&Parameters>,
    typed: bool,
) -> Result<()> {
    let entry = type_of(array.dtype)?;
    plan.nonempty(tensor::NAME, name);
    plan.text(tensor::DATATYPE, entry.code);
    plan.packed_dims(tensor::SHAPE, &array.shape);
    write_parameters(plan, tensor::PARAMETERS, parameters);
    if !typed {
        return Ok(());
    }
    if *entry.list == RAW_ONLY {
        let message = format_args!("kserve has no typed field for {} ({}); use typed=False", array.dtype, entry.code);
        return Err(Error::new(ErrorKind::UnsupportedType, message));
    }
    plan.message(tensor::CONTENTS, |plan| plan.list(entry.list, array))
}

/// Counts parameters across the whole message.
#[derive(Default)]
struct ParameterReader {
    count: usize,
}

impl ParameterReader {
    fn read(&mut self, entry: Fields, parameters: &mut Parameters) -> Result<()> {
        self.count += 1;
        check_entries("parameters", self.count)?;
        let mut value = Parameter::Unset;
        Merged::from(entry).child(MAP_VALUE).for_each(|field| -> Result<()> {
            value = match field.number {
                infer_parameter::BOOL_PARAM => Parameter::Bool(field.varint()? != 0),
                infer_parameter::INT64_PARAM => Parameter::Int(field.varint()? as i64),
                infer_parameter::UINT64_PARAM => Parameter::UInt(field.varint()?),
                infer_parameter::DOUBLE_PARAM => Parameter::Float(field.double()?),
                infer_parameter::STRING_PARAM => Parameter::Text(string_of(&field)?),
                _ => return Ok(()),
            };
            Ok(())
        })?;
        parameters.insert(last_string(entry, MAP_KEY)?, value);
        Ok(())
    }

    /// Reads the parameters of the tensor `name`.
    fn read_all(
        &mut self,
        mut tensor: Fields,
        number: u32,
        name: &str,
        by_name: &mut BTreeMap<String, Parameters>,
    ) -> Result<()> {
        let mut parameters = Parameters::new();
        while let Some(field) = tensor.read()? {
            if field.number == number {
                self.read(field.message()?, &mut parameters)?;
            }
        }
        if !parameters.is_empty() {
            by_name.insert(name.to_owned(), parameters);
        }
        Ok(())
    }
}

fn write_parameters(plan: &mut Plan, number: u32, parameters: Option<&Parameters>) {
    for (key, value) in parameters.into_iter().flatten() {
        plan.map_entry(number, key, |plan| match value {
            Parameter::Unset => {}
            Parameter::Bool(value) => plan.varint(infer_parameter::BOOL_PARAM, (*value).into()),
            // Triton's `priority` is the one well-known parameter that is unsigned.
            Parameter::Int(value @ 0..) if key == "priority" => {
                plan.varint(infer_parameter::UINT64_PARAM, *value as u64)
            }
            Parameter::Int(value) => plan.varint(infer_parameter::INT64_PARAM, *value as u64),
            Parameter::UInt(value) => plan.varint(infer_parameter::UINT64_PARAM, *value),
            Parameter::Float(value) => plan.double(infer_parameter::DOUBLE_PARAM, *value),
            Parameter::Text(value) => plan.text(infer_parameter::STRING_PARAM, value),
        });
    }
}

/// Parameters for a tensor that the message does not list would be lost.
fn refuse_strays<'n>(
    by_name: &BTreeMap<String, Parameters>,
    role: &str,
    listed: impl Iterator<Item = &'n str>,
) -> Result<()> {
    if by_name.is_empty() {
        return Ok(());
    }
    let listed: HashSet<&str> = listed.collect();
    match by_name.keys().find(|name| !listed.contains(name.as_str())) {
        Some(name) => Err(invalid!("{role}_parameters names {name:?}, which is not among the {role}s")),
        None => Ok(()),
    }
}
