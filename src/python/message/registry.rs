//! Which class goes with which message type or container.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use super::cpython::{ClassOf, Object, ObjectResult};
use super::payloads::{ListIterator, MapIterator, MapView};
use crate::message::{Field, Map, MessageType, Node, Rc, RepeatedField};

/// The classes that do not depend on a schema.
pub struct Classes {
    /// The base of every message class.
    pub message: ClassOf<Rc<Node>>,
    pub scalar_list: ClassOf<Rc<RepeatedField>>,
    pub message_list: ClassOf<Rc<RepeatedField>>,
    pub list_iterator: ClassOf<ListIterator>,
    pub scalar_map: ClassOf<Rc<Map>>,
    pub message_map: ClassOf<Rc<Map>>,
    /// Indexed by [`super::payloads::Part`].
    pub map_views: [ClassOf<MapView>; 3],
    pub map_iterator: ClassOf<MapIterator>,
}

pub static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();

pub fn classes(py: Python<'_>) -> &'static Classes {
    CLASSES.get(py).expect("they are made before any message class")
}

type Named = (Py<PyString>, &'static Field);

/// What a message type points to.
struct Binding {
    class: ClassOf<Rc<Node>>,
    /// A cache of fields, by the address of their interned name. Its length is a power of two.
    names: Box<[Option<Named>]>,
}

impl Binding {
    #[allow(unsafe_code)]
    fn of(ty: &MessageType) -> Option<&Self> {
        // SAFETY: only `add` sets the pointer, once, to a box that it leaks.
        unsafe { ty.binding.load(Acquire).cast::<Self>().as_ref() }
    }

    fn slot(&self, name: &Object<'_>) -> usize {
        (name.as_ptr().addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) & (self.names.len() - 1)
    }
}

pub fn add(py: Python<'_>, ty: &'static MessageType, class: ClassOf<Rc<Node>>) -> PyResult<()> {
    let names = (0..(4 * ty.fields().len()).next_power_of_two()).map(|_| None).collect();
    let mut binding = Box::new(Binding { class, names });
    for field in ty.fields() {
        let name = PyString::intern(py, &field.name);
        let slot = binding.slot(&name);
        binding.names[slot].get_or_insert((name.unbind(), field));
    }
    let result = ty.binding.compare_exchange(null_mut(), Box::into_raw(binding).cast(), AcqRel, Acquire);
    result.map(drop).map_err(|_| PyTypeError::new_err(format!("{} has a class", ty.full_name)))
}

pub fn class_of(ty: &MessageType) -> PyResult<&ClassOf<Rc<Node>>> {
    Binding::of(ty).map(|binding| &binding.class).ok_or_else(|| no_class(ty))
}

#[cold]
fn no_class(ty: &MessageType) -> PyErr {
    PyTypeError::new_err(format!("{} has no class yet", ty.full_name))
}

/// Looks `name` up in the cache. A field may exist even if this gives `None`.
pub fn field_by_identity(ty: &MessageType, name: &Object<'_>) -> Option<&'static Field> {
    let binding = Binding::of(ty)?;
    binding.names[binding.slot(name)].as_ref().filter(|known| known.0.is(name)).map(|known| known.1)
}

/// The message in `object`, whose lock the caller may not have.
#[inline]
pub fn message_of<'a>(object: &'a Object<'_>) -> Option<&'a Rc<Node>> {
    CLASSES.get(object.py())?.message.payload(object)
}

#[inline(always)]
pub fn wrap_message(py: Python<'_>, node: Rc<Node>) -> ObjectResult<'_> {
    class_of(node.ty)?.wrap(py, node)
}

#[inline(always)]
pub fn wrap_list(py: Python<'_>, list: Rc<RepeatedField>) -> ObjectResult<'_> {
    let classes = classes(py);
    if list.field.message.is_some() { &classes.message_list } else { &classes.scalar_list }.wrap(py, list)
}

pub fn wrap_map(py: Python<'_>, map: Rc<Map>) -> ObjectResult<'_> {
    let classes = classes(py);
    if map.field.entry_fields().1.message.is_some() { &classes.message_map } else { &classes.scalar_map }.wrap(py, map)
}
