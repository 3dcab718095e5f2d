//! Turns the elements that a loop has passed back into wire data. A loop over a large graph then keeps
//! only a few of its messages open.

use super::{Items, Map, Node, RepeatedField, Value};
use crate::message::memory::Rc;

impl Node {
    fn is_unshared(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) == 1 && self.entries.borrow().0.iter().all(|entry| entry.value.is_unshared())
    }
}

impl Value {
    /// Turns a message back into wire data, if it is unchanged and nothing refers to any part of it.
    #[inline(never)]
    pub(crate) fn close(&mut self) {
        if let Self::Node(node) = self
            && let Some(span) = node.wire()
            && self.is_unshared()
        {
            *self = Self::Unopened(span);
        }
    }

    /// Like [`Self::close`], for a small message that has been written.
    pub(crate) fn seal(&mut self) {
        if let Self::Node(node) = self
            && Rc::strong_count(node) == 1
            && node.is_small()
            && node.is_unshared()
            && let Some(span) = node.frozen()
        {
            *self = Self::Unopened(span);
        }
    }

    #[inline(always)]
    fn is_unshared(&self) -> bool {
        match self {
            Self::Node(node) => node.is_unshared(),
            Self::List(list) => Rc::strong_count(list) == 1 && (list.field.message.is_none() || list.is_unshared()),
            Self::Map(map) => Rc::strong_count(map) == 1 && map.is_unshared(),
            _ => true,
        }
    }
}

impl RepeatedField {
    fn is_unshared(&self) -> bool {
        matches!(&*self.items.borrow(), Items::Values(values) if values.iter().all(Value::is_unshared))
    }
}

impl Map {
    fn is_unshared(&self) -> bool {
        self.pairs.borrow().iter().all(|pair| pair.1.is_unshared())
    }
}
