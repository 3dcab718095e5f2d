//! What `tensorwire.pb2` builds `Extensions` and `UnknownFieldSet` on.

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::fields;
use crate::message::{Field, Node, Rc, UnknownData, UnknownField};
use crate::python::bytes_object::new_bytes;
use crate::python::message::convert::{boolean, none};
use crate::python::message::cpython::{Arguments, Class, Object, ObjectResult};

/// For a class that may be extended.
pub fn define(class: Class<Rc<Node>>) -> Class<Rc<Node>> {
    class
        .method("_get_extension($self, number)", |py, node, arguments| fields::get(py, node, only(node, arguments)?))
        .method("_set_extension($self, number, value)", |py, node, arguments| {
            let [number, value] = arguments.required(["number", "value"])?;
            fields::assign(node, numbered(node, number)?, value, PyTypeError::new_err).and_then(|()| none(py))
        })
        .method("_has_extension($self, number)", |py, node, arguments| match only(node, arguments)? {
            field if field.is_singular() => boolean(py, node.has(field)),
            field => Err(PyKeyError::new_err(format!("{} is repeated, and so has no presence", field.name))),
        })
        .method("_clear_extension($self, number)", |py, node, arguments| {
            node.clear_field(only(node, arguments)?);
            none(py)
        })
        .method("_present_extensions($self)", |py, node, _| {
            let present = node.present_fields().into_iter().filter(|field| field.is_extension());
            Ok(PyList::new(py, present.map(|field| field.number).collect::<Vec<_>>())?.into_any())
        })
}

fn only(node: &Node, arguments: &Arguments<'_, '_>) -> PyResult<&'static Field> {
    numbered(node, arguments.required(["number"])?[0])
}

fn numbered(node: &Node, number: &Object<'_>) -> PyResult<&'static Field> {
    let number = number.extract()?;
    node.ty.extension(number).ok_or_else(|| PyKeyError::new_err(number))
}

/// Calls `make` with the number, the wire type and the data of each. A group's data is a list of the results.
pub fn list_unknown<'py>(make: &Object<'py>, fields: &[UnknownField]) -> ObjectResult<'py> {
    let (py, list) = (make.py(), PyList::empty(make.py()));
    for field in fields {
        let data = match &field.data {
            UnknownData::Number(number) => number.into_pyobject(py)?.into_any(),
            UnknownData::Bytes(bytes) => new_bytes(py, bytes)?,
            UnknownData::Group(fields) => list_unknown(make, fields)?,
        };
        list.append(make.call1((field.number, field.wire_type as u8, data))?)?;
    }
    Ok(list.into_any())
}
