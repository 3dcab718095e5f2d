//! What a message or a container knows of its place in a tree.

use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use super::node::Node;

/// How far below its root a message may be. This bounds every recursion over a tree, `drop` included.
pub const MAX_TREE_DEPTH: u16 = 500;

#[derive(Clone, Copy, Debug)]
pub struct TooDeep;

impl fmt::Display for TooDeep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "messages cannot nest deeper than {MAX_TREE_DEPTH} levels")
    }
}

impl std::error::Error for TooDeep {}

/// The depth of a child.
#[inline(always)]
pub(super) fn below(depth: u16) -> Result<u16, TooDeep> {
    if depth < MAX_TREE_DEPTH { Ok(depth + 1) } else { Err(TooDeep) }
}

/// Where a binding notes its own object for a message or a container, while that object lives.
pub type Handle = Cell<Option<NonNull<()>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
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
    parent: Cell<Option<Weak<Node>>>,
    standing: Cell<Standing>,
    /// Set in a list by the first pass over it.
    pub has_been_walked: Cell<bool>,
    /// A container is as deep as its message. Nothing moves between trees, so this never changes.
    pub depth: u16,
}

impl Link {
    #[inline(always)]
    pub fn new(depth: u16) -> Self {
        Self::parsed(depth, None)
    }

    #[inline(always)]
    pub fn stub(depth: u16, parent: &Rc<Node>) -> Self {
        Self { parent: Some(Rc::downgrade(parent)).into(), standing: Standing::Stub.into(), ..Self::new(depth) }
    }

    /// For what is opened out of a message. `parent` is that message, if it is unchanged.
    #[inline(always)]
    pub fn parsed(depth: u16, parent: Option<Weak<Node>>) -> Self {
        let standing = if parent.is_some() { Standing::Parsed } else { Standing::Written };
        Self {
            handle: Cell::new(None),
            parent: parent.into(),
            standing: standing.into(),
            has_been_walked: false.into(),
            depth,
        }
    }

    /// For an element of this container, which reports its first write to the same message.
    #[inline(always)]
    pub fn of_element(&self) -> Self {
        let parent = self.parent.take();
        self.parent.set(parent.clone());
        Self::parsed(self.depth + 1, parent)
    }

    #[inline(always)]
    pub fn is_stub(&self) -> bool {
        self.standing.get() == Standing::Stub
    }

    #[inline(always)]
    pub fn is_written(&self) -> bool {
        self.standing.get() == Standing::Written
    }

    #[inline(always)]
    pub fn mark_parsed(&self) {
        self.standing.set(Standing::Parsed);
    }

    /// Comes before every write. Each stub above becomes present, and each message above changed.
    #[inline(always)]
    pub fn touch(&self) {
        if !self.is_written() {
            self.tell_parent();
        }
    }

    fn tell_parent(&self) {
        let was_stub = self.is_stub();
        match self.release().and_then(|parent| parent.upgrade()) {
            Some(parent) if was_stub => parent.adopt(self),
            Some(parent) => parent.touch(),
            None => {}
        }
    }

    /// Counts as written from now on, without telling the parent.
    pub fn release(&self) -> Option<Weak<Node>> {
        self.standing.set(Standing::Written);
        self.parent.take()
    }
}
