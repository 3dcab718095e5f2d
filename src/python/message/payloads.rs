//! What our objects hold.

use std::cell::Cell;

use super::object::Payload;
use crate::message::{Handle, List, Map, Node, Rc, Tree};

pub struct ListIterator {
    pub list: Rc<List>,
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
            #[inline(always)]
            fn tree(&self) -> Tree {
                self.place().tree
            }

            #[inline(always)]
            fn handle(&self) -> Option<&Handle> {
                Some($type::handle(self))
            }
        }
    )*};
}

with_identity!(Node, List, Map);

impl Payload for ListIterator {
    fn tree(&self) -> Tree {
        self.list.tree()
    }
}

impl Payload for MapView {
    fn tree(&self) -> Tree {
        self.map.tree()
    }
}

impl Payload for MapIterator {
    fn tree(&self) -> Tree {
        self.view.tree()
    }
}
