//! Reading, assigning and initializing the fields of a message.

use std::rc::Rc;

use pyo3::exceptions::{PyAttributeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use super::call::{Object, Reply};
use super::class::Class;
use super::convert::{as_message, from_python, to_python, wrong_message};
use super::registry::{wrap_list, wrap_map, wrap_message};
use super::{extend, hooks, map};
use crate::message::{Field, MessageType, Node, Shape};

/// Gives `class` a descriptor for `field`, with the code for just that kind of field.
pub fn define(class: Class<Rc<Node>>, field: &'static Field) -> Class<Rc<Node>> {
    match field.shape {
        Shape::Map => class.field(field, |py, node, field| wrap_map(py, node.map(field)), set_composite),
        Shape::Repeated => class.field(field, |py, node, field| wrap_list(py, node.list(field)), set_composite),
        _ if field.message.is_some() => class.field(field, get_child, set_composite),
        _ => class.field(field, get_scalar, set_scalar),
    }
}

/// Any field, for a caller that does not know its kind.
pub fn get<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> Reply<'py> {
    match field.shape {
        Shape::Map => wrap_map(py, node.map(field)),
        Shape::Repeated => wrap_list(py, node.list(field)),
        _ if field.message.is_some() => get_child(py, node, field),
        _ => get_scalar(py, node, field),
    }
}

#[inline(always)]
fn get_scalar<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> Reply<'py> {
    node.scalar(field, |value| to_python(py, field, value))
}

#[inline(always)]
fn get_child<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> Reply<'py> {
    wrap_message(py, node.child(field)?)
}

#[inline(always)]
fn set_scalar(node: &Rc<Node>, field: &'static Field, value: Option<&Object<'_>>) -> PyResult<()> {
    let value = value.ok_or_else(cannot_delete)?;
    node.touch();
    node.set_scalar(field, from_python(field, value)?);
    Ok(())
}

#[cold]
fn cannot_delete() -> PyErr {
    PyAttributeError::new_err("Cannot delete field attribute; use ClearField")
}

fn set_composite(node: &Rc<Node>, field: &'static Field, value: Option<&Object<'_>>) -> PyResult<()> {
    let value = value.ok_or_else(cannot_delete)?;
    if field.is_singular() {
        node.touch();
        if assign_native(&node.child(field)?, value)? {
            return Ok(());
        }
    }
    let kind = if field.is_singular() { "message" } else { "map or repeated" };
    Err(PyAttributeError::new_err(format!(
        "Assignment not allowed to {kind} field \"{}\" in protocol message object.",
        field.name
    )))
}

/// Sets a well-known type from its Python counterpart, such as a `Timestamp` from a `datetime`.
fn assign_native(node: &Rc<Node>, value: &Object<'_>) -> PyResult<bool> {
    let py = value.py();
    Ok(node.ty.full_name.starts_with("google.protobuf.")
        && hooks::call(py, "assign_native", (wrap_message(py, node.clone())?, value))?.is_truthy()?)
}

/// The name of a field or a oneof.
#[inline(always)]
pub fn name_of<'a>(name: &'a Object<'_>) -> PyResult<&'a [u8]> {
    if let Ok(name) = name.cast_exact::<PyString>().or_else(|_| name.cast::<PyString>()) {
        return name.to_str().map(str::as_bytes);
    }
    let not_text = |_| PyValueError::new_err(format!("Expected a field name, but got non-string argument {name}."));
    name.cast::<PyBytes>().map(PyBytesMethods::as_bytes).map_err(not_text)
}

#[cold]
pub fn no_such(ty: &MessageType, kind: &str, name: &Object<'_>) -> PyErr {
    PyValueError::new_err(format!("Protocol message {} has no \"{name}\" {kind}.", ty.name()))
}

pub fn init_all(node: &Rc<Node>, values: &Bound<'_, PyDict>) -> PyResult<()> {
    node.touch();
    values.iter().try_for_each(|(name, value)| init(node, &name, &value))
}

/// One keyword argument of a constructor.
pub fn init(node: &Rc<Node>, name: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
    let field = node.ty.field_named(name_of(name)?).ok_or_else(|| no_such(node.ty, "field", name))?;
    match field.shape {
        _ if value.is_none() => Ok(()),
        Shape::Map => map::init(&node.map(field), value),
        Shape::Repeated if field.message.is_some() => extend::init_messages(&node.list(field), value),
        Shape::Repeated => extend::extend_scalars(&node.list(field), value),
        _ if field.message.is_some() => init_message(&node.child(field)?, value),
        _ => set_scalar(node, field, Some(value)),
    }
}

/// Fills a message from another, from a dict of its fields, or from a native value.
pub fn init_message(node: &Rc<Node>, value: &Object<'_>) -> PyResult<()> {
    if let Ok(values) = value.cast::<PyDict>() {
        node.touch();
        if node.ty.full_name == "google.protobuf.Struct" && assign_native(node, value)? {
            return Ok(());
        }
        // A copy, because converting a value may run code that changes the dict.
        return init_all(node, &values.copy()?);
    }
    match as_message(node.ty, value)? {
        Some(source) => Ok(node.merge_from(&source)?),
        None if assign_native(node, value)? => Ok(()),
        None => Err(wrong_message(node.ty, value)),
    }
}
