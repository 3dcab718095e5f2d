//! Filling a message from the keyword arguments of a constructor, at any depth.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::extend::{collect, extend_scalars, new_element};
use super::messages::{as_message, assign_native, copy_for, field_named, no_such, wrong_message};
use super::scalars::{from_python, with_key};
use crate::message::{Map, Node, Rc, RepeatedField, Shape, Value};
use crate::python::message::cpython::Object;
use crate::python::message::registry::{message_of, wrap_map};

pub fn init_all(node: &Rc<Node>, values: &Bound<'_, PyDict>) -> PyResult<()> {
    node.touch();
    values.iter().try_for_each(|(name, value)| init_field(node, &name, &value))
}

pub fn init_field(node: &Rc<Node>, name: &Object<'_>, value: &Object<'_>) -> PyResult<()> {
    let field = field_named(node.ty, name)?.ok_or_else(|| no_such(node.ty, "field", name))?;
    match field.shape {
        _ if value.is_none() => Ok(()),
        Shape::Map => init_map(&node.map(field), value),
        Shape::Repeated if field.message.is_some() => init_messages(&node.list(field), value),
        Shape::Repeated => extend_scalars(&node.list(field), value),
        _ if field.message.is_some() => init_message(&node.child(field)?, value),
        _ => node.set_with(field, || from_python(field, value)),
    }
}

/// Fills a message from another, from a dict of its fields, or from a native value.
fn init_message(node: &Rc<Node>, value: &Object<'_>) -> PyResult<()> {
    if let Ok(values) = value.cast::<PyDict>() {
        node.touch();
        if node.ty.full_name == "google.protobuf.Struct" && assign_native(node, value)? {
            return Ok(());
        }
        // A copy, because converting a value may run code that changes the dict.
        return init_all(node, &values.copy()?);
    }
    match as_message(node.ty, value)? {
        Some(source) => copy_for(value.py(), &source, node.place()).map(|copy| node.merge_copy(copy)),
        None if assign_native(node, value)? => Ok(()),
        None => Err(wrong_message(node.ty, value)),
    }
}

/// As `extend`, but a constructor also takes dicts.
fn init_messages(list: &RepeatedField, source: &Object<'_>) -> PyResult<()> {
    let messages = collect(source, |value| {
        if message_of(value).is_some() {
            return new_element(list, value);
        }
        let node = list.new_element()?;
        init_message(&node, value).map(|()| Value::Node(node))
    })?;
    // As in upb, an empty list leaves the field unset, so that it follows a later `CopyFrom`.
    if !messages.is_empty() {
        list.extend(messages);
    }
    Ok(())
}

fn init_map(map: &Rc<Map>, source: &Object<'_>) -> PyResult<()> {
    let (key_field, value_field) = map.field.entry_fields();
    let holds_messages = value_field.message.is_some();
    let add = |key: Object<'_>, value: Object<'_>| {
        if holds_messages {
            return init_message(&map.child(with_key(map.field, &key, |key| map.find_or_add(key))??)?, &value);
        }
        map.insert(Map::key_of(from_python(key_field, &key)?), from_python(value_field, &value)?);
        Ok(())
    };
    match source.cast_exact::<PyDict>() {
        // A copy, because converting a value may run code that changes the dict.
        Ok(pairs) => pairs.copy()?.iter().try_for_each(|(key, value)| add(key, value)),
        Err(_) if holds_messages => source.try_iter()?.try_for_each(|key| {
            let key = key?;
            let value = source.get_item(&key)?;
            add(key, value)
        }),
        Err(_) => wrap_map(source.py(), map.clone())?.call_method1("update", (source,)).map(drop),
    }
}
