//! Which tree a message is in, and how deep.

use std::fmt;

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

/// The number of the binding's lock for a tree of messages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LockId(pub u16);

/// Where a message is. Nothing moves between trees or levels, so this never changes.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub lock_id: LockId,
    depth: u16,
}

impl Place {
    pub fn root(lock_id: LockId) -> Self {
        Self { lock_id, depth: 0 }
    }

    /// The place of a child that is handed out or added.
    pub fn below(self) -> Result<Self, TooDeep> {
        if self.depth < MAX_TREE_DEPTH { Ok(self.deeper()) } else { Err(TooDeep) }
    }

    /// The place of a child that is already there, as wire data of bounded depth.
    pub(crate) fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}
