//! The containers of repeated fields.
//!
//! Converting a value may run Python code that changes the list, so an index is checked last.

use std::cell::Cell;

use pyo3::exceptions::{PyFutureWarning, PyIndexError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::PySlice;
use smallvec::SmallVec;

use super::slices::{assign_slice, bounds, delete_slice, selected};
use crate::message::memory::{collect, push, try_collect};
use crate::message::{Place, Rc, RepeatedField};
use crate::python::message::convert::{
    arrays, extend_messages, extend_scalars, for_each, from_python, init_field, new_element, none, to_python,
};
use crate::python::message::cpython::{
    Arguments, Class, Object, ObjectResult, Payload, locked, new_bytearray, new_list, new_lock_id,
};
use crate::python::message::payloads::ListIterator;
use crate::python::message::registry::{classes, wrap_list, wrap_message};

pub fn iterator_class() -> Class<ListIterator> {
    Class::<ListIterator>::new().self_iterating().next(|py, ListIterator { list, next }| {
        let index = next.get();
        if index >= list.len() {
            next.set(usize::MAX);
            return Ok(None);
        }
        next.set(index + 1);
        element(py, list, index).map(Some)
    })
}

fn class() -> Class<Rc<RepeatedField>> {
    Class::<Rc<RepeatedField>>::new()
        .len(|list| list.len())
        .item(|py, list, index| element(py, list, position(list, index.try_into().ok(), index)?))
        .subscript(subscript)
        .assign(assign)
        .iter(|py, list| classes(py).list_iterator.wrap(py, ListIterator { list: list.clone(), next: Cell::new(0) }))
        .repr(|py, list| Ok(elements(py, list, 0..list.len())?.repr()?.into_any()))
        .equality(|list, other, wanted| {
            let operator = if wanted { CompareOp::Eq } else { CompareOp::Ne };
            locked(other.py(), list.lock_id(), || elements(other.py(), list, 0..list.len()))?
                .rich_compare(other, operator)
        })
        .method("append($self, value)", |py, list, arguments| {
            if list.field.message.is_none() {
                list.touch();
            }
            list.push(new_element(list, arguments.required(["value"])?[0])?);
            none(py)
        })
        .method("insert($self, index, value)", |py, list, arguments| {
            let [index, value] = arguments.required(["index", "value"])?;
            let index: isize = index.extract()?;
            list.touch();
            let value = new_element(list, value)?;
            let index =
                if index < 0 { list.len().saturating_add_signed(index) } else { list.len().min(index as usize) };
            list.splice(index..index, [value]);
            none(py)
        })
        .method("pop($self, index=-1)", pop)
        .method("remove($self, value)", remove)
        .method("clear($self)", |py, list, arguments| {
            arguments.act(py, || {
                if !list.is_empty() {
                    list.splice(0..list.len(), [])
                }
            })
        })
        .method("__deepcopy__($self, memo=None)", |py, list, _| {
            wrap_list(py, list.snapshot(Place::root(new_lock_id()))?)
        })
        .method("_rearrange($self, order)", rearrange)
}

pub fn scalar_class() -> Class<Rc<RepeatedField>> {
    class()
        .method("extend($self, values)", |py, list, arguments| {
            extend_scalars(list, arguments.required(["values"])?[0]).and_then(|()| none(py))
        })
        .method("_array_parts($self)", |py, list, _| {
            let Some(dtype) = arrays::dtype(list.field) else { return none(py) };
            let copy = new_bytearray(py, &list.numbers().expect("the list holds numbers"))?;
            Ok((copy, dtype).into_pyobject(py)?.into_any())
        })
}

pub fn message_class() -> Class<Rc<RepeatedField>> {
    class()
        .method("extend($self, values)", |py, list, arguments| {
            extend_messages(list, arguments.required(["values"])?[0]).and_then(|()| none(py))
        })
        .method("add($self, /, **fields)", |py, list, arguments| {
            if !arguments.positional.is_empty() {
                return Err(PyTypeError::new_err("No positional arguments allowed"));
            }
            list.touch();
            let node = list.new_element()?;
            arguments.keywords().try_for_each(|(name, value)| init_field(&node, &name, value))?;
            list.push_open(node.clone());
            wrap_message(py, node)
        })
}

#[inline(always)]
fn element<'py>(py: Python<'py>, list: &RepeatedField, index: usize) -> ObjectResult<'py> {
    match list.field.message {
        Some(_) => wrap_message(py, list.child(index)?),
        None => list.read(index, |value| to_python(py, list.field, Some(value))),
    }
}

