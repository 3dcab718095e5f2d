//! The files of other servers that `protos/config` describes, read into dicts of the fields that they set.

use std::sync::LazyLock;

use miette::Diagnostic;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/config.binpb"));

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(parse_binary, module)?)?;
    module.add_function(wrap_pyfunction!(parse_text, module)?)
}

/// Parse protobuf's text format. A mistake raises `ValueError(reason, offset)`, with the offset in UTF-8 bytes.
#[pyfunction]
fn parse_text<'py>(py: Python<'py>, message: &str, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let parsed = DynamicMessage::parse_text_format(descriptor(message)?, text).map_err(|error| {
        let offset = error.labels().and_then(|mut labels| labels.next()).map(|label| label.offset());
        PyValueError::new_err((error.to_string(), offset.unwrap_or(text.trim_end().len())))
    })?;
    to_dict(py, &parsed, false)
}

/// Parse a serialized message. With `defaults`, only unset messages and choices are left out.
#[pyfunction]
#[pyo3(signature = (message, data, *, defaults = false))]
fn parse_binary<'py>(py: Python<'py>, message: &str, data: &[u8], defaults: bool) -> PyResult<Bound<'py, PyAny>> {
    let parsed = DynamicMessage::decode(descriptor(message)?, data);
    to_dict(py, &parsed.map_err(|error| PyValueError::new_err(error.to_string()))?, defaults)
}

fn descriptor(message: &str) -> PyResult<MessageDescriptor> {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("build.rs compiled this set"));
    POOL.get_message_by_name(message).ok_or_else(|| PyKeyError::new_err(message.to_owned()))
}

fn to_dict<'py>(py: Python<'py>, message: &DynamicMessage, defaults: bool) -> PyResult<Bound<'py, PyAny>> {
    let dict = PyDict::new(py);
    for field in message.descriptor().fields() {
        if message.has_field(&field) || defaults && !field.supports_presence() {
            dict.set_item(field.name(), to_object(py, &message.get_field(&field), &field.kind(), defaults)?)?;
        }
    }
    Ok(dict.into_any())
}

/// An enum's value becomes its name, or the digits of a number that has none.
fn to_object<'py>(py: Python<'py>, value: &Value, kind: &Kind, defaults: bool) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::I32(value) => value.into_bound_py_any(py),
        Value::I64(value) => value.into_bound_py_any(py),
        Value::U32(value) => value.into_bound_py_any(py),
        Value::U64(value) => value.into_bound_py_any(py),
        Value::F32(value) => value.into_bound_py_any(py),
        Value::F64(value) => value.into_bound_py_any(py),
        Value::String(value) => value.into_bound_py_any(py),
        Value::Bytes(value) => value[..].into_bound_py_any(py),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
            Some(value) => value.name().into_bound_py_any(py),
            None => number.to_string().into_bound_py_any(py),
        },
        Value::Message(message) => to_dict(py, message, defaults),
        Value::List(values) => values
            .iter()
            .map(|value| to_object(py, value, kind, defaults))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        Value::Map(entries) => {
            let (dict, entry) = (PyDict::new(py), kind.as_message().expect("a map is a list of entries"));
            for (key, value) in entries {
                let key = to_object(py, &key.clone().into(), &entry.map_entry_key_field().kind(), defaults)?;
                dict.set_item(key, to_object(py, value, &entry.map_entry_value_field().kind(), defaults)?)?;
            }
            Ok(dict.into_any())
        }
    }
}
