//! Equality as upb has it: floats compare by their bits, and unknown fields count.
//!
//! Canonical data is compared where it lies, and is read no further than the first difference.

use std::ptr;

use super::memory::Rc;
use super::parse::{Canonicity, Span, load};
use super::schema::{Field, MessageType, Shape, wire_type};
use super::tree::{Data, Entries, Items, Link, Map, Node, RepeatedField, Value};
use super::unknown::equal_unknown;
use crate::wire::{Reader, Token, WireType, varint};

impl Node {
    /// `other` must be of this message's type.
    pub fn equals(self: &Rc<Self>, other: &Rc<Self>) -> bool {
        Rc::ptr_eq(self, other) || equal_messages(self.ty, &Value::Node(self.clone()), &Value::Node(other.clone()))
    }
}

fn equal_messages(ty: &MessageType, a: &Value, b: &Value) -> bool {
    let is_canonical = |span: &Span| span.canonicity() != Canonicity::NonCanonical;
    let against = |span: &Span, open: &Value| {
        let mut wire = Cursor::new(ty, span);
        open.peek(ty, |entries| entries.present().all(|entry| wire.takes(entry.field, &entry.value))) && wire.is_done()
    };
    match (a.wire(), b.wire()) {
        (Some(a), Some(b)) if a.bytes() == b.bytes() => true,
        // Without maps or unknown fields, a value has one canonical form.
        (Some(a), Some(b)) if a.canonicity().max(b.canonicity()) == Canonicity::Canonical && !ty.needs_sorting() => {
            false
        }
        (Some(a), Some(b)) if is_canonical(&a) && is_canonical(&b) => {
            let mut wire = Cursor::new(ty, &a);
            wire.takes_all(Cursor::new(ty, &b)) && wire.is_done()
        }
        (Some(a), _) if is_canonical(&a) => against(&a, b),
        (_, Some(b)) if is_canonical(&b) => against(&b, a),
        _ => a.peek(ty, |a| b.peek(ty, |b| equal_entries(ty, a, b))),
    }
}

fn equal_entries(ty: &MessageType, a: &Entries, b: &Entries) -> bool {
    let mut theirs = b.present();
    a.present().all(|a| {
        theirs.next().is_some_and(|b| {
            ptr::eq(a.field, b.field)
                && match (&a.value, &b.value) {
                    (Value::Run(run), other) | (other, Value::Run(run)) => {
                        let mut wire = Cursor::new(ty, run);
                        wire.takes(a.field, other) && wire.is_done()
                    }
                    (ours, theirs) => equal(a.field, ours, theirs),
                }
        })
    }) && theirs.next().is_none()
}

/// Neither is a run.
fn equal(field: &Field, a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Bits(a), Value::Bits(b)) => a == b,
        (Value::Blob(a), Value::Blob(b)) => a == b,
        (Value::Unknown(a), Value::Unknown(b)) => equal_unknown(a, b),
        (Value::List(a), Value::List(b)) => equal_lists(a, b),
        (Value::Map(a), Value::Map(b)) => equal_maps(a, b),
        _ => equal_messages(field.message_type(), a, b),
    }
}

fn equal_lists(a: &RepeatedField, b: &RepeatedField) -> bool {
    match (&*a.items.borrow(), &*b.items.borrow()) {
        (Items::Numbers(ours), Items::Numbers(theirs)) => ours == theirs,
        (Items::Values(ours), Items::Values(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| equal(a.field, ours, theirs))
        }
        _ => false,
    }
}

fn equal_maps(a: &Map, b: &Map) -> bool {
    a.len() == b.len() && a.pairs.borrow().iter().all(|(key, value)| has_pair(b, key, value))
}

fn has_pair(map: &Map, key: &[u8], value: &Value) -> bool {
    let pairs = map.pairs.borrow();
    pairs.find(key).is_some_and(|index| equal(map.field.entry_fields().1, value, pairs.at(index).1))
}

