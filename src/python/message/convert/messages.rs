//! Whole messages from Python objects: wire data, our own messages, and those of other runtimes.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::scalars::{name_of, storage_of};
use crate::message::{Field, MessageType, Node, Place, Rc, Storage, Valid, Value};
use crate::python::message::cpython::{Object, locked, new_lock_id};
use crate::python::message::hooks;
use crate::python::message::registry::{class_of, field_by_identity, message_of, wrap_message};

#[inline]
pub fn check(py: Python<'_>, ty: &'static MessageType, input: Storage) -> PyResult<Valid> {
    let data = Valid::new(ty, input).map_err(|error| hooks::decode_error(py, ty, &error))?;
    with_extensions(py, ty, data)
}

#[inline]
pub fn with_extensions(py: Python<'_>, ty: &MessageType, data: Valid) -> PyResult<Valid> {
    data.with_extensions(|extendee| link_extensions(py, extendee), |error| hooks::decode_error(py, ty, &error))
}

/// Google's pool may have extensions that have not been needed until now.
#[cold]
pub fn link_extensions(py: Python<'_>, extendee: &MessageType) -> PyResult<()> {
    hooks::call(py, "link_extensions", (class_of(extendee)?.bind(py),)).map(drop)
}

#[inline]
pub fn parse(ty: &'static MessageType, data: &Object<'_>) -> PyResult<Rc<Node>> {
    Ok(Node::parsed(check(data.py(), ty, storage_of(data)?)?, new_lock_id()))
}

/// `object` as a message of this type, whose lock the caller may not have. One of the same full name
/// from another runtime is copied.
#[inline]
pub fn as_message(ty: &'static MessageType, object: &Object<'_>) -> PyResult<Option<Rc<Node>>> {
    match message_of(object) {
        Some(node) if std::ptr::eq(node.ty, ty) => Ok(Some(node.clone())),
        _ => {
            let data = hooks::call(object.py(), "serialize_if_named", (object, &ty.full_name))?;
            if data.is_none() { Ok(None) } else { parse(ty, &data).map(Some) }
        }
    }
}

#[inline]
pub fn require_message(ty: &'static MessageType, object: &Object<'_>) -> PyResult<Rc<Node>> {
    as_message(ty, object)?.ok_or_else(|| wrong_message(ty, object))
}

/// A copy of a message of any tree, to be put at `place`.
#[inline]
pub fn copy_for(py: Python<'_>, source: &Node, place: Place) -> PyResult<Value> {
    Ok(locked(py, source.place().lock_id, || source.snapshot(place))?)
}

#[inline(always)]
pub fn field_named(ty: &MessageType, name: &Object<'_>) -> PyResult<Option<&'static Field>> {
    match field_by_identity(ty, name) {
        None => Ok(ty.field_named(name_of(name)?)),
        found => Ok(found),
    }
}

/// Sets a well-known type from its Python counterpart, such as a `Timestamp` from a `datetime`.
pub fn assign_native(node: &Rc<Node>, value: &Object<'_>) -> PyResult<bool> {
    let py = value.py();
    Ok(node.ty.full_name.starts_with("google.protobuf.")
        && hooks::call(py, "assign_native", (wrap_message(py, node.clone())?, value))?.is_truthy()?)
}

#[cold]
pub fn wrong_message(ty: &MessageType, object: &Object<'_>) -> PyErr {
    let (expected, found) = (&ty.full_name, object.get_type());
    PyTypeError::new_err(format!("Parameter must be instance of same class: expected {expected} got {found}."))
}

#[cold]
pub fn no_such(ty: &MessageType, kind: &str, name: &Object<'_>) -> PyErr {
    PyValueError::new_err(format!("Protocol message {} has no \"{name}\" {kind}.", ty.name()))
}
