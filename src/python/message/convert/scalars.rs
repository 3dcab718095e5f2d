//! Scalars between Python and messages, with upb's checks and exception types.

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyFloat, PyInt, PyString};

use crate::message::{Blob, Field, FieldType, Storage, Value};
use crate::python::bytes_object::new_bytes;
use crate::python::message::cpython::{HeldBytes, Object, ObjectResult, discard};
use crate::python::message::hooks;

pub fn none(py: Python<'_>) -> ObjectResult<'_> {
    Ok(py.None().into_bound(py))
}

pub fn boolean(py: Python<'_>, value: bool) -> ObjectResult<'_> {
    Ok(PyBool::new(py, value).to_owned().into_any())
}

pub fn integer(py: Python<'_>, value: usize) -> ObjectResult<'_> {
    Ok(PyInt::new(py, value).into_any())
}

/// A scalar, or the field's default. This runs no Python code, so the message may be borrowed.
#[inline(always)]
pub fn to_python<'py>(py: Python<'py>, field: &Field, value: Option<&Value>) -> ObjectResult<'py> {
    match value {
        Some(&Value::Bits(bits)) => Ok(number(py, field.kind, bits)),
        Some(Value::Blob(blob)) if field.kind == FieldType::Bytes => match blob.foreign::<HeldBytes>() {
            Some(held) => Ok(held.object(py)),
            None => new_bytes(py, blob),
        },
        Some(Value::Blob(blob)) => text(py, field, blob),
        _ if field.kind == FieldType::Bytes => new_bytes(py, &field.default_bytes),
        _ if field.kind == FieldType::String => text(py, field, &field.default_bytes),
        _ => Ok(number(py, field.kind, field.default_bits)),
    }
}

fn number(py: Python<'_>, kind: FieldType, bits: u64) -> Object<'_> {
    match kind {
        FieldType::Float => PyFloat::new(py, f32::from_bits(bits as u32).into()).into_any(),
        FieldType::Double => PyFloat::new(py, f64::from_bits(bits)).into_any(),
        FieldType::Bool => PyBool::new(py, bits != 0).to_owned().into_any(),
        FieldType::Uint64 | FieldType::Fixed64 => PyInt::new(py, bits).into_any(),
        _ => PyInt::new(py, bits as i64).into_any(),
    }
}

/// upb gives a string that is not UTF-8, where the schema allows one, as `bytes`. That is found out
/// here, because making the decoder's exception could start the collector.
#[inline(always)]
fn text<'py>(py: Python<'py>, field: &Field, bytes: &[u8]) -> ObjectResult<'py> {
    if field.is_checked_text() || bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok() {
        PyString::from_bytes(py, bytes).map(Bound::into_any)
    } else {
        new_bytes(py, bytes)
    }
}

/// This may run Python code, so no message may be borrowed.
#[inline(always)]
pub fn from_python(field: &Field, object: &Object<'_>) -> PyResult<Value> {
    match field.kind {
        FieldType::String => {
            let text = text_of(field, object)?;
            check_size(field, text.len())?;
            Ok(Value::Blob(Blob::copy_of(text)))
        }
        FieldType::Bytes => Ok(Value::Blob(bytes_value(field, object)?)),
        _ => Ok(Value::Bits(bits_of(field, object)?)),
    }
}

#[inline(always)]
pub fn bits_of(field: &Field, object: &Object<'_>) -> PyResult<u64> {
    match field.kind {
        FieldType::Float => Ok((float(field, object)? as f32).to_bits().into()),
        FieldType::Double => Ok(float(field, object)?.to_bits()),
        FieldType::Bool => truth(field, object).map(u64::from),
        _ if object.is_exact_instance_of::<PyBool>() => bool_as_integer(field, object),
        FieldType::Enum if !object.is_exact_instance_of::<PyInt>() && object.is_instance_of::<PyString>() => {
            enum_number(field, object)
        }
        _ => match object.extract::<i64>() {
            Ok(value) if field.holds(value.into()) => Ok(value as u64),
            result => unusual_integer(field, object, result.err()),
        },
    }
}

#[cold]
fn bool_as_integer(field: &Field, object: &Object<'_>) -> PyResult<u64> {
    bits_of(field, &hooks::call(object.py(), "bool_as_integer", (object, describe(field)))?)
}

#[cold]
fn unusual_integer(field: &Field, object: &Object<'_>, error: Option<PyErr>) -> PyResult<u64> {
    let py = object.py();
    if let Some(error) = error {
        if !error.is_instance_of::<PyOverflowError>(py) {
            return Err(explain(error, field, object, "an int"));
        }
        discard(py, error);
        if let Ok(value) = object.extract::<u64>()
            && field.holds(value.into())
        {
            return Ok(value);
        }
    }
    let problem = if field.kind == FieldType::Enum { "Invalid enum value" } else { "Value out of range" };
    Err(PyValueError::new_err(format!("{problem}: {object} for {}", describe(field))))
}

#[inline(never)]
fn enum_number(field: &Field, label: &Object<'_>) -> PyResult<u64> {
    let label: &str = label.extract()?;
    let number = field.enumeration.and_then(|enumeration| enumeration.number(label));
    number
        .map(|number| number as u64)
        .ok_or_else(|| PyValueError::new_err(format!("unknown enum label \"{label}\" for {}", describe(field))))
}

