//! What a tree of messages is made of. These types hold each other, so they are declared together,
//! and the files after this one give them their methods.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::blob::{Blob, Span};
use super::counted::{Rc, Weak};
use super::numbers::Numbers;
use super::place::Place;
use super::schema::{Field, MessageType};

pub struct Node {
    pub ty: &'static MessageType,
    pub(super) link: Link,
    /// Wire data that is all of this message. Once it is open, that lasts until the first write at or below it.
    pub(super) wire: Cell<Option<Span>>,
    /// Until then it has wire data, and no entries.
    pub(super) is_open: Cell<bool>,
    pub(super) entries: RefCell<Entries>,
}

/// The fields that have been parsed, written or handed out, in order of rank. A message thus
/// costs nothing for the fields that it does not use.
#[derive(Default)]
pub(super) struct Entries(pub SmallVec<[Entry; 5]>);

pub(super) struct Entry {
    pub field: &'static Field,
    pub value: Value,
}

/// A clone shares messages and containers with the original; [`Node::snapshot`] makes a copy.
#[derive(Clone)]
pub enum Value {
    Bits(u64),
    Blob(Blob),
    /// A message that nothing has asked for yet.
    Unopened(Span),
    /// All of a repeated field or a map, keys included, that nothing has asked for yet. Never irregular.
    Run(Span),
    Node(Rc<Node>),
    List(Rc<List>),
    Map(Rc<Map>),
    /// Boxed so that this rare variant does not enlarge the others.
    #[allow(clippy::box_collection)]
    Unknown(Box<Vec<u8>>),
}

const _: () = assert!(size_of::<Value>() <= 24, "this is the cost of each element of an open list");

pub struct List {
    pub field: &'static Field,
    pub(super) link: Link,
    pub(super) items: RefCell<Items>,
}

/// Most lists in a graph hold one or two elements, which need no allocation of their own.
pub type Values = SmallVec<[Value; 2]>;

pub(super) enum Items {
    Numbers(Numbers),
    Values(Values),
}

pub struct Map {
    pub field: &'static Field,
    pub(super) link: Link,
    pub(super) version: Cell<u32>,
    pub(super) pairs: RefCell<Pairs>,
}

/// In order of insertion, until something is removed.
pub(super) enum Pairs {
    Few(SmallVec<[(Blob, Value); 1]>),
    Many(Box<IndexMap<Blob, Value, RandomState>>),
}

/// Where a binding notes its own object for a message or a container, while that object lives.
pub type Handle = Cell<Option<NonNull<()>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// What reading an unset field gives: the parent holds it, but it is absent until written to.
    Stub,
    /// Unchanged since it was parsed, so it and those above it may still be written by copy.
    Parsed,
    /// No message above needs to hear of a write.
    Written,
}

pub(super) struct Link {
    pub handle: Handle,
    /// The message to tell of the first write.
    pub parent: Cell<Option<Weak<Node>>>,
    pub standing: Cell<Standing>,
    /// A container is where its message is.
    pub place: Place,
}
