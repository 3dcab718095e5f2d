//! What a message or a container knows of its place in a tree.

use std::cell::Cell;

use super::counted::Weak;
use super::place::Place;
use super::tree::{Link, Node, Standing};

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
