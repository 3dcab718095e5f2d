//! ONNX's `TensorProto`, and ONNX Runtime Server's Predict messages.

use super::external::{External, FileRegion, Located};
use super::format::{Decoded, Direction, Envelope, Format, Outgoing, plain_map_entry, unknown_dtype, unsupported};
use super::plan::{ElementEncoding, Plan};
use super::stored::{ListRule, Stored};
use super::text::{last_string, string_of};
use super::typed_field::{TypeMapping, TypedField, TypedFieldScan, ValueType};
use super::unread::Schema;
use crate::schema::onnx::fields::{
    predict_request, predict_response, string_string_entry_proto as entry, tensor_proto as tensor,
};
use crate::schema::onnx::onnx::tensor_proto::{DataLocation, DataType};
use crate::tensor::{DType, Dims, Error, ErrorKind, FewDims, Result, Tensor, invalid};
use crate::wire::{Fields, Merged, WireType};

const FLOAT: TypedField = TypedField { number: tensor::FLOAT_DATA, name: "float_data", value_type: ValueType::Float };
const INT32: TypedField = TypedField { number: tensor::INT32_DATA, name: "int32_data", value_type: ValueType::INT32 };
const STRING: TypedField =
    TypedField { number: tensor::STRING_DATA, name: "string_data", value_type: ValueType::String };
const INT64: TypedField = TypedField { number: tensor::INT64_DATA, name: "int64_data", value_type: ValueType::WIDE };
const DOUBLE: TypedField =
    TypedField { number: tensor::DOUBLE_DATA, name: "double_data", value_type: ValueType::Double };
const UINT64: TypedField = TypedField { number: tensor::UINT64_DATA, name: "uint64_data", value_type: ValueType::WIDE };

const LISTS: &[&TypedField] = &[&FLOAT, &INT32, &STRING, &INT64, &DOUBLE, &UINT64];

static TYPES: &[TypeMapping<DataType>] = &[
    TypeMapping::new(DType::Float32, DataType::Float, &FLOAT),
    TypeMapping::new(DType::Float64, DataType::Double, &DOUBLE),
    TypeMapping::new(DType::Int32, DataType::Int32, &INT32),
    TypeMapping::new(DType::Int64, DataType::Int64, &INT64),
    TypeMapping::new(DType::String, DataType::String, &STRING),
    TypeMapping::new(DType::Bool, DataType::Bool, &INT32),
    TypeMapping::new(DType::UInt8, DataType::Uint8, &INT32),
    TypeMapping::new(DType::Int8, DataType::Int8, &INT32),
    TypeMapping::new(DType::UInt16, DataType::Uint16, &INT32),
    TypeMapping::new(DType::Int16, DataType::Int16, &INT32),
    TypeMapping::new(DType::UInt32, DataType::Uint32, &UINT64),
    TypeMapping::new(DType::UInt64, DataType::Uint64, &UINT64),
    TypeMapping::new(DType::Float16, DataType::Float16, &INT32),
    TypeMapping::new(DType::BFloat16, DataType::Bfloat16, &INT32),
    TypeMapping::new(DType::Complex64, DataType::Complex64, &FLOAT),
    TypeMapping::new(DType::Complex128, DataType::Complex128, &DOUBLE),
    TypeMapping::new(DType::Float8E4M3Fn, DataType::Float8e4m3fn, &INT32),
    TypeMapping::new(DType::Float8E4M3Fnuz, DataType::Float8e4m3fnuz, &INT32),
    TypeMapping::new(DType::Float8E5M2, DataType::Float8e5m2, &INT32),
    TypeMapping::new(DType::Float8E5M2Fnuz, DataType::Float8e5m2fnuz, &INT32),
    TypeMapping::new(DType::Float8E8M0Fnu, DataType::Float8e8m0, &INT32),
    TypeMapping::new(DType::Float6E2M3Fn, DataType::Float6e2m3, &INT32),
    TypeMapping::new(DType::Float6E3M2Fn, DataType::Float6e3m2, &INT32),
    TypeMapping::new(DType::Float4E2M1Fn, DataType::Float4e2m1, &INT32),
    TypeMapping::new(DType::UInt4, DataType::Uint4, &INT32),
    TypeMapping::new(DType::Int4, DataType::Int4, &INT32),
    TypeMapping::new(DType::UInt2, DataType::Uint2, &INT32),
    TypeMapping::new(DType::Int2, DataType::Int2, &INT32),
];

