//! Which class goes with which message type or container.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::object::{ClassOf, Object, Reply};
use super::payloads::{ListIterator, MapIterator, MapView};
use crate::message::{List, Map, MessageType, Node, Rc};

/// The classes that do not depend on a schema.
pub struct Classes {
    /// The base of every message class.
    pub message: ClassOf<Rc<Node>>,
    pub scalar_list: ClassOf<Rc<List>>,
    pub message_list: ClassOf<Rc<List>>,
    pub list_iterator: ClassOf<ListIterator>,
    pub scalar_map: ClassOf<Rc<Map>>,
    pub message_map: ClassOf<Rc<Map>>,
    /// Indexed by [`super::payloads::Part`].
    pub map_views: [ClassOf<MapView>; 3],
    pub map_iterator: ClassOf<MapIterator>,
}

pub static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();

#[inline(always)]
pub fn classes(py: Python<'_>) -> &'static Classes {
    CLASSES.get(py).expect("they are made before any message class")
}

pub fn add(ty: &'static MessageType, class: ClassOf<Rc<Node>>) -> PyResult<()> {
    ty.binding.set(Box::new(class)).map_err(|_| PyTypeError::new_err(format!("{} has a class", ty.full_name)))
}

#[inline(always)]
pub fn class_of(ty: &MessageType) -> PyResult<&ClassOf<Rc<Node>>> {
    let class = OnceLock::get(&ty.binding).and_then(|class| class.downcast_ref());
    class.ok_or_else(|| PyTypeError::new_err(format!("{} has no class yet", ty.full_name)))
}

/// The message in `object`, whose lock the caller may not have.
#[inline]
pub fn message_of<'a>(object: &'a Object<'_>) -> Option<&'a Rc<Node>> {
    CLASSES.get(object.py())?.message.payload(object)
}

#[inline(always)]
pub fn wrap_message(py: Python<'_>, node: Rc<Node>) -> Reply<'_> {
    class_of(node.ty)?.wrap(py, node)
}

#[inline(always)]
pub fn wrap_list(py: Python<'_>, list: Rc<List>) -> Reply<'_> {
    let classes = classes(py);
    if list.field.message.is_some() { &classes.message_list } else { &classes.scalar_list }.wrap(py, list)
}

#[inline(always)]
pub fn wrap_map(py: Python<'_>, map: Rc<Map>) -> Reply<'_> {
    let classes = classes(py);
    if map.field.entry_fields().1.message.is_some() { &classes.message_map } else { &classes.scalar_map }.wrap(py, map)
}
