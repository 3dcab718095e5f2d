//! Turns valid wire data into values, one level at a time.

use std::rc::Rc;

use super::blob::{Blob, Form, Span};
use super::link::Link;
use super::list::{Items, List, append_array};
use super::map::Map;
use super::memory::reserve;
use super::schema::{Field, MessageType, Shape, UNKNOWN, wire_type};
use super::tokens::{Token, Tokens};
use super::value::{Entries, Entry, Value};
use super::write::write_rejected_entry;
use crate::wire::{WireType, packed, varint};

/// The value of a token that is not a packed run.
#[inline(always)]
fn value_of(field: &Field, span: &Span, token: &Token) -> Value {
    if field.message.is_some() {
        Value::Unopened(span.slice(token.contents.clone()))
    } else if token.is(WireType::Len) {
        Value::Blob(Blob::Shared(span.slice(token.contents.clone())))
    } else {
        Value::Bits(field.decode(token.number))
    }
}

impl Entries {
    pub fn of_wire(ty: &MessageType, span: &Span, depth: u16) -> Self {
        let mut entries = Self::default();
        entries.merge_wire(ty, span, depth);
        entries
    }

    /// Merges a serialized message into these fields of a message at `depth`.
    #[inline]
    pub fn merge_wire(&mut self, ty: &MessageType, span: &Span, depth: u16) {
        if span.form() == Form::Irregular {
            self.merge_irregular(ty, span, depth);
        } else if self.0.is_empty() {
            self.open_regular(ty, span);
        } else {
            self.merge_all(Self::of_wire(ty, span, depth), depth);
        }
    }

    /// In regular data each field comes once, in order, and unknown fields come last.
    fn open_regular(&mut self, ty: &MessageType, span: &Span) {
        let (table, data) = (ty.table(), span.bytes());
        let mut tokens = Tokens::new(data);
        let mut next = tokens.next();
        while let Some(token) = next {
            let Some(field) = table.numbered(token.key >> 3).filter(|field| field.key == token.key) else {
                return self.unknown().extend_from_slice(&data[token.start..]);
            };
            next = tokens.next();
            let value = if field.is_singular() {
                value_of(field, span, &token)
            } else {
                while next.as_ref().is_some_and(|next| next.key == token.key) {
                    next = tokens.next();
                }
                Value::Run(span.slice(token.start..next.as_ref().map_or(data.len(), |next| next.start)))
            };
            if self.0.len() == self.0.inline_size() {
                // Straight to a size that few messages outgrow.
                self.0.grow(table.all.len().min(6));
            }
            self.0.push(Entry { field, value });
        }
    }

    #[inline(never)]
    fn merge_irregular(&mut self, ty: &MessageType, span: &Span, depth: u16) {
        let data = span.bytes();
        let mut unknown = Vec::new();
        for token in Tokens::new(data) {
            let raw = &data[token.start..token.end];
            match ty.table().for_key(token.key) {
                None => unknown.extend_from_slice(raw),
                Some(field) if !token.is(WireType::Len) && !field.admits(token.number) => {
                    unknown.extend_from_slice(raw)
                }
                Some(field) if field.is_singular() => self.merge(field, value_of(field, span, &token), depth),
                Some(field) if field.shape == Shape::Repeated => {
                    let list = self.merged_list(field, depth);
                    list.items.borrow_mut().append_token(field, span, &token, &mut unknown);
                }
                Some(field) => {
                    let entry = Self::of_wire(field.message_type(), &span.slice(token.contents), depth);
                    self.merge_entry(field, entry, depth, &mut unknown);
                }
            }
        }
        if !unknown.is_empty() {
            self.unknown().append(&mut unknown);
        }
    }

