//! Serialization, in one pass and backwards, so that each length is known when it is written.
//! Large values stay where they are until the whole size is known, and are then copied once.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::blob::{Blob, Form, Span, Storage};
use super::list::{Items, List, load};
use super::map::Map;
use super::memory::with_capacity;
use super::node::{Node, State};
use super::schema::{Field, Kind, MessageType, wire_type};
use super::value::{Entries, Value};
use crate::wire::{Outline, REFERENCE, WireType, varint};

/// The largest scratch buffer that a thread keeps for its next message.
const MAX_SPARE: usize = 4 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The order of a map's entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Stored,
    /// Byte for byte as upb's deterministic mode.
    Sorted,
}

enum Piece {
    Span(Span),
    Numbers(Rc<List>),
}

/// A message's wire form. It refers to the message's lists, so use it before they change.
pub struct Serialized {
    /// Filled from the back, as far as `start`.
    scratch: Vec<u8>,
    start: usize,
    /// Each with the number of scratch bytes that follow it.
    pieces: Vec<(usize, Piece)>,
    pieces_len: usize,
    order: Order,
    /// Set when writing an outline.
    references: Option<Vec<Bytes>>,
    /// Whether unopened data may be copied at all; the audit turns this off.
    copies: bool,
    form: Form,
}

impl Node {
    pub fn serialize(&self, order: Order) -> Serialized {
        let mut out = Serialized::new(order);
        out.node(self);
        out
    }

    pub fn outline(&self) -> Outline {
        let mut out = Serialized::new(Order::Stored);
        out.references = Some(Vec::new());
        out.node(self);
        Outline { bytes: out.to_vec(), references: out.references.take().unwrap_or_default() }
    }

    /// Serializes value by value, with nothing copied as it stands.
    pub(super) fn rewrite(&self) -> Vec<u8> {
        let mut out = Serialized::new(Order::Stored);
        out.copies = false;
        out.node(self);
        out.to_vec()
    }
}

/// An open message as an unopened one.
pub(super) fn freeze(entries: &Entries) -> Span {
    let mut out = Serialized::new(Order::Stored);
    out.entries(entries);
    Span::new(Storage::Owned(out.to_vec().into()), out.form)
}

/// Appends a map entry that has unknown parts to a message's unknown fields.
pub(super) fn write_rejected_entry(map: &Field, entry: &Entries, unknown: &mut Vec<u8>) {
    let mut out = Serialized::new(Order::Stored);
    out.entries(entry);
    out.header(map.key, 0);
    out.for_each_chunk(|chunk| unknown.extend_from_slice(chunk));
}

impl Drop for Serialized {
    fn drop(&mut self) {
        if self.scratch.len() <= MAX_SPARE {
            // A thread that is ending has no next message.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.scratch)));
        }
    }
}

impl Serialized {
    fn new(order: Order) -> Self {
        let scratch = SPARE.try_with(Cell::take).unwrap_or_default();
        let start = scratch.len();
        Self {
            scratch,
            start,
            pieces: Vec::new(),
            pieces_len: 0,
            order,
            references: None,
            copies: true,
            form: Form::Regular,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.scratch.len() - self.start + self.pieces_len
    }

    /// Gives `take` all [`Self::size`] bytes, in order.
    pub fn for_each_chunk(&self, mut take: impl FnMut(&[u8])) {
        let mut from = self.start;
        for (following, piece) in self.pieces.iter().rev() {
            let to = self.scratch.len() - following;
            take(&self.scratch[from..to]);
            match piece {
                Piece::Span(span) => take(span.bytes()),
                Piece::Numbers(list) => take(&list.numbers().expect("the list holds numbers")),
            }
            from = to;
        }
        take(&self.scratch[from..]);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = with_capacity(self.size());
        self.for_each_chunk(|chunk| bytes.extend_from_slice(chunk));
        bytes
    }

    #[inline(always)]
    fn claim(&mut self, len: usize) -> &mut [u8] {
        if self.start < len {
            self.grow(len);
        }
        self.start -= len;
        &mut self.scratch[self.start..][..len]
    }

    #[cold]
    fn grow(&mut self, by: usize) {
        let written = &self.scratch[self.start..];
        let len = (written.len() + by).max(2 * self.scratch.len()).max(1024);
        let mut larger = with_capacity(len);
        self.start = len - written.len();
        larger.resize(self.start, 0);
        larger.extend_from_slice(written);
        self.scratch = larger;
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        self.claim(bytes.len()).copy_from_slice(bytes);
    }

    #[inline(always)]
    fn varint(&mut self, value: u64) {
        if value < 0x80 {
            self.claim(1)[0] = value as u8;
        } else {
            self.long_varint(value);
        }
    }

    fn long_varint(&mut self, value: u64) {
        let bytes = self.claim(varint::len(value));
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = (value >> (7 * index)) as u8 | 0x80;
        }
        bytes[bytes.len() - 1] &= 0x7f;
    }

    /// The key and the length of what has been written since the size was `mark`.
    #[inline(always)]
    fn header(&mut self, key: u32, mark: usize) {
        self.varint((self.size() - mark) as u64);
        self.varint(key.into());
    }

    fn defer(&mut self, piece: Piece, len: usize) {
        self.pieces.push((self.scratch.len() - self.start, piece));
        self.pieces_len += len;
    }

    #[inline(always)]
    fn span(&mut self, span: &Span) {
        if span.len() < Blob::LARGE {
            self.bytes(span.bytes());
        } else {
            self.defer(Piece::Span(span.clone()), span.len());
        }
    }

