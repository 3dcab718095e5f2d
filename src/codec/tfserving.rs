//! TensorFlow's `TensorProto`, and TensorFlow Serving's Predict messages.

use prost::Message;

use super::format::{
    Decoded, Direction, Envelope, Format, Outgoing, plain_map_entry, refuse_name, unknown_dtype, unsupported,
};
use super::header::{Header, ServingOptions, Version};
use super::plan::{ElementEncoding, Plan};
use super::stored::{ListRule, Stored, StringLayout};
use super::text::string_of;
use super::typed_field::{TypeMapping, TypedField, TypedFieldScan, ValueType};
use super::unread::Schema;
use crate::schema::tfserving::fields::{
    int64_value, model_spec, predict_request, predict_response, tensor_proto as tensor, tensor_shape_proto as shape,
};
use crate::schema::tfserving::tensorflow::DataType;
use crate::schema::tfserving::tensorflow::serving::PredictStreamedOptions;
use crate::schema::tfserving::tensorflow::serving::predict_request::RequestOptions;
use crate::tensor::{DType, Dims, Error, ErrorKind, FewDims, Result, Tensor, invalid};
use crate::wire::{Field, Fields, Merged, WireType};

const FLOAT: TypedField = TypedField { number: tensor::FLOAT_VAL, name: "float_val", value_type: ValueType::Float };
const DOUBLE: TypedField = TypedField { number: tensor::DOUBLE_VAL, name: "double_val", value_type: ValueType::Double };
const INT: TypedField = TypedField { number: tensor::INT_VAL, name: "int_val", value_type: ValueType::INT32 };
const STRING: TypedField = TypedField { number: tensor::STRING_VAL, name: "string_val", value_type: ValueType::String };
const SCOMPLEX: TypedField =
    TypedField { number: tensor::SCOMPLEX_VAL, name: "scomplex_val", value_type: ValueType::Float };
const INT64: TypedField = TypedField { number: tensor::INT64_VAL, name: "int64_val", value_type: ValueType::WIDE };
const BOOL: TypedField = TypedField { number: tensor::BOOL_VAL, name: "bool_val", value_type: ValueType::BOOL };
const DCOMPLEX: TypedField =
    TypedField { number: tensor::DCOMPLEX_VAL, name: "dcomplex_val", value_type: ValueType::Double };
const HALF: TypedField = TypedField { number: tensor::HALF_VAL, name: "half_val", value_type: ValueType::INT32 };
const UINT32: TypedField = TypedField { number: tensor::UINT32_VAL, name: "uint32_val", value_type: ValueType::WIDE };
const UINT64: TypedField = TypedField { number: tensor::UINT64_VAL, name: "uint64_val", value_type: ValueType::WIDE };
const FLOAT8: TypedField = TypedField { number: tensor::FLOAT8_VAL, name: "float8_val", value_type: ValueType::Bytes };
/// These have no array form, but values in them must not pass for an empty tensor.
const RESOURCE: TypedField =
    TypedField { number: tensor::RESOURCE_HANDLE_VAL, name: "resource_handle_val", value_type: ValueType::String };
const VARIANT: TypedField =
    TypedField { number: tensor::VARIANT_VAL, name: "variant_val", value_type: ValueType::String };

const LISTS: &[&TypedField] = &[
    &FLOAT, &DOUBLE, &INT, &STRING, &SCOMPLEX, &INT64, &BOOL, &DCOMPLEX, &HALF, &UINT32, &UINT64, &FLOAT8, &RESOURCE,
    &VARIANT,
];

