//! Merging. It first opens both sides and makes room, which changes no value, and only then moves
//! anything. So it either runs out of memory with the target as it was, or completes.

use std::cell::RefMut;

use super::memory::{Rc, append, reserve_vec};
use super::parse::{Canonicity, Span, Storage, Valid};
use super::schema::{Field, MessageType, Shape};
use super::tree::{Entries, Entry, Link, Map, Node, Place, RepeatedField, Value};
use super::write::Order;

impl Value {
    /// The wire data of a message that has not been opened.
    fn unopened(&self) -> Option<Span> {
        match self {
            Self::Unopened(span) => Some(span.clone()),
            _ => self.message().unopened(),
        }
    }

    fn message(&self) -> &Node {
        let Self::Node(node) = self else { unreachable!("only a message merges into a message") };
        node
    }
}

impl Node {
    /// `copy` is a [`Self::snapshot`] for this place, of a message of this type.
    pub fn merge_copy(&self, mut copy: Value) {
        // Making room needs the message to count as written, but must not yet make a stub present.
        if !self.is_stub() {
            self.touch();
        }
        self.make_room(&mut copy);
        self.touch();
        self.merge(copy);
    }

    /// `data` must be of this message's type.
    pub fn merge_parsed(&self, data: Valid) {
        self.merge_copy(Value::Unopened(data.into_span()));
    }

    /// The message parsed again, if it may have unknown fields that are extensions by now. upb's merge finds those.
    pub fn reparsed_for_extensions(&self) -> Option<Valid> {
        let out = self.ty.reaches_extendable().then(|| self.serialize(Order::Stored))?;
        let data = (out.canonicity != Canonicity::Canonical).then(|| out.to_vec())?;
        Valid::new(self.ty, Storage::Owned(data.into())).ok()
    }

    /// Like [`Self::merge_copy`] after clearing. As in upb, stubs that were handed out stay attached.
    pub fn replace_with(&self, mut copy: Value) {
        let mut stubs = Entries::default();
        for entry in self.entries.borrow().0.iter().filter(|entry| entry.value.is_stub()) {
            stubs.0.push(Entry { field: entry.field, value: entry.value.clone() });
        }
        if !stubs.0.is_empty() {
            stubs.make_room(self.ty, &mut copy, self.place());
        }
        self.touch();
        self.refill(None, stubs);
        self.merge(copy);
    }

    /// Whether the message has no entries, so that another's can take their place.
    fn is_blank(&self) -> bool {
        self.is_open.get() && self.entries.borrow().0.is_empty()
    }

    /// The fields of a message whose parent already counts as written. A stub stays one.
    fn entries_to_merge_into(&self) -> RefMut<'_, Entries> {
        let entries = self.opened();
        if !self.link.is_stub() {
            self.link.release();
            self.wire.set(None);
        }
        entries
    }

    fn make_room(&self, source: &mut Value) {
        if !self.is_blank() {
            self.entries_to_merge_into().make_room(self.ty, source, self.place());
        }
    }

    /// The caller must own the only reference to `source`.
    fn merge(&self, source: Value) {
        self.link.release();
        match (source.unopened(), self.is_blank()) {
            (Some(span), true) => drop(self.refill(Some(span), Entries::default())),
            (None, true) => drop(self.refill(None, source.message().entries.take())),
            (Some(span), false) => self.entries_to_merge_into().merge_wire(self.ty, &span, self.place()),
            (None, false) => self.entries_to_merge_into().merge_all(source.message().entries.take(), self.place()),
        }
    }
}

impl Entries {
    fn make_room(&mut self, ty: &'static MessageType, source: &mut Value, place: Place) {
        let mut measure = |source: &mut Self| source.0.iter_mut().for_each(|entry| self.make_room_for(entry, place));
        let Some(span) = source.unopened() else { return measure(&mut source.message().entries.borrow_mut()) };
        let mut opened = Self::of_wire(ty, &span, place);
        measure(&mut opened);
        // Non-canonical data is merged field by field, and was opened only to measure it.
        if span.canonicity() != Canonicity::NonCanonical {
            *source = Value::Node(Node::empty(ty, place));
            source.message().entries.replace(opened);
        }
    }

    fn make_room_for(&mut self, &mut Entry { field, ref mut value }: &mut Entry, place: Place) {
        let Ok(index) = self.find(field) else { return };
        let (target, link) = (&mut self.0[index].value, || Link::new(place));
        match (field.shape, target, value) {
            (_, Value::Unknown(ours), Value::Unknown(theirs)) => reserve_vec(ours, theirs.len()),
            (Shape::Repeated, ours, theirs) => {
                ours.list(field, link).items.borrow_mut().make_room(&theirs.list(field, link).items.borrow());
            }
            (Shape::Map, ours, theirs) => {
                ours.map(field, link).pairs.borrow_mut().make_room(theirs.map(field, link).len());
            }
            (_, ours, theirs) if field.message.is_some() => {
                ours.node(field, || Link::new(place.deeper())).make_room(theirs);
            }
            _ => {}
        }
    }

    pub(super) fn merge_all(&mut self, source: Self, place: Place) {
        for entry in source.0.into_iter().filter(Entry::is_present) {
            self.merge(entry.field, entry.value, place);
        }
    }

    /// Merges a value that nothing else refers to.
    pub(super) fn merge(&mut self, field: &'static Field, mut value: Value, place: Place) {
        self.select(field);
        let index = match self.find(field) {
            Ok(index) => index,
            Err(index) => return self.insert(index, field, value),
        };
        match (field.shape, &mut value) {
            (_, Value::Unknown(bytes)) => append(self.unknown(), bytes),
            (Shape::Repeated, _) => {
                let source = value.list(field, || Link::new(place));
                self.merged_list(field, place).items.borrow_mut().append(&mut source.items.borrow_mut());
            }
            (Shape::Map, _) => {
                let target = self.merged_map(field, place);
                for (key, value) in value.map(field, || Link::new(place)).pairs.borrow().iter() {
                    target.insert(key.clone(), value.clone());
                }
            }
            // As in upb, an item of a MessageSet takes the place of an earlier one.
            _ if field.message.is_some() && (!field.is_item || self.0[index].value.is_stub()) => {
                self.0[index].value.node(field, || Link::new(place.deeper())).merge(value);
            }
            _ => self.0[index].value = value,
        }
    }

    /// The list that a merge adds to. The message is already present, so a stub need not tell it.
    pub(super) fn merged_list(&mut self, field: &'static Field, place: Place) -> &Rc<RepeatedField> {
        let list = self
            .slot(field, || Value::List(RepeatedField::new(field, Link::new(place))))
            .list(field, || Link::new(place));
        list.link.release();
        list
    }

    pub(super) fn merged_map(&mut self, field: &'static Field, place: Place) -> &Rc<Map> {
        let map = self.slot(field, || Value::Map(Map::new(field, Link::new(place)))).map(field, || Link::new(place));
        map.link.release();
        map
    }
}
