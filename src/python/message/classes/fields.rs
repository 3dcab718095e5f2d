//! Reading and assigning the fields of a message.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use crate::message::{Field, MessageType, Node, Rc, Shape};
use crate::python::message::convert::{assign_native, from_python, to_python};
use crate::python::message::cpython::{Class, Object, ObjectResult};
use crate::python::message::registry::{wrap_list, wrap_map, wrap_message};

pub fn define(class: Class<Rc<Node>>, ty: &MessageType) -> Class<Rc<Node>> {
    ty.fields().iter().fold(class, describe)
}

/// Gives `class` a descriptor for `field`, with the code for just that kind of field.
fn describe(class: Class<Rc<Node>>, field: &'static Field) -> Class<Rc<Node>> {
    match field.shape {
        Shape::Map => class.field(field, |py, node, field| wrap_map(py, node.map(field)), set_composite),
        Shape::Repeated => class.field(field, |py, node, field| wrap_list(py, node.list(field)), set_composite),
        _ if field.message.is_some() => class.field(field, get_child, set_composite),
        _ => class.field(field, get_scalar, set_scalar),
    }
}

/// Any field, for a caller that does not know its kind.
pub fn get<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> ObjectResult<'py> {
    match field.shape {
        Shape::Map => wrap_map(py, node.map(field)),
        Shape::Repeated => wrap_list(py, node.list(field)),
        _ if field.message.is_some() => get_child(py, node, field),
        _ => get_scalar(py, node, field),
    }
}

#[inline(always)]
fn get_scalar<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> ObjectResult<'py> {
    node.scalar(field, |value| to_python(py, field, value))
}

fn get_child<'py>(py: Python<'py>, node: &Rc<Node>, field: &'static Field) -> ObjectResult<'py> {
    wrap_message(py, node.child(field)?)
}

#[inline(always)]
fn set_scalar(node: &Rc<Node>, field: &'static Field, value: Option<&Object<'_>>) -> PyResult<()> {
    let value = value.ok_or_else(cannot_delete)?;
    node.set_with(
        field,
        #[inline(always)]
        || from_python(field, value),
    )
}

#[cold]
fn cannot_delete() -> PyErr {
    PyAttributeError::new_err("Cannot delete field attribute; use ClearField")
}

fn set_composite(node: &Rc<Node>, field: &'static Field, value: Option<&Object<'_>>) -> PyResult<()> {
    assign(node, field, value.ok_or_else(cannot_delete)?, PyAttributeError::new_err)
}

/// Any field. `refuse` makes the exception for one that cannot be assigned.
pub fn assign(node: &Rc<Node>, field: &'static Field, value: &Object<'_>, refuse: fn(String) -> PyErr) -> PyResult<()> {
    if field.is_singular() {
        if field.message.is_none() {
            return set_scalar(node, field, Some(value));
        }
        node.touch();
        if assign_native(&node.child(field)?, value)? {
            return Ok(());
        }
    }
    let kind = if field.is_singular() { "message" } else { "map or repeated" };
    Err(refuse(format!("Assignment not allowed to {kind} field \"{}\" in protocol message object.", field.name)))
}
