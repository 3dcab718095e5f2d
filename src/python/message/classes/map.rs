//! The containers of map fields, their views and their iterator.

use std::cell::Cell;

use pyo3::exceptions::{PyKeyError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::message::{Map, Rc};
use crate::python::message::convert::{from_python, none, to_python, with_key};
use crate::python::message::cpython::{Arguments, Class, Object, ObjectResult, missing_argument};
use crate::python::message::payloads::{MapIterator, MapView, Part};
use crate::python::message::registry::{class_of, classes, wrap_map, wrap_message};

pub fn class() -> Class<Rc<Map>> {
    Class::<Rc<Map>>::new()
        .len(|map| map.len())
        // Like upb, an unset map does not look at the key.
        .contains(|map, key| Ok(!map.is_stub() && with_key(map.field, key, |key| map.find(key).is_some())?))
        .subscript(|map, key| value(key.py(), map, with_key(map.field, key, |key| map.find_or_add(key))??))
        .assign(assign)
        .iter(|py, map| iterate(py, &MapView { map: map.clone(), part: Part::Keys }))
        .method("keys($self)", |py, map, arguments| view(py, map, arguments, Part::Keys))
        .method("values($self)", |py, map, arguments| view(py, map, arguments, Part::Values))
        .method("items($self)", |py, map, arguments| view(py, map, arguments, Part::Items))
        .method("get($self, key, default=None)", |py, map, arguments| {
            let [key, default] = arguments.optional(["key", "default"])?;
            match with_key(map.field, key.ok_or_else(|| missing_argument("key"))?, |key| map.find(key))? {
                Some(index) => value(py, map, index),
                None => default.cloned().map_or_else(|| none(py), Ok),
            }
        })
        .method("clear($self)", |py, map, arguments| arguments.act(py, || map.clear()))
        .method("GetEntryClass($self)", |py, map, _| {
            Ok(class_of(map.field.message_type())?.bind(py).clone().into_any())
        })
}

pub fn view_class() -> Class<MapView> {
    Class::<MapView>::new()
        .len(|view| view.map.len())
        .iter(iterate)
        .method("_container($self)", |py, view, _| wrap_map(py, view.map.clone()))
}

pub fn iterator_class() -> Class<MapIterator> {
    Class::<MapIterator>::new().self_iterating().next(
        |py, MapIterator { view: MapView { map, part }, version, next }| {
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
        },
    )
}

fn view<'py>(py: Python<'py>, map: &Rc<Map>, arguments: &Arguments<'_, 'py>, part: Part) -> ObjectResult<'py> {
    arguments.optional([])?;
    classes(py).map_views[part as usize].wrap(py, MapView { map: map.clone(), part })
}

fn iterate<'py>(py: Python<'py>, view: &MapView) -> ObjectResult<'py> {
    classes(py)
        .map_iterator
        .wrap(py, MapIterator { view: view.clone(), version: view.map.version(), next: Cell::new(0) })
}

fn key<'py>(py: Python<'py>, map: &Map, index: usize) -> ObjectResult<'py> {
    let field = map.field.entry_fields().0;
    map.read(index, |key, _| to_python(py, field, Some(&Map::key_value(field, key))))
}

#[inline]
fn value<'py>(py: Python<'py>, map: &Map, index: usize) -> ObjectResult<'py> {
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
