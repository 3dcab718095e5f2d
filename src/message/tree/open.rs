//! Turns valid wire data into values, one level at a time.

use std::convert::Infallible;

use super::place::Place;
use super::{Entries, Entry, Items, Link, Map, RepeatedField, Value};
use crate::message::memory::{Rc, append, push};
use crate::message::parse::message_set::{self, Item};
use crate::message::parse::{Blob, Canonicity, Span, append_packed};
use crate::message::schema::{Field, MessageType, Shape, UNKNOWN};
use crate::message::write::write_rejected_entry;
use crate::wire::{Reader, Token, WireType};

/// A span with its bytes, from which values are made that share its buffer.
#[derive(Clone, Copy)]
pub(crate) struct Data<'a> {
    pub span: &'a Span,
    pub bytes: &'a [u8],
}

impl<'a> Data<'a> {
    pub fn of(span: &'a Span) -> Self {
        Self { span, bytes: span.bytes() }
    }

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

    /// Visits the fields of canonical data, in which each comes once and in order. Returns the unknown
    /// fields, which come last.
    #[inline(always)]
    pub fn for_each_field<E>(
        self,
        ty: &MessageType,
        mut visit: impl FnMut(&'static Field, Value) -> Result<(), E>,
    ) -> Result<&'a [u8], E> {
        let (table, mut reader) = (ty.table(), Reader::new(self.bytes));
        while let start @ [_, ..] = reader.rest() {
            let token = reader.valid_token().expect("there is more");
            let field =
                table.numbered(token.key >> 3).or_else(|| ty.extension_in(self.span.generation(), token.key >> 3));
            let Some(field) = field.filter(|field| field.key == token.key) else { return Ok(start) };
            let value = if field.is_singular() {
                self.value(field, &token)
            } else {
                reader.skip_valid_run(token.key);
                Value::Run(self.part(reader.since(start)))
            };
            visit(field, value)?;
        }
        Ok(&[])
    }

    /// The key and the value in a canonical entry of a map.
    pub fn pair(self, map: &Field, entry: &Token) -> (Blob, Value) {
        let ((key_field, value_field), mut parts) = (map.entry_fields(), Reader::new(entry.raw));
        let key = self.value(key_field, &parts.valid_token().expect("a canonical entry has a key"));
        (Map::key_of(key), self.value(value_field, &parts.valid_token().expect("a canonical entry has a value")))
    }
}

impl Entries {
    pub fn of_wire(ty: &MessageType, span: &Span, place: Place) -> Self {
        let mut entries = Self::default();
        entries.merge_wire(ty, span, place);
        entries
    }

    /// Merges a serialized message into these fields of a message at `place`.
    #[inline]
    pub fn merge_wire(&mut self, ty: &MessageType, span: &Span, place: Place) {
        if span.canonicity() == Canonicity::NonCanonical {
            self.merge_non_canonical(ty, Data::of(span), place);
        } else if self.0.is_empty() {
            self.open_canonical(ty, span);
        } else {
            self.merge_all(Self::of_wire(ty, span, place), place);
        }
    }

    #[inline(always)]
    pub fn open_canonical(&mut self, ty: &MessageType, span: &Span) {
        let Ok(unknown) = Data::of(span).for_each_field(ty, |field, value| {
            self.0.push(Entry { field, value });
            Ok::<_, Infallible>(())
        });
        if !unknown.is_empty() {
            append(self.unknown(), unknown);
        }
    }

    #[inline(never)]
    fn merge_non_canonical(&mut self, ty: &MessageType, data: Data, place: Place) {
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
    fn append_token(&mut self, field: &Field, data: Data, token: &Token, unknown: &mut Vec<u8>) {
        match self {
            Self::Numbers(numbers) if token.is(WireType::Len) => append_packed(numbers, field, token.raw, unknown),
            _ => self.push(field, data.value(field, token)),
        }
    }
}

impl RepeatedField {
    pub(crate) fn of_run(field: &'static Field, run: &Span, link: Link) -> Rc<Self> {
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
    pub(crate) fn of_run(field: &'static Field, run: &Span, link: Link) -> Rc<Self> {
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
    pub(crate) fn list(&mut self, field: &'static Field, link: impl FnOnce() -> Link) -> &Rc<RepeatedField> {
        if let Self::Run(run) = self {
            *self = Self::List(RepeatedField::of_run(field, run, link()));
        }
        match self {
            Self::List(list) => list,
            _ => unreachable!("a repeated field holds a list"),
        }
    }

    /// Opens a map in place.
    pub(crate) fn map(&mut self, field: &'static Field, link: impl FnOnce() -> Link) -> &Rc<Map> {
        if let Self::Run(run) = self {
            *self = Self::Map(Map::of_run(field, run, link()));
        }
        match self {
            Self::Map(map) => map,
            _ => unreachable!("a map field holds a map"),
        }
    }

    /// A temporary container for reading a run. It has no parent.
    pub(crate) fn of_run(field: &'static Field, run: &Span) -> Self {
        match field.shape {
            Shape::Map => Self::Map(Map::of_run(field, run, Link::default())),
            _ => Self::List(RepeatedField::of_run(field, run, Link::default())),
        }
    }
}
