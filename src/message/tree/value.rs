//! The values of fields, and the sorted table of them that an open message is.

use std::ptr;

use super::{Entries, Entry, Link, Node, Value};
use crate::message::memory::Rc;
use crate::message::parse::{Blob, Span};
use crate::message::schema::{Field, Shape, UNKNOWN};

impl Value {
    /// What a field that is not repeated holds when nothing sets it.
    pub fn default_of(field: &Field) -> Self {
        match field.message {
            Some(_) => Self::Unopened(Span::empty()),
            None if field.width() == 0 => Self::Blob(Blob::copy_of(&field.default_bytes)),
            None => Self::Bits(field.default_bits),
        }
    }

    pub(crate) fn link(&self) -> Option<&Link> {
        match self {
            Self::Node(node) => Some(&node.link),
            Self::List(list) => Some(&list.link),
            Self::Map(map) => Some(&map.link),
            _ => None,
        }
    }

    pub(crate) fn is_stub(&self) -> bool {
        self.link().is_some_and(Link::is_stub)
    }

    /// A stub that has left its message must not make that message present.
    pub(crate) fn detach(&self) {
        self.link().filter(|link| link.is_stub()).map(Link::release);
    }

    /// Turns an unopened message into a `Node`, in place.
    pub(crate) fn node(&mut self, field: &Field, link: impl FnOnce() -> Link) -> &Rc<Node> {
        if let Self::Unopened(span) = self {
            *self = Self::Node(Rc::new(Node::with(field.message_type(), link(), Some(span.clone()))));
        }
        match self {
            Self::Node(node) => node,
            _ => unreachable!("a message field holds messages"),
        }
    }
}

impl Entry {
    /// Whether the field is set, in the sense of being serialized.
    #[inline(always)]
    pub fn is_present(&self) -> bool {
        match &self.value {
            Value::Bits(bits) => *bits != 0 || self.field.shape != Shape::Implicit,
            Value::Blob(blob) => self.field.shape != Shape::Implicit || !blob.is_empty(),
            Value::Node(node) => !node.link.is_stub(),
            Value::List(list) => !list.is_empty(),
            Value::Map(map) => !map.is_empty(),
            Value::Unopened(_) | Value::Run(_) | Value::Unknown(_) => true,
        }
    }
}

impl Entries {
    /// Where `field` is, or else where it would go.
    #[inline(always)]
    pub fn find(&self, field: &Field) -> Result<usize, usize> {
        let entries = &*self.0;
        if entries.len() > 8 {
            return entries.binary_search_by_key(&field.rank, |entry| entry.field.rank);
        }
        match entries.iter().position(|entry| entry.field.rank >= field.rank) {
            Some(index) if ptr::eq(entries[index].field, field) => Ok(index),
            Some(index) => Err(index),
            None => Err(entries.len()),
        }
    }

    pub fn get(&self, field: &Field) -> Option<&Entry> {
        self.find(field).ok().map(|index| &self.0[index])
    }

    pub fn slot(&mut self, field: &'static Field, make: impl FnOnce() -> Value) -> &mut Value {
        let index = match self.find(field) {
            Ok(index) => index,
            Err(index) => {
                self.insert(index, field, make());
                index
            }
        };
        &mut self.0[index].value
    }

    /// The schema bounds this growth, so it never unwinds.
    pub fn insert(&mut self, index: usize, field: &'static Field, value: Value) {
        self.0.insert(index, Entry { field, value });
    }

    /// Makes `field` the case of its oneof, if it is in one.
    #[inline(always)]
    pub fn select(&mut self, field: &Field) {
        if field.oneof.is_some()
            && let Some(index) = self.case(field.oneof, field)
        {
            self.0.remove(index);
        }
    }

    /// The member of a oneof that is set, other than `except`.
    #[inline]
    pub fn case(&self, oneof: Option<u16>, except: &Field) -> Option<usize> {
        self.0
            .iter()
            .position(|entry| entry.field.oneof == oneof && !ptr::eq(entry.field, except) && entry.is_present())
    }

    pub fn present(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.is_present())
    }

    pub fn unknown_bytes(&self) -> &[u8] {
        match self.0.last() {
            Some(Entry { value: Value::Unknown(bytes), .. }) => bytes,
            _ => &[],
        }
    }

    pub fn unknown(&mut self) -> &mut Vec<u8> {
        match self.slot(&UNKNOWN, || Value::Unknown(Box::default())) {
            Value::Unknown(bytes) => bytes,
            _ => unreachable!("nothing else is stored under UNKNOWN"),
        }
    }
}
