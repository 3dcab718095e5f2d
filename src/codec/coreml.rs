//! Core ML's `MILSpec.Value`. Each dtype has one form, the one that coremltools reads.

use super::list::{Item, List, Tally, Type};
use super::plan::Form;
use super::stored::ListRule;
use super::{External, Format, Located, Part, Plan, Stored, refuse_name, unknown_dtype, unsupported};
use crate::schema::coreml::core_ml::specification::mil_spec::DataType;
use crate::schema::coreml::fields::tensor_value::{self as variant, repeated_floats::VALUES};
use crate::schema::coreml::fields::value::{self, blob_file_value, immediate_value};
use crate::schema::coreml::fields::{dimension, tensor_type, value_type};
use crate::tensor::{DType, Dims, Result, Tensor, invalid};
use crate::wire::{Fields, Merged};

const FLOATS: List = List { number: VALUES, name: "floats", item: Item::Float };
const INTS: List = List { number: VALUES, name: "ints", item: Item::INT32 };
const BOOLS: List = List { number: VALUES, name: "bools", item: Item::BOOL };
const STRINGS: List = List { number: VALUES, name: "strings", item: Item::String };
const LONG_INTS: List = List { number: VALUES, name: "longInts", item: Item::WIDE };
const DOUBLES: List = List { number: VALUES, name: "doubles", item: Item::Double };
const BYTES: List = List { number: VALUES, name: "bytes", item: Item::Bytes };

/// Each list sits in its own variant of `TensorValue`.
const VARIANTS: [(u32, &List); 7] = [
    (variant::FLOATS, &FLOATS),
    (variant::INTS, &INTS),
    (variant::BOOLS, &BOOLS),
    (variant::STRINGS, &STRINGS),
    (variant::LONG_INTS, &LONG_INTS),
    (variant::DOUBLES, &DOUBLES),
    (variant::BYTES, &BYTES),
];

static TYPES: &[Type<DataType>] = &[
    Type::new(DType::Float32, DataType::Float32, &FLOATS),
    Type::new(DType::Float16, DataType::Float16, &BYTES),
    Type::new(DType::Float64, DataType::Float64, &DOUBLES),
    Type::new(DType::Int32, DataType::Int32, &INTS),
    Type::new(DType::Int64, DataType::Int64, &LONG_INTS),
    Type::new(DType::String, DataType::String, &STRINGS),
    Type::new(DType::Bool, DataType::Bool, &BOOLS),
    Type::new(DType::Int8, DataType::Int8, &BYTES),
    Type::new(DType::UInt8, DataType::Uint8, &BYTES),
    Type::new(DType::Int16, DataType::Int16, &INTS),
    Type::new(DType::UInt16, DataType::Uint16, &INTS),
    Type::new(DType::UInt32, DataType::Uint32, &BYTES),
    Type::new(DType::UInt64, DataType::Uint64, &LONG_INTS),
    Type::new(DType::BFloat16, DataType::Bfloat16, &BYTES),
    Type::new(DType::Float8E4M3Fn, DataType::Float8e4m3fn, &BYTES),
    Type::new(DType::Float8E5M2, DataType::Float8e5m2, &BYTES),
    Type::new(DType::Int4, DataType::Int4, &BYTES),
    Type::new(DType::UInt6, DataType::Uint6, &BYTES),
    Type::new(DType::UInt4, DataType::Uint4, &BYTES),
    Type::new(DType::UInt3, DataType::Uint3, &BYTES),
    Type::new(DType::UInt2, DataType::Uint2, &BYTES),
    Type::new(DType::UInt1, DataType::Uint1, &BYTES),
];

pub struct CoreMl;

