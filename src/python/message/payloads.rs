//! The Rust value inside each kind of Python object.

use std::cell::Cell;

use super::cpython::Payload;
use crate::message::{Handle, LockId, Map, Node, Rc, RepeatedField};

pub struct ListIterator {
    pub list: Rc<RepeatedField>,
    pub next: Cell<usize>,
}

#[derive(Clone, Copy)]
pub enum Part {
    Keys,
    Values,
    Items,
}

#[derive(Clone)]
pub struct MapView {
    pub map: Rc<Map>,
    pub part: Part,
}

pub struct MapIterator {
    pub view: MapView,
    pub version: u32,
    pub next: Cell<usize>,
}

macro_rules! with_identity {
    ($($type:ident),*) => {$(
        impl Payload for Rc<$type> {
            fn lock_id(&self) -> LockId {
                self.place().lock_id
            }

            fn handle(&self) -> Option<&Handle> {
                Some($type::handle(self))
            }
        }
    )*};
}

with_identity!(Node, RepeatedField, Map);

impl Payload for ListIterator {
    fn lock_id(&self) -> LockId {
        self.list.lock_id()
    }
}

impl Payload for MapView {
    fn lock_id(&self) -> LockId {
        self.map.lock_id()
    }
}

impl Payload for MapIterator {
    fn lock_id(&self) -> LockId {
        self.view.lock_id()
    }
}