static TYPES: &[TypeMapping<DataType>] = &[
    TypeMapping::new(DType::Float32, DataType::DtFloat, &FLOAT),
    TypeMapping::new(DType::Float64, DataType::DtDouble, &DOUBLE),
    TypeMapping::new(DType::Int32, DataType::DtInt32, &INT),
    TypeMapping::new(DType::Int64, DataType::DtInt64, &INT64),
    TypeMapping::new(DType::String, DataType::DtString, &STRING),
    TypeMapping::new(DType::Bool, DataType::DtBool, &BOOL),
    TypeMapping::new(DType::UInt8, DataType::DtUint8, &INT),
    TypeMapping::new(DType::Int8, DataType::DtInt8, &INT),
    TypeMapping::new(DType::Int16, DataType::DtInt16, &INT),
    TypeMapping::new(DType::UInt16, DataType::DtUint16, &INT),
    TypeMapping::new(DType::UInt32, DataType::DtUint32, &UINT32),
    TypeMapping::new(DType::UInt64, DataType::DtUint64, &UINT64),
    TypeMapping::new(DType::Float16, DataType::DtHalf, &HALF),
    TypeMapping::new(DType::BFloat16, DataType::DtBfloat16, &HALF),
    TypeMapping::new(DType::Complex64, DataType::DtComplex64, &SCOMPLEX),
    TypeMapping::new(DType::Complex128, DataType::DtComplex128, &DCOMPLEX),
    TypeMapping::new(DType::QInt8, DataType::DtQint8, &INT),
    TypeMapping::new(DType::QUInt8, DataType::DtQuint8, &INT),
    TypeMapping::new(DType::QInt16, DataType::DtQint16, &INT),
    TypeMapping::new(DType::QUInt16, DataType::DtQuint16, &INT),
    TypeMapping::new(DType::QInt32, DataType::DtQint32, &INT),
    TypeMapping::new(DType::Float8E5M2, DataType::DtFloat8E5m2, &FLOAT8),
    TypeMapping::new(DType::Float8E4M3Fn, DataType::DtFloat8E4m3fn, &FLOAT8),
    TypeMapping::new(DType::Float8E4M3Fnuz, DataType::DtFloat8E4m3fnuz, &FLOAT8),
    TypeMapping::new(DType::Float8E4M3B11Fnuz, DataType::DtFloat8E4m3b11fnuz, &FLOAT8),
    TypeMapping::new(DType::Float8E5M2Fnuz, DataType::DtFloat8E5m2fnuz, &FLOAT8),
    TypeMapping::new(DType::Float4E2M1Fn, DataType::DtFloat4E2m1fn, &FLOAT8),
    TypeMapping::new(DType::Int4, DataType::DtInt4, &INT),
    TypeMapping::new(DType::UInt4, DataType::DtUint4, &INT),
    TypeMapping::new(DType::Int2, DataType::DtInt2, &INT),
    TypeMapping::new(DType::UInt2, DataType::DtUint2, &INT),
];

static SCHEMA: Schema = Schema::new(crate::schema::tfserving::DESCRIPTORS);
const TENSOR: &str = "tensorflow.TensorProto";
const STREAMED_OPTIONS: &str = "tensorflow.serving.PredictStreamedOptions";
const REQUEST_OPTIONS: &str = "tensorflow.serving.PredictRequest.RequestOptions";

const REQUEST: Envelope = Envelope {
    full_name: "tensorflow.serving.PredictRequest",
    carries: &[
        "model",
        "version",
        "label",
        "signature",
        "outputs",
        "client_id",
        "request_options",
        "predict_streamed_options",
    ],
    typed_by_default: false,
};

/// Stock clients read `float_val` and its kin from a reply.
const RESPONSE: Envelope = Envelope {
    full_name: "tensorflow.serving.PredictResponse",
    carries: &["model", "version", "label", "signature"],
    typed_by_default: true,
};

pub struct TfServing;

pub fn type_of(dtype: DType) -> Result<&'static TypeMapping<DataType>> {
    TYPES.iter().find(|entry| entry.dtype == dtype).ok_or_else(|| unsupported(&TfServing, dtype))
}

fn type_with_code(code: i32) -> Result<&'static TypeMapping<DataType>> {
    TYPES.iter().find(|entry| entry.code as i32 == code).ok_or_else(|| match DataType::try_from(code) {
        Ok(DataType::DtInvalid) => invalid!("the dtype is not set (dtype 0, DT_INVALID)"),
        Ok(known) => {
            let name = known.as_str_name();
            let message = format_args!("dtype {code}, {name} ({}), has no array form", name[3..].to_lowercase());
            Error::new(ErrorKind::UnsupportedType, message)
        }
        Err(_) => unknown_dtype(code),
    })
}

