//! The unknown fields of a message, one by one.

use smallvec::SmallVec;

use super::memory::{append, collect};
use super::parse::message_set::{self, Item};
use super::schema::MessageType;
use super::tree::Node;
use crate::wire::{Reader, WireType};

#[derive(PartialEq)]
pub struct UnknownField<'a> {
    pub number: u32,
    pub wire_type: WireType,
    pub data: UnknownData<'a>,
}

#[derive(PartialEq)]
pub enum UnknownData<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Group(Box<UnknownFields<'a>>),
}

pub type UnknownFields<'a> = SmallVec<[UnknownField<'a>; 1]>;

impl Node {
    /// Shows `read` the unknown fields, in order. Those of a MessageSet are its items.
    pub fn unknown_fields<R>(&self, read: impl FnOnce(&[UnknownField]) -> R) -> R {
        // A copy, so that `read` may do anything to the message.
        let mut bytes = Vec::new();
        append(&mut bytes, self.entries().unknown_bytes());
        read(&unknown_fields_of(self.ty, &bytes))
    }
}

pub(super) fn unknown_fields_of<'a>(ty: &MessageType, bytes: &'a [u8]) -> UnknownFields<'a> {
    if !ty.is_message_set {
        return split(bytes, false);
    }
    let items = Reader::new(bytes).valid_tokens().filter(|token| token.key == message_set::START_KEY);
    collect(items.filter_map(|token| Item::of(&token)).filter_map(|item| {
        let data = UnknownData::Bytes(item.message);
        (item.number != 0).then_some(UnknownField { number: item.number, wire_type: WireType::Len, data })
    }))
}

/// The fields in `bytes`, if they are valid wire data whose groups nest at most `depth` deep.
pub(super) fn embedded_fields(bytes: &[u8], depth: usize) -> Option<UnknownFields<'_>> {
    let mut reader = Reader::new(bytes);
    while reader.token(depth).ok()?.is_some() {}
    Some(split(bytes, false))
}

/// The order of different fields does not matter, nor does the padding of a varint.
pub(super) fn equal_unknown(a: &[u8], b: &[u8]) -> bool {
    a == b || split(a, true) == split(b, true)
}

fn split(data: &[u8], sorted: bool) -> UnknownFields<'_> {
    let mut fields: UnknownFields = collect(Reader::new(data).valid_tokens().map(|token| {
        let wire_type = WireType::of(token.key).expect("the data is valid");
        let data = match wire_type {
            WireType::Len => UnknownData::Bytes(token.raw),
            WireType::StartGroup => UnknownData::Group(Box::new(split(token.raw, sorted))),
            _ => UnknownData::Number(token.number),
        };
        UnknownField { number: token.key >> 3, wire_type, data }
    }));
    if sorted {
        fields.sort_by_key(|field| (field.number, field.wire_type as u8));
    }
    fields
}