fn float(field: &Field, object: &Object<'_>) -> PyResult<f64> {
    if !object.is_exact_instance_of::<PyFloat>()
        && !object.is_exact_instance_of::<PyInt>()
        && is_named(object, "ndarray")?
    {
        return Err(wrong_type(field, object, "a float"));
    }
    object.extract().map_err(|error| explain(error, field, object, "a float"))
}

fn truth(field: &Field, object: &Object<'_>) -> PyResult<bool> {
    if let Ok(value) = object.cast_exact::<PyBool>() {
        Ok(value.is_true())
    } else if is_named(object, "ndarray")? {
        Err(wrong_type(field, object, "a bool"))
    } else if is_named(object, "bool")? || is_named(object, "bool_")? {
        object.is_truthy()
    } else {
        object.extract::<i64>().map(|value| value != 0).map_err(|error| explain(error, field, object, "a bool"))
    }
}

/// Tells numpy's types without importing it.
#[inline(never)]
fn is_named(object: &Object<'_>, name: &str) -> PyResult<bool> {
    Ok(object.get_type().name()? == name)
}

#[inline(always)]
fn text_of<'a>(field: &Field, object: &'a Object<'_>) -> PyResult<&'a [u8]> {
    if let Ok(text) = object.cast_exact::<PyString>().or_else(|_| object.cast::<PyString>()) {
        return text.to_str().map(str::as_bytes);
    }
    let bytes = object.cast::<PyBytes>().map_err(|_| wrong_type(field, object, "a str"))?.as_bytes();
    if simdutf8::basic::from_utf8(bytes).is_err() {
        // Python's own decoder has the exception to raise.
        PyString::from_bytes(object.py(), bytes)?;
    }
    Ok(bytes)
}

/// The name of a field or a oneof.
pub fn name_of<'a>(name: &'a Object<'_>) -> PyResult<&'a [u8]> {
    if let Ok(name) = name.cast_exact::<PyString>().or_else(|_| name.cast::<PyString>()) {
        return name.to_str().map(str::as_bytes);
    }
    let not_text = |_| PyValueError::new_err(format!("Expected a field name, but got non-string argument {name}."));
    name.cast::<PyBytes>().map(PyBytesMethods::as_bytes).map_err(not_text)
}

/// Shows `then` the bytes that stand for a key of `map`.
pub fn with_key<R>(map: &Field, key: &Object<'_>, then: impl FnOnce(&[u8]) -> R) -> PyResult<R> {
    let field = map.entry_fields().0;
    Ok(if field.kind == FieldType::String {
        then(text_of(field, key)?)
    } else {
        then(&bits_of(field, key)?.to_le_bytes())
    })
}

#[inline(always)]
fn check_size(field: &Field, len: usize) -> PyResult<()> {
    match u32::try_from(len) {
        Ok(_) => Ok(()),
        Err(_) => Err(PyValueError::new_err(format!("{len} bytes is over the limit of 4 GiB for {}", describe(field)))),
    }
}

fn bytes_value(field: &Field, object: &Object<'_>) -> PyResult<Blob> {
    let bytes = exact_bytes(object)?.ok_or_else(|| wrong_type(field, object, "bytes or a buffer"))?;
    let contents = bytes.as_bytes();
    if contents.len() < Blob::LARGE {
        return Ok(Blob::copy_of(contents));
    }
    check_size(field, contents.len())?;
    Ok(Blob::stored(Storage::Foreign(Box::new(HeldBytes::new(bytes)))))
}

/// `bytes` itself, or a copy of any other buffer, since that could change later.
#[inline]
fn exact_bytes<'py>(object: &Object<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let py = object.py();
    if let Ok(bytes) = object.cast_exact::<PyBytes>() {
        Ok(Some(bytes.clone()))
    } else if object.is_exact_instance_of::<PyByteArray>() {
        Ok(Some(py.get_type::<PyBytes>().call1((object,))?.cast_into_exact()?))
    } else {
        Ok(hooks::call(py, "copy_buffer", (object,))?.cast_into_exact().ok())
    }
}

/// The input of a parse.
#[inline]
pub fn storage_of(object: &Object<'_>) -> PyResult<Storage> {
    match exact_bytes(object)? {
        Some(bytes) => Ok(Storage::Foreign(Box::new(HeldBytes::new(bytes)))),
        None => Err(PyTypeError::new_err(format!("expected bytes or a buffer, got {}", object.get_type().name()?))),
    }
}

fn describe(field: &Field) -> String {
    format!("the {} field \"{}\"", field.type_name(), field.name)
}

#[cold]
fn wrong_type(field: &Field, object: &Object<'_>, expected: &str) -> PyErr {
    PyTypeError::new_err(format!("{} takes {expected}, not {}", describe(field), object.get_type()))
}

/// Names the field in a `TypeError`.
#[cold]
fn explain(error: PyErr, field: &Field, object: &Object<'_>, expected: &str) -> PyErr {
    if error.is_instance_of::<PyTypeError>(object.py()) { wrong_type(field, object, expected) } else { error }
}