impl Format for TfServing {
    fn name(&self) -> &'static str {
        "tfserving"
    }

    fn tensor_name(&self) -> Option<&'static str> {
        Some(TENSOR)
    }

    fn envelope(&self, direction: Direction) -> Option<&'static Envelope> {
        Some(direction.pick(&REQUEST, &RESPONSE))
    }

    #[inline(always)]
    fn read_tensor<'a>(&self, message: Merged<'a>) -> Result<Stored<'a>> {
        let (mut code, mut dims, mut content, mut scan) = (0, Dims::default(), &[][..], TypedFieldScan::default());
        message.for_each_with_rest(|field, rest| -> Result<()> {
            match field.number {
                tensor::DTYPE => code = field.varint()? as i32,
                tensor::TENSOR_SHAPE => read_shape(field.message()?, &mut dims)?,
                tensor::TENSOR_CONTENT => content = field.bytes()?,
                _ => scan.note(LISTS, message, &field, rest)?,
            }
            Ok(())
        })?;
        let &TypeMapping { dtype, list, .. } = type_with_code(code)?;
        if !content.is_empty() && scan.list_in_use().is_some() {
            SCHEMA.check(TENSOR, message)?;
        }
        match (content, dtype) {
            ([], _) => Stored::listed(dtype, dims, list, scan.into_occurrences(dtype, list)?, ListRule::Fill),
            (_, DType::String) => Stored::strings(dims, "tensor_content", content, StringLayout::LengthsFirst),
            _ => Stored::dense(dtype, dims, "tensor_content", content),
        }
    }

    #[inline(always)]
    fn write_tensor<'a>(&self, plan: &mut Plan<'a>, name: &str, array: &'a Tensor, typed: bool) -> Result<()> {
        refuse_name(self, name)?;
        let entry = type_of(array.dtype)?;
        plan.varint(tensor::DTYPE, entry.code as u64);
        plan.message(tensor::TENSOR_SHAPE, |plan| {
            for &dim in &array.shape {
                plan.message(shape::DIM, |plan| plan.nonzero(shape::dim::SIZE, dim as u64));
            }
        });
        if typed || array.dtype == DType::String {
            plan.list(entry.list, array)
        } else {
            plan.any_elements(tensor::TENSOR_CONTENT, array, ElementEncoding::Dense)
        }
    }

    fn read<'a>(&self, direction: Direction, message: Fields<'a>, decoded: &mut Decoded<'a>) -> Result<()> {
        let mut fields = message;
        if direction == Direction::Request
            && let Some(spec) = fields.take_message(predict_request::MODEL_SPEC)
        {
            read_model_spec(spec, &mut decoded.header)?;
        }
        let tensors = direction.pick(predict_request::INPUTS, predict_response::OUTPUTS);
        decoded.take_plain(&mut fields, tensors, read_plain)?;
        while let Some(field) = fields.read()? {
            match (direction, field.number) {
                (Direction::Request, predict_request::MODEL_SPEC)
                | (Direction::Response, predict_response::MODEL_SPEC) => {
                    read_model_spec(field.message()?, &mut decoded.header)?;
                }
                (Direction::Request, predict_request::INPUTS) | (Direction::Response, predict_response::OUTPUTS) => {
                    decoded.push_map_entry(self, direction, field.message()?)?;
                }
                (Direction::Request, predict_request::OUTPUT_FILTER) => {
                    decoded.header.push_output(string_of(&field)?)?
                }
                (Direction::Request, predict_request::PREDICT_STREAMED_OPTIONS..=predict_request::REQUEST_OPTIONS) => {
                    read_option(field, decoded.header.serving.get_or_insert_default())?;
                }
                _ => {}
            }
        }
        decoded.keep_last_of_each_name(&SCHEMA, direction.pick(&REQUEST, &RESPONSE), message)
    }

    fn write<'a>(&self, plan: &mut Plan<'a>, message: Outgoing<'_, 'a>) -> Result<()> {
        let write_value = |plan: &mut Plan<'a>, array: &'a Tensor| self.write_tensor(plan, "", array, message.typed);
        if message.direction == Direction::Response {
            message.write_map(plan, predict_response::OUTPUTS, write_value)?;
            return write_model_spec(plan, predict_response::MODEL_SPEC, message.header);
        }
        write_model_spec(plan, predict_request::MODEL_SPEC, message.header)?;
        message.write_map(plan, predict_request::INPUTS, write_value)?;
        message.header.outputs.iter().for_each(|name| plan.text(predict_request::OUTPUT_FILTER, name));
        message.header.serving.as_deref().map_or(Ok(()), |options| write_options(plan, options))
    }
}

