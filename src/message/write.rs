//! Serialization, in one pass and backwards, so that each length is known when it is written.
//! Large values stay where they are until the whole size is known, and are then copied once.

use std::cell::Cell;

use bytes::Bytes;

use super::memory::{Rc, append, reserve_vec, with_capacity};
use super::parse::{Blob, Canonicity, Span, Storage, encode_many, load, message_set};
use super::schema::{Field, FieldType, Generation, MessageType, wire_type};
use super::tree::{Entries, Entry, Items, Map, Node, Place, RepeatedField, Value};
use crate::wire::{Outline, REFERENCE, Reader, WireType, varint};

/// The largest scratch buffer that a thread keeps for its next message.
const MAX_SPARE: usize = 4 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The order of a map's entries, and of extensions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Stored,
    /// Byte for byte as upb's deterministic mode.
    Sorted,
}

enum Piece {
    Span(Span),
    Numbers(Rc<RepeatedField>),
    Varints(Vec<u8>),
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
    pub(super) canonicity: Canonicity,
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
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn rewrite(&self) -> Vec<u8> {
        let mut out = Serialized::new(Order::Stored);
        out.copies = false;
        out.node(self);
        out.to_vec()
    }
}

/// An open message as an unopened one. None of its unknown fields may be an extension in `generation`.
pub(super) fn freeze(entries: &Entries, generation: Generation) -> Span {
    let mut out = Serialized::new(Order::Stored);
    out.entries(entries);
    Span::new(Storage::Owned(out.to_vec().into()), out.canonicity, generation)
}

