//! Core ML's `MILSpec.Value`. Each dtype has one encoding, the one that coremltools reads.

use super::external::{External, FileRegion, Located};
use super::format::{Format, refuse_name, unknown_dtype, unsupported};
use super::plan::{ElementEncoding, Plan};
use super::stored::{ListRule, Stored};
use super::text::string_of;
use super::typed_field::{TypeMapping, TypedField, TypedFieldScan, ValueType};
use super::unread::Schema;
use crate::schema::coreml::core_ml::specification::mil_spec::DataType;
use crate::schema::coreml::fields::tensor_value::{self as variant, repeated_floats::VALUES};
use crate::schema::coreml::fields::value::{self, blob_file_value, immediate_value};
use crate::schema::coreml::fields::{dimension, tensor_type, value_type};
use crate::tensor::{DType, Dims, Result, Tensor, invalid};
use crate::wire::{Fields, Merged};

const FLOATS: TypedField = TypedField { number: VALUES, name: "floats", value_type: ValueType::Float };
const INTS: TypedField = TypedField { number: VALUES, name: "ints", value_type: ValueType::INT32 };
const BOOLS: TypedField = TypedField { number: VALUES, name: "bools", value_type: ValueType::BOOL };
const STRINGS: TypedField = TypedField { number: VALUES, name: "strings", value_type: ValueType::String };
const LONG_INTS: TypedField = TypedField { number: VALUES, name: "longInts", value_type: ValueType::WIDE };
const DOUBLES: TypedField = TypedField { number: VALUES, name: "doubles", value_type: ValueType::Double };
const BYTES: TypedField = TypedField { number: VALUES, name: "bytes", value_type: ValueType::Bytes };

/// Each list sits in its own variant of `TensorValue`.
const VARIANTS: [(u32, &TypedField); 7] = [
    (variant::FLOATS, &FLOATS),
    (variant::INTS, &INTS),
    (variant::BOOLS, &BOOLS),
    (variant::STRINGS, &STRINGS),
    (variant::LONG_INTS, &LONG_INTS),
    (variant::DOUBLES, &DOUBLES),
    (variant::BYTES, &BYTES),
];

static TYPES: &[TypeMapping<DataType>] = &[
    TypeMapping::new(DType::Float32, DataType::Float32, &FLOATS),
    TypeMapping::new(DType::Float16, DataType::Float16, &BYTES),
    TypeMapping::new(DType::Float64, DataType::Float64, &DOUBLES),
    TypeMapping::new(DType::Int32, DataType::Int32, &INTS),
    TypeMapping::new(DType::Int64, DataType::Int64, &LONG_INTS),
    TypeMapping::new(DType::String, DataType::String, &STRINGS),
    TypeMapping::new(DType::Bool, DataType::Bool, &BOOLS),
    TypeMapping::new(DType::Int8, DataType::Int8, &BYTES),
    TypeMapping::new(DType::UInt8, DataType::Uint8, &BYTES),
    TypeMapping::new(DType::Int16, DataType::Int16, &INTS),
    TypeMapping::new(DType::UInt16, DataType::Uint16, &INTS),
    TypeMapping::new(DType::UInt32, DataType::Uint32, &BYTES),
    TypeMapping::new(DType::UInt64, DataType::Uint64, &LONG_INTS),
    TypeMapping::new(DType::BFloat16, DataType::Bfloat16, &BYTES),
    TypeMapping::new(DType::Float8E4M3Fn, DataType::Float8e4m3fn, &BYTES),
    TypeMapping::new(DType::Float8E5M2, DataType::Float8e5m2, &BYTES),
    TypeMapping::new(DType::Int4, DataType::Int4, &BYTES),
    TypeMapping::new(DType::UInt6, DataType::Uint6, &BYTES),
    TypeMapping::new(DType::UInt4, DataType::Uint4, &BYTES),
    TypeMapping::new(DType::UInt3, DataType::Uint3, &BYTES),
    TypeMapping::new(DType::UInt2, DataType::Uint2, &BYTES),
    TypeMapping::new(DType::UInt1, DataType::Uint1, &BYTES),
];

static SCHEMA: Schema = Schema::new(crate::schema::coreml::DESCRIPTORS);
const VALUE: &str = "CoreML.Specification.MILSpec.Value";

