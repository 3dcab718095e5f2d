//! Equality as upb has it: floats compare by their bits, and unknown fields count.

use std::ptr;
use std::rc::Rc;

use super::blob::Form;
use super::list::{Items, List};
use super::map::Map;
use super::node::Node;
use super::schema::{Field, MessageType};
use super::tokens::Tokens;
use super::value::{Entries, Value};
use crate::wire::WireType;

impl Node {
    /// `other` must be of this message's type.
    pub fn equals(self: &Rc<Self>, other: &Rc<Self>) -> bool {
        Rc::ptr_eq(self, other)
            || compare_wire(Some(self.ty), &Value::Node(self.clone()), &Value::Node(other.clone()))
                .unwrap_or_else(|| self.peek(|ours| other.peek(|theirs| equal_entries(ours, theirs))))
    }
}

/// The answer, if it can be had without opening anything.
fn compare_wire(ty: Option<&MessageType>, a: &Value, b: &Value) -> Option<bool> {
    let (a, b) = (a.wire()?, b.wire()?);
    let same = a.bytes() == b.bytes();
    // Without maps or unknown fields, a value has one regular form.
    let unique = a.form().max(b.form()) == Form::Regular && !ty.is_some_and(|ty| ty.is_map_entry || ty.reaches_map());
    (same || unique).then_some(same)
}

fn equal_entries(a: &Entries, b: &Entries) -> bool {
    let mut theirs = b.present();
    a.present().all(|a| theirs.next().is_some_and(|b| ptr::eq(a.field, b.field) && equal(a.field, &a.value, &b.value)))
        && theirs.next().is_none()
}

fn equal(field: &'static Field, a: &Value, b: &Value) -> bool {
    compare_wire(field.message, a, b).unwrap_or_else(|| match (a, b) {
        (Value::Bits(a), Value::Bits(b)) => a == b,
        (Value::Blob(a), Value::Blob(b)) => a == b,
        (Value::Unknown(a), Value::Unknown(b)) => a == b || unknown_fields(a) == unknown_fields(b),
        (Value::Run(run), other) | (other, Value::Run(run)) => equal(field, &Value::of_run(field, run), other),
        (Value::List(a), Value::List(b)) => equal_lists(a, b),
        (Value::Map(a), Value::Map(b)) => equal_maps(a, b),
        _ => a.peek(field, |a| b.peek(field, |b| equal_entries(a, b))),
    })
}

fn equal_lists(a: &List, b: &List) -> bool {
    match (&*a.items.borrow(), &*b.items.borrow()) {
        (Items::Numbers(ours), Items::Numbers(theirs)) => ours == theirs,
        (Items::Values(ours), Items::Values(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| equal(a.field, ours, theirs))
        }
        _ => false,
    }
}

fn equal_maps(a: &Map, b: &Map) -> bool {
    let (field, a, b) = (a.field.entry_fields().1, a.pairs.borrow(), b.pairs.borrow());
    a.len() == b.len()
        && a.iter().all(|(key, value)| b.find(key).is_some_and(|index| equal(field, value, b.at(index).1)))
}

#[derive(PartialEq)]
enum UnknownValue<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Group(Vec<(u32, Self)>),
}

/// Sorted by key: the order of different fields does not matter, nor does the padding of a varint.
fn unknown_fields(data: &[u8]) -> Vec<(u32, UnknownValue<'_>)> {
    let mut fields = Vec::new();
    for token in Tokens::new(data) {
        let value = if token.is(WireType::Len) {
            UnknownValue::Bytes(&data[token.contents])
        } else if token.is(WireType::StartGroup) {
            UnknownValue::Group(unknown_fields(&data[token.contents]))
        } else {
            UnknownValue::Number(token.number)
        };
        fields.push((token.key, value));
    }
    fields.sort_by_key(|field| field.0);
    fields
}