fn elements<'py>(py: Python<'py>, list: &RepeatedField, indices: impl Iterator<Item = usize>) -> ObjectResult<'py> {
    // Making the Python list may start the cycle collector, so that comes after the last index.
    let elements: SmallVec<[_; 8]> = try_collect(indices.map(|index| element(py, list, index)))?;
    new_list(py, elements)
}

fn position(list: &RepeatedField, candidate: Option<usize>, given: isize) -> PyResult<usize> {
    candidate
        .filter(|&index| index < list.len())
        .ok_or_else(|| PyIndexError::new_err(format!("list index ({given}) out of range")))
}

fn index_of(list: &RepeatedField, key: &Object<'_>) -> PyResult<usize> {
    let index: isize = key.extract().map_err(|error| bad_index(key, error))?;
    position(list, if index < 0 { list.len().checked_add_signed(index) } else { Some(index as usize) }, index)
}

#[cold]
fn bad_index(key: &Object<'_>, error: PyErr) -> PyErr {
    if error.is_instance_of::<PyOverflowError>(key.py()) {
        PyIndexError::new_err(format!("list index ({key}) out of range"))
    } else {
        error
    }
}

fn subscript<'py>(list: &Rc<RepeatedField>, key: &Object<'py>) -> ObjectResult<'py> {
    match key.cast_exact::<PySlice>() {
        Ok(slice) => elements(key.py(), list, selected(&bounds(list, slice)?)),
        Err(_) => element(key.py(), list, index_of(list, key)?),
    }
}

fn assign(list: &Rc<RepeatedField>, key: &Object<'_>, value: Option<&Object<'_>>) -> PyResult<()> {
    if value.is_some() && list.field.message.is_some() {
        return Err(PyTypeError::new_err("a repeated message field does not support assignment; use CopyFrom"));
    }
    list.touch();
    match (key.cast_exact::<PySlice>(), value) {
        (Ok(slice), Some(values)) => assign_slice(list, slice, values),
        (Ok(slice), None) => bounds(list, slice).map(|bounds| delete_slice(list, &bounds)),
        (Err(_), Some(value)) => {
            index_of(list, key)?;
            let value = from_python(list.field, value)?;
            index_of(list, key).map(|index| list.set(index, value))
        }
        (Err(_), None) => index_of(list, key).map(|index| list.splice(index..index + 1, [])),
    }
}

fn pop<'py>(py: Python<'py>, list: &Rc<RepeatedField>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let given = arguments.optional(["index"])?[0].map_or(Ok(-1), PyAnyMethods::extract::<isize>)?;
    list.touch();
    let resolve = || if given < 0 { list.len().checked_add_signed(given) } else { Some(given as usize) };
    let index = match resolve().filter(|&index| index < list.len()) {
        None if !list.is_empty() => {
            let warning = c"pop index out of range; like protobuf, this takes the last element";
            PyErr::warn(py, &py.get_type::<PyFutureWarning>(), warning, 1)?;
            position(list, list.len().checked_sub(1), given)?
        }
        index => position(list, index, given)?,
    };
    let value = element(py, list, index)?;
    list.splice(index..index + 1, []);
    Ok(value)
}

fn remove<'py>(py: Python<'py>, list: &Rc<RepeatedField>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let [value] = arguments.required(["value"])?;
    list.touch();
    for index in (0..).take_while(|&index| index < list.len()) {
        if element(py, list, index)?.eq(value)? && index < list.len() {
            list.splice(index..index + 1, []);
            return none(py);
        }
    }
    Err(PyValueError::new_err("remove(x): x not in container"))
}

fn rearrange<'py>(py: Python<'py>, list: &Rc<RepeatedField>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let mut order = SmallVec::<[usize; 8]>::new();
    for_each(arguments.required(["order"])?[0], |index| index.extract::<usize>().map(|index| push(&mut order, index)))?;
    let mut unseen: SmallVec<[bool; 8]> = collect(std::iter::repeat_n(true, list.len()));
    if order.len() != unseen.len() || !order.iter().all(|&index| unseen.get_mut(index).is_some_and(std::mem::take)) {
        return Err(PyValueError::new_err("the list changed while it was sorted"));
    }
    list.rearrange(order.into_iter());
    none(py)
}