    /// In an outline, writes a large value as a reference. Returns whether it did.
    #[inline(always)]
    fn refer(&mut self, field: &Field, len: usize, share: impl FnOnce() -> Bytes) -> bool {
        let Some(references) = self.references.as_mut().filter(|_| len >= Blob::LARGE) else { return false };
        references.push(share());
        let index = references.len() - 1;
        self.varint(index as u64);
        self.varint((field.key | u32::from(REFERENCE)).into());
        true
    }

    /// Whether unopened data may go out as it stands. An outline looks for what is large inside.
    #[inline(always)]
    fn may_copy(&mut self, span: &Span, has_maps: impl FnOnce() -> bool) -> bool {
        let may = span.form() != Form::Irregular
            && self.copies
            && !(self.order == Order::Sorted && has_maps())
            && !(self.references.is_some() && span.len() >= Blob::LARGE);
        if may {
            self.form = self.form.max(span.form());
        }
        may
    }

    fn node(&mut self, node: &Node) {
        if let Some(span) = node.wire().filter(|span| self.may_copy(span, || node.ty.reaches_map())) {
            return self.span(&span);
        }
        match &*node.state.borrow() {
            State::Unopened(span) => self.reopened(node.ty, span),
            State::Open(entries) => self.entries(entries),
        }
    }

    #[inline(always)]
    fn unopened(&mut self, ty: &MessageType, span: &Span) {
        if self.may_copy(span, || ty.reaches_map()) {
            self.span(span);
        } else {
            self.reopened(ty, span);
        }
    }

    #[inline(never)]
    fn reopened(&mut self, ty: &MessageType, span: &Span) {
        self.entries(&Entries::of_wire(ty, span, 0));
    }

    fn entries(&mut self, entries: &Entries) {
        for entry in entries.0.iter().rev() {
            if entry.is_present() {
                self.value(entry.field, &entry.value);
            }
        }
    }

    /// A value with its key.
    #[inline(always)]
    fn value(&mut self, field: &'static Field, value: &Value) {
        let mark = self.size();
        match value {
            Value::Bits(bits) => {
                self.number(field, *bits);
                self.varint(field.key.into());
            }
            Value::Blob(Blob::Shared(span)) if span.len() >= Blob::LARGE => {
                if !self.refer(field, span.len(), || span.share()) {
                    self.span(span);
                    self.header(field.key, mark);
                }
            }
            Value::Blob(blob) => {
                self.bytes(blob);
                self.header(field.key, mark);
            }
            Value::Unopened(_) | Value::Node(_) => {
                if field.kind == Kind::Group {
                    self.varint((field.key + 1).into());
                }
                match value {
                    Value::Node(node) => self.node(node),
                    Value::Unopened(span) => self.unopened(field.message_type(), span),
                    _ => {}
                }
                if field.kind == Kind::Group { self.varint(field.key.into()) } else { self.header(field.key, mark) }
            }
            Value::Run(run) => self.run(field, run),
            Value::List(list) => self.list(list),
            Value::Map(map) => self.map(map),
            Value::Unknown(bytes) => {
                // They may hold what a closed enum refused, under the number of a known field.
                self.form = Form::Irregular;
                self.bytes(bytes);
            }
        }
    }

    #[inline(always)]
    fn number(&mut self, field: &Field, bits: u64) {
        match wire_type(field.kind) {
            WireType::Fixed32 => self.bytes(&(bits as u32).to_le_bytes()),
            WireType::Fixed64 => self.bytes(&bits.to_le_bytes()),
            _ => self.varint(field.encode(bits)),
        }
    }

    #[inline(never)]
    fn run(&mut self, field: &'static Field, run: &Span) {
        if self.may_copy(run, || field.message.is_some_and(|ty| ty.is_map_entry || ty.reaches_map())) {
            return self.span(run);
        }
        if field.packed && self.references.is_some() {
            let mut contents = run.bytes();
            let _key_and_length = (varint::read(&mut contents), varint::read(&mut contents));
            if self.refer(field, contents.len(), || run.share().slice(run.len() - contents.len()..)) {
                return;
            }
        }
        match Value::of_run(field, run) {
            Value::List(list) => self.list(&list),
            Value::Map(map) => self.map(&map),
            _ => unreachable!("a run opens into a container"),
        }
    }

    #[inline(never)]
    fn list(&mut self, list: &Rc<List>) {
        let (field, mark) = (list.field, self.size());
        match &*list.items.borrow() {
            Items::Values(values) => values.iter().rev().for_each(|value| self.value(field, value)),
            Items::Numbers(numbers) if field.packed && wire_type(field.kind) != WireType::Varint => {
                if numbers.len() < Blob::LARGE {
                    self.bytes(numbers);
                } else {
                    self.defer(Piece::Numbers(list.clone()), numbers.len());
                }
            }
            Items::Numbers(numbers) => {
                for element in numbers.rchunks_exact(field.width()) {
                    self.number(field, load(field, element));
                    if !field.packed {
                        self.varint(field.key.into());
                    }
                }
            }
        }
        if field.packed {
            self.header(field.key, mark);
        }
    }

    #[inline(never)]
    fn map(&mut self, map: &Map) {
        let pairs = map.pairs.borrow();
        if self.order == Order::Sorted && pairs.len() > 1 {
            pairs.sorted(map.field.entry_fields().0).into_iter().for_each(|pair| self.pair(map.field, pair));
        } else {
            pairs.iter().rev().for_each(|pair| self.pair(map.field, pair));
        }
    }

    fn pair(&mut self, map: &Field, (key, value): (&Blob, &Value)) {
        let ((key_field, value_field), mark) = (map.entry_fields(), self.size());
        self.value(value_field, value);
        self.value(key_field, &Map::key_value(key_field, key));
        self.header(map.key, mark);
    }
}