pub struct CoreMl;

impl Format for CoreMl {
    fn name(&self) -> &'static str {
        "coreml"
    }

    fn tensor_name(&self) -> Option<&'static str> {
        Some(VALUE)
    }

    fn read_tensor<'a>(&self, message: Merged<'a>) -> Result<Stored<'a>> {
        self.locate_tensor(message)?.inline()
    }

    fn locate_tensor<'a>(&self, message: Merged<'a>) -> Result<Located<'a>> {
        let (mut declared, mut contents) = (DeclaredType::default(), Contents::default());
        message.for_each(|field| -> Result<()> {
            match field.number {
                value::TYPE => declared.read(field.message()?)?,
                value::IMMEDIATE_VALUE => contents.read_immediate(message, field.message()?)?,
                value::BLOB_FILE_VALUE => contents.read_blob(field.message()?)?,
                _ => contents.has_unread = true,
            }
            Ok(())
        })?;
        if declared.has_unread || contents.has_unread {
            SCHEMA.check(VALUE, message)?;
        }
        let (&TypeMapping { dtype, list, .. }, dims) = declared.finish()?;
        match contents.place {
            ValueLocation::Blob => {
                let (name, offset) = contents.blob;
                let file = name.strip_prefix("@model_path/").unwrap_or(&name).to_owned();
                return Ok(Located::External(Box::new(External {
                    dtype,
                    dims,
                    file,
                    region: FileRegion::Blob { offset },
                })));
            }
            ValueLocation::Container => {
                return Err(invalid!("the type is a tensor, but the value is a tuple, list or dictionary"));
            }
            ValueLocation::Nowhere | ValueLocation::Variant(_) => {}
        }
        let runs = contents.scan.into_occurrences(dtype, list)?;
        let stored = match list.value_type {
            ValueType::Bytes => Stored::packed(dtype, dims, list.name, runs.map_or(&[], |runs| runs.last)),
            _ => Stored::listed(dtype, dims, list, runs, ListRule::Exact),
        };
        stored.map(Located::Inline)
    }

    fn write_tensor<'a>(&self, plan: &mut Plan<'a>, name: &str, array: &'a Tensor, _typed: bool) -> Result<()> {
        refuse_name(self, name)?;
        let entry =
            TYPES.iter().find(|entry| entry.dtype == array.dtype).ok_or_else(|| unsupported(self, array.dtype))?;
        if let Some(index) = array.strings().iter().position(|string| str::from_utf8(string).is_err()) {
            return Err(invalid!("coreml strings must be UTF-8, and element {index} is not"));
        }
        plan.message(value::TYPE, |plan| {
            plan.message(value_type::TENSOR_TYPE, |plan| write_type(plan, entry.code, &array.shape))
        });
        let (number, list) =
            VARIANTS.into_iter().find(|(_, list)| *list == entry.list).expect("every list has a variant");
        let write_values = |plan: &mut Plan<'a>| match list.value_type {
            ValueType::Bytes => plan.any_elements(VALUES, array, ElementEncoding::Packed),
            _ => plan.list(list, array),
        };
        plan.message(value::IMMEDIATE_VALUE, |plan| {
            plan.message(immediate_value::TENSOR, |plan| plan.message(number, write_values))
        })
    }
}

/// Whether a `Value` is a tensor, rather than a list, a tuple, a dictionary or nothing at all.
pub fn is_tensor(value: Merged) -> Result<bool> {
    let mut declared = DeclaredType::default();
    value.for_each(|field| if field.number == value::TYPE { declared.read(field.message()?) } else { Ok(()) })?;
    Ok(declared.is_tensor)
}

fn write_type(plan: &mut Plan, code: DataType, shape: &[usize]) {
    plan.varint(tensor_type::DATA_TYPE, code as u64);
    plan.nonzero(tensor_type::RANK, shape.len() as u64);
    for &dim in shape {
        plan.message(tensor_type::DIMENSIONS, |plan| {
            plan.message(dimension::CONSTANT, |plan| plan.nonzero(dimension::constant_dimension::SIZE, dim as u64));
        });
    }
}

/// A value's `ValueType`.
#[derive(Default)]
struct DeclaredType {
    is_tensor: bool,
    has_unread: bool,
    code: i32,
    rank: i64,
    dims: Dims,
}

