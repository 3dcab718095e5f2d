//! Repeated numbers from numpy arrays and other vectors, in bulk.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::message::memory::with_capacity;
use crate::message::{Field, FieldType, RepeatedField};
use crate::python::message::cpython::{Object, with_vector};

/// numpy's code for the elements of a list, or `None` for strings and bytes.
pub fn dtype(field: &Field) -> Option<&'static str> {
    Some(match field.kind {
        FieldType::Float => "<f4",
        FieldType::Double => "<f8",
        FieldType::Bool => "?",
        FieldType::Int32 | FieldType::Sint32 | FieldType::Sfixed32 | FieldType::Enum => "<i4",
        FieldType::Uint32 | FieldType::Fixed32 => "<u4",
        FieldType::Int64 | FieldType::Sint64 | FieldType::Sfixed64 => "<i8",
        FieldType::Uint64 | FieldType::Fixed64 => "<u8",
        FieldType::String | FieldType::Bytes | FieldType::Message | FieldType::Group => return None,
    })
}

/// Appends a vector whose elements all fit, and returns whether it did. Anything else is for the
/// caller to take element by element, which also finds the error to raise.
pub fn extend(list: &RepeatedField, source: &Object<'_>) -> PyResult<bool> {
    if list.field.width() == 0 || source.is_exact_instance_of::<PyList>() || source.is_exact_instance_of::<PyTuple>() {
        return Ok(false);
    }
    // A subclass, such as a masked array, may iterate over other values than its buffer holds.
    if !matches!(source.get_type().name()?.to_str()?, "ndarray" | "memmap" | "array" | "memoryview") {
        return Ok(false);
    }
    Ok(with_vector(source, |format, size, data| extend_from(list, format, size, data)).is_some())
}

fn extend_from(list: &RepeatedField, format: &[u8], size: usize, data: &[u8]) -> Option<()> {
    let ([code] | [b'<' | b'=' | b'@', code]) = format else { return None };
    let field = list.field;
    let converted = match (code, size, field.kind) {
        (b'f', 4, FieldType::Float) | (b'd', 8, FieldType::Double) => {
            list.extend_array(data);
            return Some(());
        }
        (b'f', 4, FieldType::Double) => convert(data, |bytes| f64::from(f32::from_le_bytes(bytes)).to_le_bytes()),
        (b'd', 8, FieldType::Float) => convert(data, |bytes| (f64::from_le_bytes(bytes) as f32).to_le_bytes()),
        (b'?', 1, FieldType::Bool) => convert(data, |[byte]| [u8::from(byte != 0)]),
        (b'b', 1, _) => integers(field, data, i8::from_le_bytes)?,
        (b'B', 1, _) => integers(field, data, u8::from_le_bytes)?,
        (b'h', 2, _) => integers(field, data, i16::from_le_bytes)?,
        (b'H', 2, _) => integers(field, data, u16::from_le_bytes)?,
        (b'i' | b'l', 4, _) => integers(field, data, i32::from_le_bytes)?,
        (b'I' | b'L', 4, _) => integers(field, data, u32::from_le_bytes)?,
        (b'l' | b'q', 8, _) => integers(field, data, i64::from_le_bytes)?,
        (b'L' | b'Q', 8, _) => integers(field, data, u64::from_le_bytes)?,
        _ => return None,
    };
    list.extend_numbers(converted.into());
    Some(())
}

fn convert<const FROM: usize, const TO: usize>(data: &[u8], element: impl Fn([u8; FROM]) -> [u8; TO]) -> Vec<u8> {
    let mut converted = with_capacity(data.len() / FROM);
    converted.extend(data.as_chunks().0.iter().map(|&bytes| element(bytes)));
    converted.into_flattened()
}

fn integers<T: Copy + Ord + Into<i128>, const N: usize>(
    field: &Field,
    data: &[u8],
    read: impl Fn([u8; N]) -> T,
) -> Option<Vec<u8>> {
    let wide = |bytes| -> i128 { read(bytes).into() };
    match field.kind {
        FieldType::Float => return Some(convert(data, |bytes| (wide(bytes) as f64 as f32).to_le_bytes())),
        FieldType::Double => return Some(convert(data, |bytes| (wide(bytes) as f64).to_le_bytes())),
        FieldType::Bool | FieldType::Enum => return None,
        _ => {}
    }
    let values = || data.as_chunks().0.iter().map(|&bytes| read(bytes));
    (field.holds(values().reduce(T::min)?.into()) && field.holds(values().reduce(T::max)?.into())).then(|| match field
        .width()
    {
        4 => convert(data, |bytes| (wide(bytes) as u32).to_le_bytes()),
        _ => convert(data, |bytes| (wide(bytes) as u64).to_le_bytes()),
    })
}
