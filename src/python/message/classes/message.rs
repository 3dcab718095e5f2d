//! The methods that every message has.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use super::extensions::list_unknown;
use super::fields;
use crate::message::{Field, MessageType, Node, Order, Rc, Shape};
use crate::python::bytes_object::{Pages, filled_bytes};
use crate::python::message::convert::{
    as_message, boolean, check, copy_for, field_named, init_all, integer, name_of, no_such, none, parse,
    require_message, storage_of, with_extensions,
};
use crate::python::message::cpython::{
    Arguments, Class, Object, ObjectResult, Payload, both_locked, locked, new_lock_id,
};
use crate::python::message::hooks;
use crate::python::message::registry::{class_of, wrap_message};
use crate::wire::MAX_MESSAGE_BYTES;

/// Each class gets its own copy of the methods, because CPython calls a method faster on the class that defines it.
pub fn class(ty: &'static MessageType) -> Class<Rc<Node>> {
    Class::<Rc<Node>>::new()
        .constructor(ty, |py, ty| wrap_message(py, Node::new(ty, new_lock_id())))
        .init(init_all)
        .equality(equality)
        .contains(has_field)
        .repr(text)
        .str(text)
        .class_method(ty, "FromString($type, s)", |ty, arguments| {
            let [data] = arguments.required(["s"])?;
            wrap_message(data.py(), parse(ty, data)?)
        })
        .method("ParseFromString($self, serialized)", |_, node, arguments| merge_wire(node, arguments, true))
        .method("MergeFromString($self, serialized)", |_, node, arguments| merge_wire(node, arguments, false))
        .method("SerializeToString($self, deterministic=None)", |py, node, arguments| {
            require_fields(py, node)?;
            serialize(py, node, arguments)
        })
        .method("SerializePartialToString($self, deterministic=None)", serialize)
        .method("ByteSize($self)", |py, node, arguments| {
            arguments.optional([])?;
            integer(py, node.serialize(Order::Stored).size())
        })
        .method("CopyFrom($self, other_msg)", copy_from)
        .method("MergeFrom($self, other_msg)", merge_from)
        .method("Clear($self)", |py, node, arguments| arguments.act(py, || node.clear()))
        .method("SetInParent($self)", |py, node, arguments| arguments.act(py, || node.touch()))
        .method("DiscardUnknownFields($self)", |py, node, arguments| {
            arguments.act(py, || {
                node.touch();
                node.discard_unknown();
            })
        })
        .method("HasField($self, field_name)", |py, node, arguments| {
            boolean(py, has_field(node, arguments.required(["field_name"])?[0])?)
        })
        .method("ClearField($self, field_name)", |py, node, arguments| {
            node.touch();
            if let Some(field) = field_or_case(node, arguments.required(["field_name"])?[0])? {
                node.clear_field(field);
            }
            none(py)
        })
        .method("WhichOneof($self, oneof_group)", |py, node, arguments| {
            let [name] = arguments.required(["oneof_group"])?;
            let oneof = node.ty.oneof_named(name_of(name)?).ok_or_else(|| no_such(node.ty, "oneof", name))?;
            node.which_oneof(oneof).map_or_else(|| none(py), |field| Ok(PyString::new(py, &field.name).into_any()))
        })
        .method("FindInitializationErrors($self)", |py, node, arguments| {
            arguments.optional([])?;
            Ok(PyList::new(py, node.missing_fields())?.into_any())
        })
        .method("ListFields($self)", list_fields)
        .method("_list_unknown($self, make)", |_, node, arguments| {
            let [make] = arguments.required(["make"])?;
            node.unknown_fields(|fields| list_unknown(make, fields))
        })
        .method("__copy__($self)", |py, node, _| copy(py, node))
        .method("__deepcopy__($self, memo=None)", |py, node, _| copy(py, node))
}

fn text<'py>(py: Python<'py>, node: &Rc<Node>) -> ObjectResult<'py> {
    PyString::from_bytes(py, node.text().as_bytes()).map(Bound::into_any)
}

fn copy<'py>(py: Python<'py>, node: &Node) -> ObjectResult<'py> {
    let copy = Node::new(node.ty, new_lock_id());
    copy.merge_copy(node.snapshot(copy.place())?);
    wrap_message(py, copy)
}