impl DeclaredType {
    fn read(&mut self, mut message: Fields) -> Result<()> {
        while let Some(field) = message.read()? {
            match field.number {
                value_type::TENSOR_TYPE => self.read_tensor_type(field.message()?)?,
                value_type::LIST_TYPE..=value_type::STATE_TYPE => *self = Self { has_unread: true, ..Self::default() },
                _ => {}
            }
        }
        Ok(())
    }

    fn read_tensor_type(&mut self, mut message: Fields) -> Result<()> {
        self.is_tensor = true;
        while let Some(field) = message.read()? {
            match field.number {
                tensor_type::DATA_TYPE => self.code = field.varint()? as i32,
                tensor_type::RANK => self.rank = field.varint()? as i64,
                tensor_type::DIMENSIONS => {
                    let size = read_dimension(field.message()?, &mut self.has_unread)?;
                    self.dims.push(size.ok_or_else(|| invalid!("dimension {} is unknown", self.dims.rank()))? as i64)?;
                }
                _ => self.has_unread = true,
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<(&'static TypeMapping<DataType>, Dims)> {
        if !self.is_tensor {
            return Err(invalid!(
                "the value has no tensorType: lists, tuples, dictionaries and states have no array form"
            ));
        }
        if self.rank != self.dims.rank() as i64 {
            return Err(invalid!("the rank is {}, but {} dimensions are given", self.rank, self.dims.rank()));
        }
        Ok((
            TYPES.iter().find(|entry| entry.code as i32 == self.code).ok_or_else(|| unknown_dtype(self.code))?,
            self.dims,
        ))
    }
}

fn read_dimension(mut message: Fields, has_unread: &mut bool) -> Result<Option<u64>> {
    let mut size = None;
    while let Some(field) = message.read()? {
        match field.number {
            dimension::CONSTANT => {
                size = field.message()?.last_varint(dimension::constant_dimension::SIZE)?.or(size).or(Some(0))
            }
            dimension::UNKNOWN => (size, *has_unread) = (None, true),
            _ => {}
        }
    }
    Ok(size)
}

/// Three nested oneofs choose where a value's contents are; the last choice on the wire holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ValueLocation {
    #[default]
    Nowhere,
    Blob,
    Container,
    Variant(u32),
}

#[derive(Default)]
struct Contents<'a> {
    place: ValueLocation,
    scan: TypedFieldScan<'a>,
    /// The file's name, and the offset in it.
    blob: (String, usize),
    /// Whether the message holds more than the tensor, such as a choice that was replaced.
    has_unread: bool,
}

impl<'a> Contents<'a> {
    fn select(&mut self, place: ValueLocation) {
        if self.place != place {
            self.has_unread |= self.place != ValueLocation::Nowhere;
            self.place = place;
            self.scan.replace();
            self.blob = Default::default();
        }
    }

    fn read_blob(&mut self, mut message: Fields<'a>) -> Result<()> {
        self.select(ValueLocation::Blob);
        while let Some(field) = message.read()? {
            match field.number {
                blob_file_value::FILE_NAME => self.blob.0 = string_of(&field)?,
                blob_file_value::OFFSET => self.blob.1 = field.varint()? as usize,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_immediate(&mut self, value: Merged<'a>, mut message: Fields<'a>) -> Result<()> {
        if self.place == ValueLocation::Blob {
            self.select(ValueLocation::Nowhere);
        }
        while let Some(field) = message.read()? {
            match field.number {
                immediate_value::TENSOR => self.read_tensor_value(value, field.message()?)?,
                immediate_value::TUPLE..=immediate_value::DICTIONARY => self.select(ValueLocation::Container),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_tensor_value(&mut self, value: Merged<'a>, mut message: Fields<'a>) -> Result<()> {
        while let Some(field) = message.read()? {
            if let Some(&(number, list)) = VARIANTS.iter().find(|(number, _)| *number == field.number) {
                self.select(ValueLocation::Variant(number));
                let values = value.child(value::IMMEDIATE_VALUE).child(immediate_value::TENSOR).child(number);
                Merged::from(field.message()?)
                    .for_each_with_rest(|field, rest| self.scan.note(&[list], values, &field, rest))?;
            }
        }
        Ok(())
    }
}
