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

/// Reading an unset field gives a *stub*: the parent holds it, but it is absent until written to.
pub(super) struct Link {
    pub handle: Handle,
    /// Set in a stub alone.
    parent: Cell<Option<Weak<Node>>>,
    is_stub: Cell<bool>,
    /// A container is as deep as its message. Nothing moves between trees, so this never changes.
    pub depth: u16,
}

impl Link {
    #[inline(always)]
    pub fn new(depth: u16, stub_of: Option<&Rc<Node>>) -> Self {
        let parent = stub_of.map(Rc::downgrade);
        Self { handle: Cell::new(None), is_stub: parent.is_some().into(), parent: parent.into(), depth }
    }

    #[inline(always)]
    pub fn is_stub(&self) -> bool {
        self.is_stub.get()
    }

    /// Comes before every write: makes a stub present, and with it each stub above.
    #[inline(always)]
    pub fn touch(&self) {
        if self.is_stub() {
            self.attach();
        }
    }

    fn attach(&self) {
        if let Some(parent) = self.release().and_then(|parent| parent.upgrade()) {
            parent.adopt(self);
        }
    }

    /// Stops being a stub, without telling the parent.
    pub fn release(&self) -> Option<Weak<Node>> {
        self.is_stub.set(false);
        self.parent.take()
    }
}