/// A position in canonical fields of a message. It "takes" a value if that is what comes next.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    ty: &'a MessageType,
    data: Data<'a>,
    reader: Reader<'a>,
}

impl<'a> Cursor<'a> {
    fn new(ty: &'a MessageType, span: &'a Span) -> Self {
        let data = Data::of(span);
        Self { ty, data, reader: Reader::new(data.bytes) }
    }

    fn is_done(&self) -> bool {
        self.reader.rest().is_empty()
    }

    /// The field that comes next. `None` where only unknown fields are left, or nothing.
    fn field(&self) -> Option<&'static Field> {
        self.ty.for_key(self.data.span.generation(), { self.reader }.key().ok()?)
    }

    /// The next token, if it is of `field`.
    fn next(&mut self, field: &Field) -> Option<Token<'a>> {
        self.field().filter(|&next| ptr::eq(next, field)).and_then(|_| self.reader.valid_token())
    }

    fn takes(&mut self, field: &'static Field, value: &Value) -> bool {
        match value {
            Value::Run(run) => self.takes_all(Cursor::new(self.ty, run)),
            Value::Unknown(bytes) => self.takes_unknown(bytes),
            Value::List(list) => self.takes_list(list),
            Value::Map(map) => self.takes_map(map),
            _ => self.next(field).is_some_and(|token| equal(field, value, &self.data.value(field, &token))),
        }
    }

    fn takes_unknown(&mut self, bytes: &[u8]) -> bool {
        self.field().is_none() && equal_unknown(std::mem::replace(&mut self.reader, Reader::new(&[])).rest(), bytes)
    }

    fn takes_list(&mut self, list: &RepeatedField) -> bool {
        let field = list.field;
        match &*list.items.borrow() {
            Items::Values(values) => values.iter().all(|value| self.takes(field, value)),
            Items::Numbers(array) => {
                let mut numbers = array.chunks_exact(field.width()).map(|element| load(field, element));
                if !field.packed {
                    return numbers.all(|bits| self.takes(field, &Value::Bits(bits)));
                }
                self.next(field).is_some_and(|Token { raw: mut run, .. }| match wire_type(field.kind) {
                    WireType::Varint => {
                        numbers.all(|bits| varint::read(&mut run) == Ok(field.encode(bits))) && run.is_empty()
                    }
                    _ => *run == **array,
                })
            }
        }
    }

    /// No key repeats in canonical data, so counting the entries finds any that are missing.
    fn takes_map(&mut self, map: &Map) -> bool {
        (0..map.len()).all(|_| {
            let pair = self.next(map.field).map(|entry| self.data.pair(map.field, &entry));
            pair.is_some_and(|(key, value)| has_pair(map, &key, &value))
        })
    }

    /// Takes all that is left of `other`.
    fn takes_all(&mut self, mut other: Cursor) -> bool {
        while let Some(field) = other.field() {
            let (ours_from, theirs_from) = (*self, other.reader.rest());
            let (Some(ours), Some(theirs)) = (self.next(field), other.next(field)) else { return false };
            let is_equal = if ours.raw == theirs.raw || field.message.is_none() {
                ours.raw == theirs.raw
            } else if field.shape != Shape::Map {
                equal(field, &self.data.value(field, &ours), &other.data.value(field, &theirs))
            } else {
                let (ours, theirs) = (self.data.pair(field, &ours), other.data.pair(field, &theirs));
                if ours.0 == theirs.0 {
                    equal(field.entry_fields().1, &ours.1, &theirs.1)
                } else {
                    // From here on the keys may be in any order.
                    other.reader.skip_valid_run(field.key);
                    let rest = other.data.part(other.reader.since(theirs_from));
                    *self = ours_from;
                    self.takes_map(&Map::of_run(field, &rest, Link::default()))
                }
            };
            if !is_equal {
                return false;
            }
        }
        other.is_done() || self.takes_unknown(other.reader.rest())
    }
}
