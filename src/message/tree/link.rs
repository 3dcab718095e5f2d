//! The link from a message or a container to its parent, which marks the parents as changed on the first write.

use std::cell::Cell;

use super::place::Place;
use super::{Link, Node, WriteState};
use crate::message::memory::Weak;

/// The link of a temporary that has no parent.
impl Default for Link {
    fn default() -> Self {
        Self::new(Place::default())
    }
}

impl Link {
    pub fn new(place: Place) -> Self {
        Self::parsed(place, None)
    }

    /// `parent` is the message that holds the stub, if a write would change anything else in it.
    pub fn stub(place: Place, parent: Option<Weak<Node>>) -> Self {
        Self { parent: parent.into(), state: WriteState::Stub.into(), ..Self::new(place) }
    }

    /// For what is opened out of a message. `parent` is that message, if it is unchanged.
    pub fn parsed(place: Place, parent: Option<Weak<Node>>) -> Self {
        let state = if parent.is_some() { WriteState::Parsed } else { WriteState::Written };
        Self { handle: Cell::new(None), parent: parent.into(), state: state.into(), place }
    }

    /// For an element of this container, which reports its first write to the same message.
    pub fn of_element(&self) -> Self {
        let parent = self.parent.take();
        self.parent.set(parent.clone());
        Self::parsed(self.place.deeper(), parent)
    }

    pub fn is_stub(&self) -> bool {
        self.state.get() == WriteState::Stub
    }

    pub fn is_written(&self) -> bool {
        self.state.get() == WriteState::Written
    }

    pub fn mark_parsed(&self) {
        self.state.set(WriteState::Parsed);
    }

    /// Call before every write. It makes each stub above present, and marks each message above as changed.
    #[inline(always)]
    pub fn touch(&self) {
        let was_stub = self.is_stub();
        if !self.is_written()
            && let Some(parent) = self.release()
        {
            self.notify(parent, was_stub);
        }
    }

    fn notify(&self, parent: Weak<Node>, was_stub: bool) {
        match parent.upgrade() {
            Some(parent) if was_stub => parent.adopt(self),
            Some(parent) => parent.touch(),
            None => {}
        }
    }

    /// Counts as written from now on, without telling the parent.
    pub fn release(&self) -> Option<Weak<Node>> {
        self.state.set(WriteState::Written);
        self.parent.take()
    }
}
