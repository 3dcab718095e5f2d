//! Undoes the opening of a message that was only read. A pass over a graph then reuses a few warm
//! allocations, where it would keep an object for every part.

use super::counted::Rc;
use super::list::Items;
use super::node::State;
use super::value::Value;

impl State {
    fn is_unshared(&self) -> bool {
        match self {
            Self::Unopened(_) => true,
            Self::Open(entries) => entries.0.iter().all(|entry| entry.value.is_unshared()),
        }
    }
}

impl Value {
    /// Turns a message back into wire data, if it is unchanged and nothing refers to any part of it.
    #[inline]
    pub(super) fn close(&mut self) {
        if let Self::Node(node) = self
            && let Some(span) = node.wire()
            && self.is_unshared()
        {
            *self = Self::Unopened(span);
        }
    }

    fn is_unshared(&self) -> bool {
        match self {
            Self::Node(node) => Rc::strong_count(node) == 1 && node.state.borrow().is_unshared(),
            Self::Map(map) => Rc::strong_count(map) == 1 && map.pairs.borrow().iter().all(|pair| pair.1.is_unshared()),
            Self::List(list) => {
                Rc::strong_count(list) == 1
                    && match &*list.items.borrow() {
                        Items::Numbers(_) => true,
                        Items::Values(values) => values.iter().all(Self::is_unshared),
                    }
            }
            _ => true,
        }
    }
}
