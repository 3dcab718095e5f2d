//! Turns valid wire data into values, one level at a time.

use super::blob::{Blob, Form, Span};
use super::counted::Rc;
use super::memory::{append, push};
use super::message_set::{self, Item};
use super::numbers::append_packed;
use super::place::Place;
use super::schema::{Field, MessageType, Shape, UNKNOWN};
use super::tree::{Entries, Items, Link, List, Map, Value};
use super::write::write_rejected_entry;
use crate::wire::{Reader, Token, WireType};

/// A span with its bytes at hand, so that what is read from them can refer to it.
#[derive(Clone, Copy)]
pub(super) struct Data<'a> {
    pub span: &'a Span,
    pub bytes: &'a [u8],
}

impl<'a> Data<'a> {
    #[inline(always)]
    pub fn of(span: &'a Span) -> Self {
        Self { span, bytes: span.bytes() }
    }

    #[inline(always)]
    pub fn part(self, part: &[u8]) -> Span {
        self.span.part(self.bytes, part)
    }

    /// The value of a token that is not a packed run.
    #[inline(always)]
    pub fn value(self, field: &Field, token: &Token) -> Value {
        if field.message.is_some() {
            Value::Unopened(self.part(token.raw))
        } else if token.is(WireType::Len) {
            Value::Blob(Blob::Shared(self.part(token.raw)))
        } else {
            Value::Bits(field.decode(token.number))
        }
    }

    /// The key and the value in a regular entry of a map.
    #[inline(always)]
    pub fn pair(self, map: &Field, entry: &Token) -> (Blob, Value) {
        let ((key_field, value_field), mut parts) = (map.entry_fields(), Reader::new(entry.raw));
        let key = self.value(key_field, &parts.valid_token().expect("a regular entry has a key"));
        (Map::key_of(key), self.value(value_field, &parts.valid_token().expect("a regular entry has a value")))
    }
}

impl Entries {
    #[inline(always)]
    pub fn of_wire(ty: &MessageType, span: &Span, place: Place) -> Self {
        let mut entries = Self::default();
        entries.merge_wire(ty, span, place);
        entries
    }

    /// Merges a serialized message into these fields of a message at `place`.
    #[inline]
    pub fn merge_wire(&mut self, ty: &MessageType, span: &Span, place: Place) {
        if span.form() == Form::Irregular {
            self.merge_irregular(ty, Data::of(span), place);
        } else if self.0.is_empty() {
            self.open_regular(ty, span);
        } else {
            self.merge_all(Self::of_wire(ty, span, place), place);
        }
    }

    /// In regular data each field comes once, in order, and unknown fields come last.
    #[inline(always)]
    pub fn open_regular(&mut self, ty: &MessageType, span: &Span) {
        let data = Data::of(span);
        let (table, mut reader) = (ty.table(), Reader::new(data.bytes));
        while let start @ [_, ..] = reader.rest() {
            let token = reader.valid_token().expect("there is more");
            let field =
                table.numbered(token.key >> 3).or_else(|| ty.extension_in(data.span.generation(), token.key >> 3));
            let Some(field) = field.filter(|field| field.key == token.key) else {
                return append(self.unknown(), start);
            };
            if field.is_singular() {
                self.insert(self.0.len(), field, || data.value(field, &token));
            } else {
                reader.skip_valid_run(token.key);
                self.insert(self.0.len(), field, || Value::Run(data.part(reader.since(start))));
            }
        }
    }