    /// Like upb, keeps the whole of an entry among the unknown fields if any part of it is unknown.
    fn merge_entry(&mut self, field: &'static Field, entry: Self, depth: u16, unknown: &mut Vec<u8>) {
        if entry.get(&UNKNOWN).is_some() {
            return write_rejected_entry(field, &entry, unknown);
        }
        let part = |part| entry.get(part).map_or_else(|| Value::default_of(part), |found| found.value.clone());
        let (key_field, value_field) = field.entry_fields();
        self.merged_map(field, depth).insert(Map::key_of(part(key_field)), part(value_field));
    }
}

impl Items {
    #[inline(always)]
    fn append_token(&mut self, field: &Field, span: &Span, token: &Token, unknown: &mut Vec<u8>) {
        if token.is(WireType::Len) && field.width() != 0 {
            self.append_packed(field, &span.bytes()[token.contents.clone()], unknown);
        } else {
            self.push(field, value_of(field, span, token));
        }
    }

    fn append_packed(&mut self, field: &Field, mut run: &[u8], unknown: &mut Vec<u8>) {
        let Self::Numbers(numbers) = self else { unreachable!("only numbers are packed") };
        if wire_type(field.kind) != WireType::Varint {
            return append_array(numbers, run);
        }
        let (width, mut end) = (field.width(), numbers.len());
        // Eight bytes are stored each time, and the next number overwrites those beyond the width.
        let room = packed::count(run) * width + 8 - width;
        reserve(numbers, room);
        numbers.resize(end + room, 0);
        let array = &mut **numbers;
        while let Ok(wire) = varint::read(&mut run) {
            if field.admits(wire) {
                array[end..end + 8].copy_from_slice(&field.decode(wire).to_le_bytes());
                end += width;
            } else {
                varint::write(u64::from(field.number) << 3, unknown);
                varint::write(wire, unknown);
            }
        }
        numbers.truncate(end);
    }
}

impl List {
    pub(super) fn of_run(field: &'static Field, run: &Span, link: Link) -> Rc<Self> {
        let list = Self::new(field, link);
        {
            let mut items = list.items.borrow_mut();
            for token in Tokens::new(run.bytes()) {
                items.append_token(field, run, &token, &mut Vec::new());
            }
        }
        list
    }
}

impl Map {
    pub(super) fn of_run(field: &'static Field, run: &Span, link: Link) -> Rc<Self> {
        let map = Self::new(field, link);
        let (key_field, value_field) = field.entry_fields();
        let data = run.bytes();
        {
            let mut pairs = map.pairs.borrow_mut();
            for Token { contents, .. } in Tokens::new(data) {
                let mut parts = Tokens::new(&data[contents.clone()]);
                let entry = run.slice(contents);
                let mut part = |field| value_of(field, &entry, &parts.next().expect("a regular entry has both parts"));
                pairs.push(Self::key_of(part(key_field)), part(value_field));
            }
        }
        map
    }
}

impl Value {
    /// Opens a repeated field in place.
    #[inline(always)]
    pub(super) fn list(&mut self, field: &'static Field, link: impl FnOnce() -> Link) -> &Rc<List> {
        if let Self::Run(run) = self {
            *self = Self::List(List::of_run(field, run, link()));
        }
        match self {
            Self::List(list) => list,
            _ => unreachable!("a repeated field holds a list"),
        }
    }

    /// Opens a map in place.
    #[inline(always)]
    pub(super) fn map(&mut self, field: &'static Field, link: impl FnOnce() -> Link) -> &Rc<Map> {
        if let Self::Run(run) = self {
            *self = Self::Map(Map::of_run(field, run, link()));
        }
        match self {
            Self::Map(map) => map,
            _ => unreachable!("a map field holds a map"),
        }
    }

    /// A run opened for the time being, for whoever must look inside but keeps nothing.
    pub(super) fn of_run(field: &'static Field, run: &Span) -> Self {
        match field.shape {
            Shape::Map => Self::Map(Map::of_run(field, run, Link::new(0))),
            _ => Self::List(List::of_run(field, run, Link::new(0))),
        }
    }
}