static SCHEMA: Schema = Schema::new(crate::schema::onnx::DESCRIPTORS);
const TENSOR: &str = "onnx.TensorProto";

const REQUEST: Envelope =
    Envelope { full_name: "onnxruntime.server.PredictRequest", carries: &["outputs"], typed_by_default: false };
const RESPONSE: Envelope =
    Envelope { full_name: "onnxruntime.server.PredictResponse", carries: &[], typed_by_default: false };

pub struct Onnx;

pub fn type_of(dtype: DType) -> Result<&'static TypeMapping<DataType>> {
    TYPES.iter().find(|entry| entry.dtype == dtype).ok_or_else(|| unsupported(&Onnx, dtype))
}

fn type_with_code(code: i32) -> Result<&'static TypeMapping<DataType>> {
    TYPES.iter().find(|entry| entry.code as i32 == code).ok_or_else(|| match code {
        0 => Error::new(ErrorKind::UnsupportedType, "the data_type is not set (dtype 0, UNDEFINED)"),
        _ => unknown_dtype(code),
    })
}

/// `int32_data` packs 4- and 2-bit types, but gives each 6-bit element an entry.
fn is_packed_in_list(dtype: DType) -> bool {
    dtype.bits() <= 4
}

impl Format for Onnx {
    fn name(&self) -> &'static str {
        "onnx"
    }

    fn tensor_name(&self) -> Option<&'static str> {
        Some(TENSOR)
    }

    fn envelope(&self, direction: Direction) -> Option<&'static Envelope> {
        Some(direction.pick(&REQUEST, &RESPONSE))
    }

    fn read_tensor<'a>(&self, message: Merged<'a>) -> Result<Stored<'a>> {
        read_or_locate(message, |stored| stored, Located::inline)
    }

    fn locate_tensor<'a>(&self, message: Merged<'a>) -> Result<Located<'a>> {
        read_or_locate(message, Located::Inline, Ok)
    }

    fn read_name(&self, message: Fields) -> Result<String> {
        Ok(last_string(message, tensor::NAME)?)
    }

    #[inline(always)]
    fn write_tensor<'a>(&self, plan: &mut Plan<'a>, name: &str, array: &'a Tensor, typed: bool) -> Result<()> {
        let entry = type_of(array.dtype)?;
        array.shape.iter().for_each(|&dim| plan.varint(tensor::DIMS, dim as u64));
        plan.varint(tensor::DATA_TYPE, entry.code as u64);
        plan.nonempty(tensor::NAME, name);
        if !typed && array.dtype != DType::String {
            plan.elements(tensor::RAW_DATA, array, ElementEncoding::Packed)
        } else if is_packed_in_list(array.dtype) {
            plan.any_elements(entry.list.number, array, ElementEncoding::PackedVarints)
        } else {
            plan.list(entry.list, array)
        }
    }

    fn read<'a>(&self, direction: Direction, message: Fields<'a>, decoded: &mut Decoded<'a>) -> Result<()> {
        let mut fields = message;
        let tensors = direction.pick(predict_request::INPUTS, predict_response::OUTPUTS);
        decoded.take_plain(&mut fields, tensors, read_plain)?;
        while let Some(field) = fields.read()? {
            match (direction, field.number) {
                (Direction::Request, predict_request::INPUTS) | (Direction::Response, predict_response::OUTPUTS) => {
                    decoded.push_map_entry(self, direction, field.message()?)?;
                }
                (Direction::Request, predict_request::OUTPUT_FILTER) => {
                    decoded.header.push_output(string_of(&field)?)?
                }
                _ => {}
            }
        }
        decoded.keep_last_of_each_name(&SCHEMA, direction.pick(&REQUEST, &RESPONSE), message)
    }

    fn write<'a>(&self, plan: &mut Plan<'a>, message: Outgoing<'_, 'a>) -> Result<()> {
        if message.direction == Direction::Request {
            message.write_map(plan, predict_request::INPUTS, |plan, array| {
                self.write_tensor(plan, "", array, message.typed)
            })?;
            message.header.outputs.iter().for_each(|name| plan.text(predict_request::OUTPUT_FILTER, name));
            return Ok(());
        }
        message.write_map(plan, predict_response::OUTPUTS, |plan, array| {
            self.write_tensor(plan, "", array, message.typed)?;
            // ONNX Runtime Server states the location of raw outputs, and it shows in their JSON.
            if !message.typed && array.dtype != DType::String {
                plan.varint(tensor::DATA_LOCATION, DataLocation::Default as u64);
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn read_plain(entry: Fields) -> Option<(String, Stored)> {
    let (name, mut message) = plain_map_entry(entry)?;
    let dims = match message.take_bytes(tensor::DIMS) {
        Some(run) => FewDims::packed(run)?,
        None => FewDims::read(|| message.take_varint(tensor::DIMS))?,
    };
    let code = message.take_varint(tensor::DATA_TYPE)?;
    message.take_bytes(tensor::NAME);
    let raw = message.take_bytes(tensor::RAW_DATA).filter(|_| message.is_empty())?;
    Some((name, Stored::plain(TYPES.iter().find(|entry| entry.code as u64 == code)?.dtype, dims, "raw_data", raw)?))
}

fn read_or_locate<'a, T>(
    message: Merged<'a>,
    inline: impl FnOnce(Stored<'a>) -> T,
    external: impl FnOnce(Located<'a>) -> Result<T>,
) -> Result<T> {
    let (mut code, mut dims, mut raw, mut scan) = (0, Dims::default(), None, TypedFieldScan::default());
    let (mut is_external, mut has_entries) = (false, false);
    message.for_each_with_rest(|field, rest| -> Result<()> {
        match field.number {
            tensor::DATA_TYPE => code = field.varint()? as i32,
            tensor::DIMS => dims.push_run(field.run(WireType::Varint)?)?,
            tensor::RAW_DATA => raw = Some(field.bytes()?),
            tensor::DATA_LOCATION => match field.varint()? {
                code @ 2.. => return Err(invalid!("unknown data_location {code}")),
                code => is_external = code == DataLocation::External as u64,
            },
            tensor::EXTERNAL_DATA | tensor::METADATA_PROPS => has_entries = true,
            tensor::NAME => {}
            tensor::SEGMENT => return Err(invalid!("the tensor is one segment of a larger one")),
            _ => scan.note(LISTS, message, &field, rest)?,
        }
        Ok(())
    })?;
    let &TypeMapping { dtype, list, .. } = type_with_code(code)?;
    if has_entries || raw.is_some() && scan.list_in_use().is_some() {
        SCHEMA.check(TENSOR, message)?;
    }
    if is_external {
        return read_external(message, dtype, dims).and_then(external);
    }
    let stored = match (raw, dtype) {
        (Some([_, ..]), DType::String) => Err(invalid!("string data is in raw_data, but belongs in string_data")),
        (None, _) | (_, DType::String) => {
            let rule = if is_packed_in_list(dtype) { ListRule::PackedBytes } else { ListRule::Exact };
            Stored::listed(dtype, dims, list, scan.into_occurrences(dtype, list)?, rule)
        }
        (Some(raw), _) => Stored::packed(dtype, dims, "raw_data", raw),
    };
    stored.map(inline)
}

#[cold]
fn read_external(message: Merged, dtype: DType, dims: Dims) -> Result<Located> {
    if dtype == DType::String {
        return Err(invalid!("string data is external, but belongs in string_data"));
    }
    let (mut file, mut offset, mut length) = (None, 0, None);
    message.for_each(|field| -> Result<()> {
        if field.number == tensor::EXTERNAL_DATA {
            let (key, value) =
                (last_string(field.message()?, entry::KEY)?, last_string(field.message()?, entry::VALUE)?);
            let bytes =
                || value.trim().parse().map_err(|_| invalid!("the external {} {value:?} is not a byte count", &*key));
            match &*key {
                "location" => file = Some(value.clone()),
                "offset" => offset = bytes()?,
                "length" => length = Some(bytes()?),
                _ => {}
            }
        }
        Ok(())
    })?;
    let file = file.ok_or_else(|| invalid!("the data is external, but external_data has no location"))?;
    Ok(Located::External(Box::new(External { dtype, dims, file, region: FileRegion::Range { offset, length } })))
}
