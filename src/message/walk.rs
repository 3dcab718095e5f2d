//! Passes over a whole tree, to find missing fields and to discard unknown ones.

use std::fmt::Write as _;
use std::ptr;

use super::format::text::scalar_text;
use super::parse::{Canonicity, Span};
use super::schema::{Field, MessageType, Shape, UNKNOWN};
use super::tree::{Entries, Entry, Items, Link, Map, Node, Place, Value};

impl Node {
    /// Shows `read` the fields. What has to be opened for that does not stay open.
    pub(super) fn peek<R>(&self, read: impl FnOnce(&Entries) -> R) -> R {
        match self.unopened() {
            Some(span) => read(&Entries::of_wire(self.ty, &span, Place::default())),
            None => read(&self.entries.borrow()),
        }
    }

    /// The paths of the required fields that are not set.
    #[inline]
    pub fn missing_fields(&self) -> Vec<String> {
        let mut missing = Vec::new();
        if self.ty.reaches_required() {
            self.peek(|entries| find_missing(self.ty, entries, &mut String::new(), &mut missing));
        }
        missing
    }

    pub fn discard_unknown(&self) {
        if self.link.is_stub() || self.wire().is_some_and(|span| span.canonicity() == Canonicity::Canonical) {
            return;
        }
        let mut entries = self.entries_mut();
        entries.0.retain(|entry| !ptr::eq(entry.field, &UNKNOWN));
        for entry in entries.0.iter_mut().filter(|entry| entry.field.message.is_some()) {
            entry.value.discard_unknown(entry.field, self.place());
        }
    }
}

impl Value {
    /// [`Node::peek`] for a message of this type.
    pub(super) fn peek<R>(&self, ty: &MessageType, read: impl FnOnce(&Entries) -> R) -> R {
        match self {
            Self::Unopened(span) => read(&Entries::of_wire(ty, span, Place::default())),
            Self::Node(node) => node.peek(read),
            _ => unreachable!("a message field holds messages"),
        }
    }

    /// The wire data of a message or a container that has not changed since it was parsed.
    pub(super) fn wire(&self) -> Option<Span> {
        match self {
            Self::Unopened(span) | Self::Run(span) => Some(span.clone()),
            Self::Node(node) => node.wire(),
            _ => None,
        }
    }

    fn discard_unknown(&mut self, field: &'static Field, place: Place) {
        if self.wire().is_some_and(|span| span.canonicity() == Canonicity::Canonical) {
            return;
        }
        if let Self::Unopened(_) | Self::Node(_) = self {
            self.node(field, || Link::new(place.deeper())).discard_unknown();
        } else if field.shape == Shape::Map {
            let mut pairs = self.map(field, || Link::new(place)).pairs.borrow_mut();
            let value_field = field.entry_fields().1;
            for index in (0..pairs.len()).filter(|_| value_field.message.is_some()) {
                pairs.value_mut(index).discard_unknown(value_field, place);
            }
        } else if let Items::Values(values) = &mut *self.list(field, || Link::new(place)).items.borrow_mut() {
            values.iter_mut().for_each(|value| value.discard_unknown(field, place));
        }
    }
}

fn find_missing(ty: &MessageType, entries: &Entries, path: &mut String, missing: &mut Vec<String>) {
    let unset = |field: &&Field| field.required && !entries.get(field).is_some_and(Entry::is_present);
    missing.extend(ty.fields().iter().filter(unset).map(|field| format!("{path}{}", field.name)));
    for entry in entries.present().filter(|entry| entry.field.message.is_some_and(MessageType::reaches_required)) {
        let len = path.len();
        path.push_str(entry.field.name.rsplit('.').next().unwrap_or_default());
        find_missing_within(entry.field, &entry.value, path, missing);
        path.truncate(len);
    }
}

fn find_missing_within(field: &'static Field, value: &Value, path: &mut String, missing: &mut Vec<String>) {
    let len = path.len();
    match value {
        Value::Run(run) => find_missing_within(field, &Value::of_run(field, run), path, missing),
        Value::List(list) => {
            for index in 0..list.len() {
                path.truncate(len);
                let _ = write!(path, "[{index}]");
                list.read(index, |element| find_missing_within(field, element, path, missing));
            }
        }
        Value::Map(map) => {
            let (key_field, value_field) = field.entry_fields();
            for (key, value) in map.pairs.borrow().iter() {
                path.truncate(len);
                let _ = write!(path, "[{}]", scalar_text(key_field, &Map::key_value(key_field, key)));
                find_missing_within(value_field, value, path, missing);
            }
        }
        _ => {
            path.push('.');
            value.peek(field.message_type(), |entries| find_missing(field.message_type(), entries, path, missing));
        }
    }
}
