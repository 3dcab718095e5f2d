//! What a tree of messages is made of. These types hold each other, so they are declared together,
//! and the submodules give them their methods.

mod close;
mod link;
mod map;
mod node;
mod open;
mod place;
mod repeated;
mod value;

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

pub(super) use self::open::Data;
pub use self::place::{LockId, MAX_TREE_DEPTH, Place, TooDeep};
use super::memory::{Rc, Weak};
use super::parse::{Blob, Numbers, Span};
use super::schema::{Field, MessageType};

pub struct Node {
    pub ty: &'static MessageType,
    pub(crate) link: Link,
    /// Wire data that is all of this message. Once it is open, that lasts until the first write at or below it.
    pub(crate) wire: Cell<Option<Span>>,
    /// Whether `entries` has been filled from `wire`.
    pub(crate) is_open: Cell<bool>,
    pub(crate) entries: RefCell<Entries>,
}

/// The fields that have been parsed, written or handed out, in order of rank. A message thus
/// costs nothing for the fields that it does not use.
#[derive(Default)]
pub(crate) struct Entries(pub SmallVec<[Entry; 5]>);

pub(crate) struct Entry {
    pub field: &'static Field,
    pub value: Value,
}

/// A clone shares messages and containers with the original; [`Node::snapshot`] makes a copy.
#[derive(Clone)]
pub enum Value {
    Bits(u64),
    Blob(Blob),
    /// A message that is still wire data.
    Unopened(Span),
    /// A whole repeated field or map that is still wire data, field keys included. Never `NonCanonical`.
    Run(Span),
    Node(Rc<Node>),
    List(Rc<RepeatedField>),
    Map(Rc<Map>),
    /// Boxed so that this rare variant does not enlarge the others.
    #[allow(clippy::box_collection)]
    Unknown(Box<Vec<u8>>),
}

const _: () = assert!(size_of::<Value>() <= 24, "this is the cost of each element of an open list");

pub struct RepeatedField {
    pub field: &'static Field,
    pub(crate) link: Link,
    pub(crate) items: RefCell<Items>,
}

/// Most lists in a graph hold one or two elements, which need no allocation of their own.
pub type Values = SmallVec<[Value; 2]>;

pub(crate) enum Items {
    Numbers(Numbers),
    Values(Values),
}

pub struct Map {
    pub field: &'static Field,
    pub(crate) link: Link,
    pub(crate) version: Cell<u32>,
    pub(crate) pairs: RefCell<Pairs>,
}

/// In order of insertion, until something is removed.
pub(crate) enum Pairs {
    Few(SmallVec<[(Blob, Value); 1]>),
    Many(Box<IndexMap<Blob, Value, RandomState>>),
}

/// Where a binding notes its own object for a message or a container, while that object lives.
pub type Handle = Cell<Option<NonNull<()>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteState {
    /// What reading an unset field gives: the parent holds it, but it is absent until written to.
    Stub,
    /// Unchanged since it was parsed, so it and those above it may still be written by copy.
    Parsed,
    /// Already marked as changed, with all its parents.
    Written,
}

pub(crate) struct Link {
    pub handle: Handle,
    /// The message to tell of the first write.
    pub parent: Cell<Option<Weak<Node>>>,
    pub state: Cell<WriteState>,
    /// A container has the place of the message that holds it.
    pub place: Place,
}
