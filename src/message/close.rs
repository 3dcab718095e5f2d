//! Undoes the opening of a message that was only read. One pass over a graph then reuses a few
//! warm allocations, where it would keep an object for every part.

use std::rc::Rc;

use super::list::{Items, List};
use super::node::State;
use super::value::Value;

impl List {
    /// Starts a pass over the list, and returns whether it should close the elements behind it.
    /// Only the first does, so that repeated passes find everything open.
    pub fn begin_pass(&self) -> bool {
        self.field.message.is_some() && !self.link.has_been_walked.replace(true)
    }

    /// Turns an element back into wire data, if it is unchanged and nothing refers to any part of it.
    pub fn close(&self, index: usize) {
        if let Items::Values(values) = &mut *self.items.borrow_mut()
            && let Value::Node(node) = &values[index]
            && let Some(span) = node.wire()
            && values[index].is_unshared()
        {
            values[index] = Value::Unopened(span);
        }
    }
}

impl State {
    fn is_unshared(&self) -> bool {
        match self {
            Self::Unopened(_) => true,
            Self::Open(entries) => entries.0.iter().all(|entry| entry.value.is_unshared()),
        }
    }
}

impl Value {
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
