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
