//! The containers of map fields, their views and their iterator.

use std::cell::Cell;
use std::rc::Rc;

use pyo3::exceptions::{PyKeyError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arguments::{Arguments, missing_argument};
use super::call::{Object, Reply};
use super::class::Class;
use super::convert::{bits_of, from_python, none, text_of, to_python};
use super::fields::init_message;
use super::methods::act;
use super::object::payloads;
use super::registry::{Classes, class_of, wrap_map, wrap_message};
use crate::message::{Kind, Map};

#[derive(Clone, Copy)]
pub enum Part {
    Keys,
    Values,
    Items,
}

#[derive(Clone)]
pub struct View {
    map: Rc<Map>,
    part: Part,
}

pub struct Cursor {
    view: View,
    version: u32,
    next: Cell<usize>,
}

payloads!(View, Cursor);

pub fn class() -> Class<Rc<Map>> {
    Class::<Rc<Map>>::new()
        .len(|map| map.len())
        // Like upb, an unset map does not look at the key.
        .contains(|map, key| Ok(!map.is_stub() && with_key(map, key, |key| map.find(key).is_some())?))
        .subscript(|map, key| value(key.py(), map, find_or_add(map, key)?))
        .assign(assign)
        .iter(|py, map| iterate(py, &View { map: map.clone(), part: Part::Keys }))
        .method("keys($self)", |py, map, arguments| view(py, map, arguments, Part::Keys))
        .method("values($self)", |py, map, arguments| view(py, map, arguments, Part::Values))
        .method("items($self)", |py, map, arguments| view(py, map, arguments, Part::Items))
        .method("get($self, key, default=None)", |py, map, arguments| {
            let [key, default] = arguments.optional(["key", "default"])?;
            match with_key(map, key.ok_or_else(|| missing_argument("key"))?, |key| map.find(key))? {
                Some(index) => value(py, map, index),
                None => default.cloned().map_or_else(|| none(py), Ok),
            }
        })
        .method("clear($self)", |py, map, arguments| act(py, arguments, || map.clear()))
        .method("GetEntryClass($self)", |py, map, _| {
            Ok(class_of(map.field.message_type())?.bind(py).clone().into_any())
        })
}

pub fn view_class() -> Class<View> {
    Class::<View>::new()
        .len(|view| view.map.len())
        .iter(iterate)
        .method("_container($self)", |py, view, _| wrap_map(py, view.map.clone()))
}

pub fn iterator_class() -> Class<Cursor> {
    Class::<Cursor>::new().self_iterating().next(|py, Cursor { view: View { map, part }, version, next }| {
        if map.version() != *version {
            return Err(PyRuntimeError::new_err("Map modified during iteration."));
        }
        let index = next.get();
        if index >= map.len() {
            return Ok(None);
        }
        next.set(index + 1);
        Ok(Some(match part {
            Part::Keys => key(py, map, index)?,
            Part::Values => value(py, map, index)?,
            Part::Items => (key(py, map, index)?, value(py, map, index)?).into_pyobject(py)?.into_any(),
        }))
    })
}

fn view<'py>(py: Python<'py>, map: &Rc<Map>, arguments: &Arguments<'_, 'py>, part: Part) -> Reply<'py> {
    arguments.optional([])?;
    Classes::get(py)?.map_views[part as usize].wrap(py, View { map: map.clone(), part })
}

fn iterate<'py>(py: Python<'py>, view: &View) -> Reply<'py> {
    Classes::get(py)?
        .map_iterator
        .wrap(py, Cursor { view: view.clone(), version: view.map.version(), next: Cell::new(0) })
}

#[inline(always)]
fn with_key<R>(map: &Map, key: &Object<'_>, then: impl FnOnce(&[u8]) -> R) -> PyResult<R> {
    let field = map.field.entry_fields().0;
    Ok(if field.kind == Kind::String { then(text_of(field, key)?) } else { then(&bits_of(field, key)?.to_le_bytes()) })
}

#[inline]
fn find_or_add(map: &Map, key: &Object<'_>) -> PyResult<usize> {
    Ok(with_key(map, key, |key| map.find_or_add(key))??)
}

fn key<'py>(py: Python<'py>, map: &Map, index: usize) -> Reply<'py> {
    let field = map.field.entry_fields().0;
    map.read(index, |key, _| to_python(py, field, Some(&Map::key_value(field, key))))
}

#[inline]
fn value<'py>(py: Python<'py>, map: &Map, index: usize) -> Reply<'py> {
    let field = map.field.entry_fields().1;
    match field.message {
        Some(_) => wrap_message(py, map.child(index)?),
        None => map.read(index, |_, value| to_python(py, field, Some(value))),
    }
}

fn assign(map: &Rc<Map>, key: &Object<'_>, value: Option<&Object<'_>>) -> PyResult<()> {
    let (key_field, value_field) = map.field.entry_fields();
    map.touch();
    let stored_key = Map::key_of(from_python(key_field, key)?);
    match value {
        Some(_) if value_field.message.is_some() => {
            return Err(PyValueError::new_err("Direct assignment of submessage not allowed; use CopyFrom"));
        }
        Some(value) => map.insert(stored_key, from_python(value_field, value)?),
        None => map.remove(map.find(&stored_key).ok_or_else(|| PyKeyError::new_err(key.clone().unbind()))?),
    }
    Ok(())
}

/// Fills a map from a constructor's argument.
pub fn init(map: &Rc<Map>, source: &Object<'_>) -> PyResult<()> {
    let holds_messages = map.field.entry_fields().1.message.is_some();
    let add = |key: Object<'_>, value: Object<'_>| {
        if holds_messages {
            init_message(&map.child(find_or_add(map, &key)?)?, &value)
        } else {
            assign(map, &key, Some(&value))
        }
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