    #[inline(never)]
    fn merge_irregular(&mut self, ty: &MessageType, data: Data, place: Place) {
        let (mut unknown, generation) = (Vec::new(), data.span.generation());
        for token in Reader::new(data.bytes).valid_tokens() {
            match ty.for_key(generation, token.key) {
                None if ty.is_message_set && token.key == message_set::START_KEY => {
                    let Some(item) = Item::of(&token) else { continue };
                    match ty.extension_in(generation, item.number) {
                        Some(field) => self.merge(field, Value::Unopened(data.part(item.message)), place),
                        None => item.write(&mut unknown),
                    }
                }
                None => append(&mut unknown, token.whole),
                Some(field) if !token.is(WireType::Len) && !field.admits(token.number) => {
                    append(&mut unknown, token.whole)
                }
                Some(field) if field.is_singular() => self.merge(field, data.value(field, &token), place),
                Some(field) if field.shape == Shape::Repeated => {
                    let list = self.merged_list(field, place);
                    list.items.borrow_mut().append_token(field, data, &token, &mut unknown);
                }
                Some(field) => {
                    let entry = Self::of_wire(field.message_type(), &data.part(token.raw), place);
                    self.merge_entry(field, entry, place, &mut unknown);
                }
            }
        }
        if !unknown.is_empty() {
            self.merge(&UNKNOWN, Value::Unknown(unknown.into()), place);
        }
    }

    /// Like upb, keeps the whole of an entry among the unknown fields if any part of it is unknown.
    fn merge_entry(&mut self, field: &'static Field, entry: Self, place: Place, unknown: &mut Vec<u8>) {
        if entry.get(&UNKNOWN).is_some() {
            return write_rejected_entry(field, &entry, unknown);
        }
        let part = |part| entry.get(part).map_or_else(|| Value::default_of(part), |found| found.value.clone());
        let (key_field, value_field) = field.entry_fields();
        self.merged_map(field, place).insert(Map::key_of(part(key_field)), part(value_field));
    }
}

impl Items {
    #[inline(always)]
    fn append_token(&mut self, field: &Field, data: Data, token: &Token, unknown: &mut Vec<u8>) {
        match self {
            Self::Numbers(numbers) if token.is(WireType::Len) => append_packed(numbers, field, token.raw, unknown),
            _ => self.push(field, data.value(field, token)),
        }
    }
}

impl List {
    pub(super) fn of_run(field: &'static Field, run: &Span, link: impl FnOnce() -> Link) -> Rc<Self> {
        let (list, data) = (Self::new(field, link), Data::of(run));
        let mut reader = Reader::new(data.bytes);
        match &mut *list.items.borrow_mut() {
            Items::Values(values) => {
                while let Some(token) = reader.valid_token() {
                    push(values, data.value(field, &token));
                }
            }
            items => {
                while let Some(token) = reader.valid_token() {
                    items.append_token(field, data, &token, &mut Vec::new());
                }
            }
        }
        list
    }
}

impl Map {
    pub(super) fn of_run(field: &'static Field, run: &Span, link: impl FnOnce() -> Link) -> Rc<Self> {
        let (map, data) = (Self::new(field, link), Data::of(run));
        let (mut pairs, mut reader) = (map.pairs.borrow_mut(), Reader::new(data.bytes));
        while let Some(entry) = reader.valid_token() {
            let (key, value) = data.pair(field, &entry);
            pairs.push(key, value);
        }
        drop(pairs);
        map
    }
}

impl Value {
    /// Opens a repeated field in place.
    #[inline(always)]
    pub(super) fn list(&mut self, field: &'static Field, link: impl FnOnce() -> Link) -> &Rc<List> {
        if let Self::Run(run) = self {
            let opened = List::of_run(field, run, link);
            self.replace_span(Self::List(opened));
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
            let opened = Map::of_run(field, run, link);
            self.replace_span(Self::Map(opened));
        }
        match self {
            Self::Map(map) => map,
            _ => unreachable!("a map field holds a map"),
        }
    }

    /// A run opened for the time being, for whoever must look inside but keeps nothing.
    pub(super) fn of_run(field: &'static Field, run: &Span) -> Self {
        match field.shape {
            Shape::Map => Self::Map(Map::of_run(field, run, || Link::new(Place::default()))),
            _ => Self::List(List::of_run(field, run, || Link::new(Place::default()))),
        }
    }
}