impl Format for CoreMl {
    fn name(&self) -> &'static str {
        "coreml"
    }

    fn tensor_name(&self) -> Option<&'static str> {
        Some("CoreML.Specification.MILSpec.Value")
    }

    fn read_tensor<'a>(&self, message: Merged<'a>) -> Result<Stored<'a>> {
        self.locate_tensor(message)?.inline()
    }

    #[inline(always)]
    fn locate_tensor<'a>(&self, message: Merged<'a>) -> Result<Located<'a>> {
        let (mut declared, mut contents) = (Declared::default(), Contents::default());
        message.for_each(|field| -> Result<()> {
            match field.number {
                value::TYPE => declared.read(field.message()?)?,
                value::IMMEDIATE_VALUE => contents.read_immediate(message, field.message()?)?,
                value::BLOB_FILE_VALUE => contents.read_blob(field.message()?)?,
                _ => {}
            }
            Ok(())
        })?;
        let (&Type { dtype, list, .. }, dims) = declared.finish()?;
        match contents.place {
            Place::Blob => {
                let (name, offset) = contents.blob;
                let file = name.strip_prefix("@model_path/").unwrap_or(name);
                return Ok(Located::External(Box::new(External { dtype, dims, file, part: Part::Blob { offset } })));
            }
            Place::Container => {
                return Err(invalid!("the type is a tensor, but the value is a tuple, list or dictionary"));
            }
            Place::Nowhere | Place::Variant(_) => {}
        }
        let runs = contents.tally.into_runs(dtype, list)?;
        let stored = match list.item {
            Item::Bytes => Stored::packed(dtype, dims, list.name, runs.map_or(&[], |runs| runs.last)),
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
        let write_values = |plan: &mut Plan<'a>| match list.item {
            Item::Bytes => plan.any_elements(VALUES, array, Form::Packed),
            _ => plan.list(list, array),
        };
        plan.message(value::IMMEDIATE_VALUE, |plan| {
            plan.message(immediate_value::TENSOR, |plan| plan.message(number, write_values))
        })
    }
}

/// Whether a `Value` is a tensor, rather than a list, a tuple, a dictionary or nothing at all.
pub fn is_tensor(value: Merged) -> Result<bool> {
    let mut declared = Declared::default();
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
struct Declared {
    is_tensor: bool,
    code: i32,
    rank: i64,
    dims: Dims,
}

impl Declared {
    fn read(&mut self, mut message: Fields) -> Result<()> {
        while let Some(field) = message.read()? {
            match field.number {
                value_type::TENSOR_TYPE => self.read_tensor_type(field.message()?)?,
                value_type::LIST_TYPE..=value_type::STATE_TYPE => *self = Self::default(),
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
                    let size = read_dimension(field.message()?)?;
                    self.dims.push(size.ok_or_else(|| invalid!("dimension {} is unknown", self.dims.rank()))? as i64)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<(&'static Type<DataType>, Dims)> {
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

fn read_dimension(mut message: Fields) -> Result<Option<u64>> {
    let mut size = None;
    while let Some(field) = message.read()? {
        match field.number {
            dimension::CONSTANT => {
                size = field.message()?.last_varint(dimension::constant_dimension::SIZE)?.or(size).or(Some(0))
            }
            dimension::UNKNOWN => size = None,
            _ => {}
        }
    }
    Ok(size)
}

/// Three nested oneofs choose where a value's contents are; the last choice on the wire holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Nowhere,
    Blob,
    Container,
    Variant(u32),
}

#[derive(Default)]
struct Contents<'a> {
    place: Place,
    tally: Tally<'a>,
    /// The file's name, and the offset in it.
    blob: (&'a str, usize),
}

impl<'a> Contents<'a> {
    fn select(&mut self, place: Place) {
        if self.place != place {
            self.place = place;
            self.tally.replace();
            self.blob = ("", 0);
        }
    }

    fn read_blob(&mut self, mut message: Fields<'a>) -> Result<()> {
        self.select(Place::Blob);
        while let Some(field) = message.read()? {
            match field.number {
                blob_file_value::FILE_NAME => self.blob.0 = field.text()?,
                blob_file_value::OFFSET => self.blob.1 = field.varint()? as usize,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_immediate(&mut self, value: Merged<'a>, mut message: Fields<'a>) -> Result<()> {
        if self.place == Place::Blob {
            self.select(Place::Nowhere);
        }
        while let Some(field) = message.read()? {
            match field.number {
                immediate_value::TENSOR => self.read_tensor_value(value, field.message()?)?,
                immediate_value::TUPLE..=immediate_value::DICTIONARY => self.select(Place::Container),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_tensor_value(&mut self, value: Merged<'a>, mut message: Fields<'a>) -> Result<()> {
        while let Some(field) = message.read()? {
            if let Some(&(number, list)) = VARIANTS.iter().find(|(number, _)| *number == field.number) {
                self.select(Place::Variant(number));
                let values = value.child(value::IMMEDIATE_VALUE).child(immediate_value::TENSOR).child(number);
                Merged::from(field.message()?)
                    .for_each_with_rest(|field, rest| self.tally.note(&[list], values, &field, rest))?;
            }
        }
        Ok(())
    }
}