/// Appends a map entry that has unknown parts to a message's unknown fields.
pub(super) fn write_rejected_entry(map: &Field, entry: &Entries, unknown: &mut Vec<u8>) {
    let mut out = Serialized::new(Order::Stored);
    out.entries(entry);
    out.header(map.key, 0);
    out.for_each_chunk(|chunk| append(unknown, chunk));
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
            canonicity: Canonicity::Canonical,
        }
    }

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
                Piece::Varints(run) => take(run),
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

    fn bytes(&mut self, bytes: &[u8]) {
        self.claim(bytes.len()).copy_from_slice(bytes);
    }

    fn varint(&mut self, value: u64) {
        if value < 0x80 {
            self.claim(1)[0] = value as u8;
        } else {
            self.long_varint(value);
        }
    }

    fn long_varint(&mut self, value: u64) {
        let mut slots = self.claim(varint::len(value)).iter_mut();
        varint::encode(value, |byte| *slots.next().expect("the value was measured") = byte);
    }

    /// The key and the length of what has been written since the size was `mark`.
    #[inline(always)]
    fn header(&mut self, key: u32, mark: usize) {
        self.keyed(key, (self.size() - mark) as u64);
    }

    #[inline(always)]
    fn keyed(&mut self, key: u32, value: u64) {
        if u64::from(key) | value < 0x80 {
            self.claim(2).copy_from_slice(&[key as u8, value as u8]);
        } else {
            self.long_varint(value);
            self.long_varint(key.into());
        }
    }

    fn defer(&mut self, piece: Piece, len: usize) {
        reserve_vec(&mut self.pieces, 1);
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
    fn refer(&mut self, field: &Field, len: usize, share: impl FnOnce() -> Bytes) -> bool {
        let Some(references) = self.references.as_mut().filter(|_| len >= Blob::LARGE) else { return false };
        references.push(share());
        let index = references.len() - 1;
        self.varint(index as u64);
        self.varint((field.key | u32::from(REFERENCE)).into());
        true
    }

    /// Whether unopened data may go out as it stands. An outline opens large data, to find its large values.
    fn may_copy(&mut self, span: &Span, ty: Option<&MessageType>) -> bool {
        let may = span.canonicity() != Canonicity::NonCanonical
            && self.copies
            && !(self.order == Order::Sorted && ty.is_some_and(MessageType::needs_sorting))
            && !(self.references.is_some() && span.len() >= Blob::LARGE);
        if may {
            self.canonicity = self.canonicity.max(span.canonicity());
        }
        may
    }

    fn node(&mut self, node: &Node) {
        match node.wire() {
            Some(span) if self.may_copy(&span, Some(node.ty)) => self.span(&span),
            Some(span) if !node.is_open.get() => self.reopened(node.ty, &span),
            _ => self.entries(&node.entries.borrow()),
        }
    }

    fn unopened(&mut self, ty: &MessageType, span: &Span) {
        if self.may_copy(span, Some(ty)) {
            self.span(span);
        } else {
            self.reopened(ty, span);
        }
    }

    #[inline(never)]
    fn reopened(&mut self, ty: &MessageType, span: &Span) {
        self.entries(&Entries::of_wire(ty, span, Place::default()));
    }

    fn entries(&mut self, entries: &Entries) {
        if self.order == Order::Sorted && entries.0.iter().any(|entry| entry.field.is_extension()) {
            return self.sorted_extensions(entries);
        }
        for entry in entries.0.iter().rev() {
            if entry.is_present() {
                self.value(entry.field, &entry.value);
            }
        }
    }

    /// upb's deterministic mode has them from the highest number to the lowest.
    #[inline(never)]
    fn sorted_extensions(&mut self, entries: &Entries) {
        let mut all: Vec<&Entry> = entries.present().collect();
        all.split_mut(|entry| !entry.field.is_extension()).for_each(<[_]>::reverse);
        all.iter().rev().for_each(|entry| self.value(entry.field, &entry.value));
    }

    /// A value with its key.
    #[inline(always)]
    fn value(&mut self, field: &'static Field, value: &Value) {
        let mark = self.size();
        match value {
            Value::Bits(bits) => self.keyed_number(field, *bits),
            Value::Blob(Blob::Shared(span)) if span.len() >= Blob::LARGE => {
                if !self.refer(field, span.len(), || span.share()) {
                    self.span(span);
                    self.header(field.key, mark);
                }
            }
            Value::Blob(blob) => {
                self.bytes(blob);
                self.keyed(field.key, blob.len() as u64);
            }
            Value::Unopened(_) | Value::Node(_) => {
                if field.kind == FieldType::Group || field.is_item {
                    self.group(field, value);
                } else {
                    self.message(field, value);
                    self.header(field.key, mark);
                }
            }
            Value::Run(run) => self.run(field, run),
            Value::List(list) => self.list(list),
            Value::Map(map) => self.map(map),
            Value::Unknown(bytes) => {
                // They may hold what a closed enum refused, under the number of a known field.
                self.canonicity = Canonicity::NonCanonical;
                self.bytes(bytes);
            }
        }
    }

    #[inline(always)]
    fn message(&mut self, field: &Field, value: &Value) {
        match value {
            Value::Node(node) => self.node(node),
            Value::Unopened(span) => self.unopened(field.message_type(), span),
            _ => unreachable!("a message field holds messages"),
        }
    }

    /// A message between two keys: a group, or an item of a MessageSet.
    #[inline(never)]
    fn group(&mut self, field: &Field, value: &Value) {
        self.varint(if field.is_item { message_set::END_KEY } else { field.key + 1 }.into());
        let mark = self.size();
        self.message(field, value);
        if !field.is_item {
            return self.varint(field.key.into());
        }
        self.canonicity = Canonicity::NonCanonical;
        self.header(message_set::MESSAGE_KEY, mark);
        for number in [field.number, message_set::NUMBER_KEY, message_set::START_KEY] {
            self.varint(number.into());
        }
    }

    #[inline(always)]
    fn keyed_number(&mut self, field: &Field, bits: u64) {
        if field.key & 7 == WireType::Varint as u32 {
            return self.keyed(field.key, field.encode(bits));
        }
        self.bytes(&bits.to_le_bytes()[..field.width()]);
        self.varint(field.key.into());
    }

    #[inline(never)]
    fn run(&mut self, field: &'static Field, run: &Span) {
        if self.may_copy(run, field.message) {
            return self.span(run);
        }
        if field.packed && self.references.is_some() {
            let contents = Reader::new(run.bytes()).valid_token().expect("a run is never empty").raw;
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
    fn list(&mut self, list: &Rc<RepeatedField>) {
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
            Items::Numbers(numbers) => match field.packed.then(|| encode_many(field, numbers)).flatten() {
                Some(run) => {
                    let len = run.len();
                    self.defer(Piece::Varints(run), len);
                }
                None => {
                    for element in numbers.rchunks_exact(field.width()) {
                        let bits = load(field, element);
                        if field.packed { self.varint(field.encode(bits)) } else { self.keyed_number(field, bits) }
                    }
                }
            },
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
