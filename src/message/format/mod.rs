//! Protobuf's JSON and text formats, as Google's Python package reads and writes them.
//!
//! Both call back into the binding, which may then change any message. So a printer works on a
//! snapshot, and a parser never calls back while it has a message borrowed.

mod error;
mod floats;
pub mod json;
pub mod text;

use std::fmt;

use smallvec::SmallVec;

pub use self::error::{Cause, FormatError, Result};
pub(super) use self::error::{Quoted, invalid};
use super::memory::{Rc, collect, out_of_memory};
use super::parse::{Blob, Storage, Valid};
use super::schema::{Field, MessageType, UNKNOWN};
use super::tree::{Data, Entries, Entry, MAX_TREE_DEPTH, Map, Node, Value};
use super::write::Order;
use crate::wire::{MAX_MESSAGE_BYTES, Reader};

/// Finds what a message's own schema does not name.
pub trait Resolver {
    /// The type that an `Any` holds.
    fn message_type(&self, full_name: &str) -> Result<Option<&'static MessageType>>;

    /// Links any extensions of `ty` that the binding has not yet needed.
    fn link_extensions(&self, _ty: &'static MessageType) -> Result<()> {
        Ok(())
    }
}

impl Resolver for &[&'static MessageType] {
    fn message_type(&self, full_name: &str) -> Result<Option<&'static MessageType>> {
        Ok(self.iter().copied().find(|ty| ty.full_name == full_name))
    }
}

/// The extension that `find` gives, if need be after linking more.
fn find_extension(
    resolver: &dyn Resolver,
    ty: &'static MessageType,
    find: impl Fn() -> Option<&'static Field>,
) -> Result<Option<&'static Field>> {
    match find() {
        None if ty.is_extendable() => resolver.link_extensions(ty).map(|()| find()),
        found => Ok(found),
    }
}

/// Runs `parse` on a copy first, so that a failure leaves the message as it was.
fn parse_into(node: &Rc<Node>, mut parse: impl FnMut(&Rc<Node>) -> Result<()>) -> Result<()> {
    let is_empty = |node: &Node| node.peek(|entries| entries.present().next().is_none());
    let (draft, was_empty) = (Node::empty(node.ty, node.place()), is_empty(node));
    if !was_empty {
        draft.merge_copy(node.snapshot(node.place())?);
    }
    let parsed = parse(&draft).and_then(|()| {
        if !was_empty || is_empty(&draft) {
            // Parsing again, where copying back would detach the children that the caller holds.
            return parse(node);
        }
        node.merge_copy(Value::Node(draft));
        Ok(())
    });
    parsed.map_err(|error| error.within(node.ty.name()))
}

/// The text to parse, without a byte order mark.
fn checked_input(text: &str) -> Result<&str> {
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(invalid!("{} bytes is over protobuf's limit of 2 GiB", text.len()));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// How many more levels a parser may enter.
#[derive(Clone, Copy)]
struct Depth {
    left: usize,
    limit: usize,
}

impl Depth {
    fn new(limit: usize) -> Self {
        let limit = limit.min(MAX_TREE_DEPTH.into());
        Self { left: limit, limit }
    }

    fn enter(self) -> Result<Self> {
        match self.left.checked_sub(1) {
            Some(left) => Ok(Self { left, ..self }),
            None => Err(invalid!("Message too deep. Max recursion depth is {}", self.limit)),
        }
    }
}

/// The message in an `Any` that lies `depth` levels down, or `None` if its type is unknown.
fn unpack(resolver: &dyn Resolver, url: &str, payload: &[u8], depth: usize) -> Result<Option<Rc<Node>>> {
    // Each payload may nest 100 levels, and hold another `Any`.
    if depth >= MAX_TREE_DEPTH.into() {
        return Err(invalid!("an Any is nested more than {MAX_TREE_DEPTH} levels deep"));
    }
    let Some(ty) = packed_type(resolver, url)? else { return Ok(None) };
    let damaged = |error| invalid!("the Any does not hold a valid {}: {error}", ty.full_name).because(Cause::Wire);
    let data = Valid::new(ty, Storage::copy_of(payload)).map_err(damaged)?;
    let data = data.with_extensions(|ty| resolver.link_extensions(ty), damaged)?;
    Ok(Some(Node::parsed(data, Default::default())))
}

fn packed_type(resolver: &dyn Resolver, url: &str) -> Result<Option<&'static MessageType>> {
    resolver.message_type(url.rsplit('/').next().unwrap_or_default())
}

fn unknown_type(url: &str) -> Box<FormatError> {
    invalid!("no imported module defines the type {}", Quoted(url)).because(Cause::UnknownType)
}

fn pack(any: &Node, url: &str, payload: &Node) -> Result<()> {
    if let missing @ [_, ..] = &*payload.missing_fields() {
        return Err(invalid!("{} is missing required fields: {}", payload.ty.full_name, missing.join(",")));
    }
    let fields = any.ty.fields();
    any.set(&fields[0], Value::Blob(Blob::copy_of(url.as_bytes())));
    any.set(&fields[1], Value::Blob(Blob::copy_of(&payload.serialize(Order::Stored).to_vec())));
    Ok(())
}

impl Entries {
    /// The fields and extensions that are set, in order of number.
    fn by_number(&self) -> SmallVec<[&Entry; 8]> {
        let mut entries: SmallVec<[&Entry; 8]> =
            collect(self.present().filter(|entry| entry.field.number != UNKNOWN.number));
        if entries.last().is_some_and(|entry| entry.field.is_extension()) {
            entries.sort_unstable_by_key(|entry| entry.field.number);
        }
        entries
    }

    fn bits(&self, field: &Field) -> u64 {
        match self.get(field) {
            Some(Entry { value: Value::Bits(bits), .. }) => *bits,
            _ => 0,
        }
    }

    fn bytes(&self, field: &Field) -> &[u8] {
        match self.get(field) {
            Some(Entry { value: Value::Blob(blob), .. }) => blob,
            _ => &[],
        }
    }
}

impl Value {
    /// Visits the elements of a repeated field, and adds the index to an error's path.
    fn for_each_element(&self, field: &'static Field, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let mut visit = |index, element: &Self| visit(element).map_err(|error| error.at_index(index));
        match self {
            Self::Run(run) if !field.packed => {
                let data = Data::of(run);
                let mut tokens = Reader::new(data.bytes).valid_tokens().enumerate();
                tokens.try_for_each(|(index, token)| visit(index, &data.value(field, &token)))
            }
            _ => {
                let list = self.clone().list(field, Default::default).clone();
                (0..list.len()).try_for_each(|index| list.read(index, |element| visit(index, element)))
            }
        }
    }

    fn to_map(&self, field: &'static Field) -> Rc<Map> {
        self.clone().map(field, Default::default).clone()
    }
}

/// A string that grows fallibly.
#[derive(Default)]
struct Text(String);

impl Text {
    #[inline]
    fn push(&mut self, text: &str) {
        if self.0.capacity() - self.0.len() < text.len() {
            self.reserve(text.len());
        }
        self.0.push_str(text);
    }

    #[inline(never)]
    fn reserve(&mut self, more: usize) {
        self.0.try_reserve(more).unwrap_or_else(|_| out_of_memory());
    }

    /// For `write!`, which then has no result to check.
    fn write_fmt(&mut self, arguments: fmt::Arguments) {
        self.reserve(64);
        let _ = fmt::Write::write_fmt(&mut self.0, arguments);
    }
}
