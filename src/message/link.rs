//! What a message or a container knows of its place in a tree.

use std::cell::Cell;
use std::fmt;
use std::ptr::NonNull;

use super::counted::Weak;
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

/// A binding's name for a tree of messages, such as the number of its lock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tree(pub u16);

/// Where a message is. Nothing moves between trees or levels, so this never changes.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub tree: Tree,
    depth: u16,
}

impl Place {
    #[inline(always)]
    pub fn root(tree: Tree) -> Self {
        Self { tree, depth: 0 }
    }

    /// The place of a child that is handed out or added.
    #[inline(always)]
    pub fn below(self) -> Result<Self, TooDeep> {
        if self.depth < MAX_TREE_DEPTH { Ok(self.deeper()) } else { Err(TooDeep) }
    }

    /// The place of a child that is already there, as wire data of bounded depth.
    #[inline(always)]
    pub(super) fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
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
    /// A container is where its message is.
    pub place: Place,
}

impl Link {
    #[inline(always)]
    pub fn new(place: Place) -> Self {
        Self::parsed(place, None)
    }

    /// `parent` is the message that holds the stub, if a write would change anything else in it.
    #[inline(always)]
    pub fn stub(place: Place, parent: Option<Weak<Node>>) -> Self {
        Self { parent: parent.into(), standing: Standing::Stub.into(), ..Self::new(place) }
    }

    /// For what is opened out of a message. `parent` is that message, if it is unchanged.
    #[inline(always)]
    pub fn parsed(place: Place, parent: Option<Weak<Node>>) -> Self {
        let standing = if parent.is_some() { Standing::Parsed } else { Standing::Written };
        Self { handle: Cell::new(None), parent: parent.into(), standing: standing.into(), place }
    }

    /// For an element of this container, which reports its first write to the same message.
    #[inline(always)]
    pub fn of_element(&self) -> Self {
        let parent = self.parent.take();
        self.parent.set(parent.clone());
        Self::parsed(self.place.deeper(), parent)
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
        let was_stub = self.is_stub();
        if !self.is_written()
            && let Some(parent) = self.release()
        {
            self.tell(parent, was_stub);
        }
    }

    fn tell(&self, parent: Weak<Node>, was_stub: bool) {
        match parent.upgrade() {
            Some(parent) if was_stub => parent.adopt(self),
            Some(parent) => parent.touch(),
            None => {}
        }
    }

    /// Counts as written from now on, without telling the parent.
    #[inline(always)]
    pub fn release(&self) -> Option<Weak<Node>> {
        self.standing.set(Standing::Written);
        self.parent.take()
    }
}
