//! Which class goes with which message type or container.

use std::rc::Rc;
use std::sync::{LazyLock, OnceLock, RwLock};

use foldhash::HashMap;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::call::{Object, Reply};
use super::class::Class;
use super::object::{ClassOf, payloads};
use super::{map, repeated};
use crate::message::{Handle, List, Map, MessageType, Node};

/// The classes that do not depend on a schema.
pub struct Classes {
    pub scalar_list: ClassOf<Rc<List>>,
    pub message_list: ClassOf<Rc<List>>,
    pub list_iterator: ClassOf<repeated::Cursor>,
    pub scalar_map: ClassOf<Rc<Map>>,
    pub message_map: ClassOf<Rc<Map>>,
    /// Indexed by [`map::Part`].
    pub map_views: [ClassOf<map::View>; 3],
    pub map_iterator: ClassOf<map::Cursor>,
}

impl Classes {
    #[inline(always)]
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();
        CLASSES.get_or_try_init(py, || Self::build(py))
    }

    #[cold]
    fn build(py: Python<'_>) -> PyResult<Self> {
        let containers = py.import("tensorwire.pb2._containers")?;
        macro_rules! extending {
            ($name:literal, $class:expr) => {
                $class.build(py, $name, &[containers.getattr($name)?])?
            };
        }
        Ok(Self {
            scalar_list: extending!("RepeatedScalarContainer", repeated::scalar_class()),
            message_list: extending!("RepeatedCompositeContainer", repeated::message_class()),
            list_iterator: repeated::iterator_class().build(py, "RepeatedIterator", &[])?,
            scalar_map: extending!("ScalarMapContainer", map::class()),
            message_map: extending!("MessageMapContainer", map::class()),
            map_views: [
                extending!("KeysView", map::view_class()),
                extending!("ValuesView", map::view_class()),
                extending!("ItemsView", map::view_class()),
            ],
            map_iterator: map::iterator_class().build(py, "MapIterator", &[])?,
        })
    }
}

/// Each class by its address. Classes are never freed.
static TYPES: LazyLock<RwLock<HashMap<usize, &'static MessageType>>> = LazyLock::new(RwLock::default);

pub fn add(py: Python<'_>, ty: &'static MessageType, class: ClassOf<Rc<Node>>) -> PyResult<()> {
    let address = class.bind(py).as_ptr().addr();
    ty.binding.set(Box::new(class)).map_err(|_| PyTypeError::new_err(format!("{} has a class", ty.full_name)))?;
    TYPES.write().expect("nothing panics under this lock").insert(address, ty);
    Ok(())
}

#[inline]
pub fn type_of(class: &Object<'_>) -> PyResult<&'static MessageType> {
    let ty = TYPES.read().expect("nothing panics under this lock").get(&class.as_ptr().addr()).copied();
    ty.ok_or_else(|| PyTypeError::new_err(format!("{class} has no schema; use a class from a _pb2 module")))
}

#[inline(always)]
pub fn class_of(ty: &MessageType) -> PyResult<&ClassOf<Rc<Node>>> {
    let class = OnceLock::get(&ty.binding).and_then(|class| class.downcast_ref());
    class.ok_or_else(|| PyTypeError::new_err(format!("{} has no class yet", ty.full_name)))
}

#[inline(always)]
pub fn wrap_message(py: Python<'_>, node: Rc<Node>) -> Reply<'_> {
    class_of(node.ty)?.wrap(py, node)
}

#[inline(always)]
pub fn wrap_list(py: Python<'_>, list: Rc<List>) -> Reply<'_> {
    let classes = Classes::get(py)?;
    if list.field.message.is_some() { &classes.message_list } else { &classes.scalar_list }.wrap(py, list)
}

#[inline(always)]
pub fn wrap_map(py: Python<'_>, map: Rc<Map>) -> Reply<'_> {
    let classes = Classes::get(py)?;
    if map.field.entry_fields().1.message.is_some() { &classes.message_map } else { &classes.scalar_map }.wrap(py, map)
}

payloads!(Rc<Node>: Node::handle, Rc<List>: List::handle, Rc<Map>: Map::handle);