fn merge_from<'py>(py: Python<'py>, node: &Rc<Node>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let source = source(node, arguments)?;
    match locked(py, source.lock_id(), || source.reparsed_for_extensions()) {
        Some(data) => node.merge_parsed(with_extensions(py, node.ty, data)?),
        None => node.merge_copy(copy_for(py, &source, node.place())?),
    }
    none(py)
}

fn copy_from<'py>(py: Python<'py>, node: &Rc<Node>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let source = source(node, arguments)?;
    if !Rc::ptr_eq(node, &source) {
        match locked(py, source.lock_id(), || (!source.is_stub()).then(|| source.snapshot(node.place()))) {
            Some(copy) => node.replace_with(copy?),
            None => node.clear(),
        }
    }
    none(py)
}

fn list_fields<'py>(py: Python<'py>, node: &Rc<Node>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    arguments.optional([])?;
    let class = class_of(node.ty)?.bind(py);
    let descriptors = class.getattr(intern!(py, "_field_descriptors"))?.cast_into::<PyTuple>()?;
    let pairs = PyList::empty(py);
    for field in node.present_fields() {
        let descriptor = match field.is_extension() {
            true => class.call_method1(intern!(py, "_extension_handle"), (field.number,))?,
            false => descriptors.get_item(field.index)?,
        };
        pairs.append((descriptor, fields::get(py, node, field)?))?;
    }
    Ok(pairs.into_any())
}

fn source(node: &Node, arguments: &Arguments<'_, '_>) -> PyResult<Rc<Node>> {
    require_message(node.ty, arguments.required(["other_msg"])?[0])
}

fn merge_wire<'py>(node: &Node, arguments: &Arguments<'_, 'py>, clear: bool) -> ObjectResult<'py> {
    let [data] = arguments.required(["serialized"])?;
    let (py, input) = (data.py(), storage_of(data)?);
    let data = check(py, node.ty, input);
    if clear {
        node.clear()
    } else {
        node.touch()
    }
    let data = data?;
    let len = data.size();
    node.merge_parsed(data);
    integer(py, len)
}

fn require_fields(py: Python<'_>, node: &Node) -> PyResult<()> {
    match &*node.missing_fields() {
        [] => Ok(()),
        missing => Err(hooks::encode_error(py, node.ty, &format!("is missing required fields: {}", missing.join(",")))),
    }
}

fn serialize<'py>(py: Python<'py>, node: &Rc<Node>, arguments: &Arguments<'_, 'py>) -> ObjectResult<'py> {
    let [deterministic] = arguments.optional(["deterministic"])?;
    let sorted = deterministic.map_or(Ok(false), PyAnyMethods::is_truthy)?;
    let message = node.serialize(if sorted { Order::Sorted } else { Order::Stored });
    if message.size() > MAX_MESSAGE_BYTES {
        let problem = format!("takes {} bytes, which is over protobuf's limit of 2 GiB", message.size());
        return Err(hooks::encode_error(py, node.ty, &problem));
    }
    filled_bytes(py, message.size(), Pages::Ordinary, |out| {
        message.for_each_chunk(|chunk| out.put(chunk).expect("the chunks add up to the size"));
        Ok(())
    })
}

/// The field of this name, or the case of the oneof of this name.
fn field_or_case(node: &Node, name: &Object<'_>) -> PyResult<Option<&'static Field>> {
    match field_named(node.ty, name)? {
        Some(field) => Ok(Some(field)),
        None => {
            Ok(node.which_oneof(node.ty.oneof_named(name_of(name)?).ok_or_else(|| no_such(node.ty, "field", name))?))
        }
    }
}

fn has_field(node: &Rc<Node>, name: &Object<'_>) -> PyResult<bool> {
    match field_or_case(node, name)? {
        None => Ok(false),
        Some(field) if field.shape == Shape::Explicit => Ok(node.has(field)),
        Some(field) => {
            Err(PyValueError::new_err(format!("Field {}.{} does not have presence.", node.ty.full_name, field.name)))
        }
    }
}

fn equality<'py>(node: &Rc<Node>, other: &Object<'py>, wanted: bool) -> ObjectResult<'py> {
    let py = other.py();
    match as_message(node.ty, other)? {
        Some(other) => {
            boolean(py, both_locked(py, [node.lock_id(), other.lock_id()], || node.equals(&other)) == wanted)
        }
        None => {
            let message = locked(py, node.lock_id(), || wrap_message(py, node.clone()))?;
            hooks::call(py, "compare_native", (message, other, wanted))
        }
    }
}