#[inline(always)]
fn read_plain(entry: Fields) -> Option<(String, Stored)> {
    let (name, mut message) = plain_map_entry(entry)?;
    let code = message.take_varint(tensor::DTYPE)?;
    let (mut dims, mut dim) = (message.take_message(tensor::TENSOR_SHAPE)?, Fields::default());
    let content = message.take_bytes(tensor::TENSOR_CONTENT).filter(|_| message.is_empty())?;
    let sizes = FewDims::read(|| {
        dim = dim.is_empty().then(|| dims.take_message(shape::DIM))??;
        Some(dim.take_varint(shape::dim::SIZE).unwrap_or(0))
    });
    let dtype = TYPES.iter().find(|entry| entry.code as u64 == code)?.dtype;
    Some((name, Stored::plain(dtype, sizes.filter(|_| dims.is_empty() && dim.is_empty())?, "tensor_content", content)?))
}

#[cold]
fn read_option(field: Field, options: &mut ServingOptions) -> Result<()> {
    let (message, full_name) = match field.number {
        predict_request::PREDICT_STREAMED_OPTIONS => (&mut options.predict_streamed_options, STREAMED_OPTIONS),
        predict_request::REQUEST_OPTIONS => (&mut options.request_options, REQUEST_OPTIONS),
        _ => {
            options.client_id = Some(field.bytes()?.to_vec());
            return Ok(());
        }
    };
    SCHEMA.check(full_name, field.message()?.into())?;
    // The occurrences of a message merge, just as their concatenation does.
    Ok(field.message()?.serialize(message.get_or_insert_default())?)
}

#[cold]
fn write_options(plan: &mut Plan, options: &ServingOptions) -> Result<()> {
    if let Some(bytes) = &options.predict_streamed_options {
        PredictStreamedOptions::decode(&**bytes).map_err(|error| invalid!("predict_streamed_options: {error}"))?;
        plan.bytes(predict_request::PREDICT_STREAMED_OPTIONS, bytes);
    }
    if let Some(bytes) = &options.client_id {
        plan.bytes(predict_request::CLIENT_ID, bytes);
    }
    if let Some(bytes) = &options.request_options {
        RequestOptions::decode(&**bytes).map_err(|error| invalid!("request_options: {error}"))?;
        plan.bytes(predict_request::REQUEST_OPTIONS, bytes);
    }
    Ok(())
}

#[inline]
fn read_shape(message: Fields, dims: &mut Dims) -> Result<()> {
    message.for_each(shape::DIM, |dim| {
        let (mut fields, mut size) = (dim.message()?, 0);
        while let Some(field) = fields.read()? {
            match (field.number, field.wire_type) {
                (shape::dim::SIZE, _) => size = field.varint()? as i64,
                (shape::dim::NAME, WireType::Len) => drop(string_of(&field)?),
                _ => {}
            }
        }
        dims.push(size)
    })
}

#[inline(always)]
fn read_model_spec(mut message: Fields, header: &mut Header) -> Result<()> {
    while let Some(field) = message.read()? {
        match field.number {
            model_spec::NAME => header.model = string_of(&field)?,
            model_spec::SIGNATURE_NAME => header.signature = string_of(&field)?,
            model_spec::VERSION_LABEL => (header.version, header.label) = (None, Some(string_of(&field)?)),
            model_spec::VERSION => {
                let number =
                    field.message()?.last_varint(int64_value::VALUE)?.map(|number| Version::Number(number as i64));
                header.version = number.or(header.version.take()).or(Some(Version::Number(0)));
                header.label = None;
            }
            _ => {}
        }
    }
    Ok(())
}

#[inline(always)]
fn write_model_spec(plan: &mut Plan, number: u32, header: &Header) -> Result<()> {
    let version = header.version.as_ref().map(Version::number).transpose()?;
    if version.is_some() && header.label.is_some() {
        return Err(invalid!("give a version or a label, not both"));
    }
    if header.model.is_empty() && header.signature.is_empty() && version.is_none() && header.label.is_none() {
        return Ok(());
    }
    plan.message(number, |plan| {
        plan.nonempty(model_spec::NAME, &header.model);
        if let Some(version) = version {
            plan.message(model_spec::VERSION, |plan| plan.nonzero(int64_value::VALUE, version as u64));
        }
        plan.nonempty(model_spec::SIGNATURE_NAME, &header.signature);
        if let Some(label) = &header.label {
            plan.text(model_spec::VERSION_LABEL, label);
        }
    });
    Ok(())
}
