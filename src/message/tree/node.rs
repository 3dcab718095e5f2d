//! One message.

use std::cell::{Ref, RefCell, RefMut};
use std::convert::Infallible;
use std::mem::{ManuallyDrop, replace};
use std::ptr;

use smallvec::SmallVec;

use super::place::{LockId, Place, TooDeep};
use super::{Entries, Handle, Link, Map, Node, RepeatedField, Value};
use crate::message::memory::Rc;
use crate::message::parse::{Canonicity, Span, Valid};
use crate::message::schema::{Field, MessageType, UNKNOWN};

impl Node {
    /// An empty message with no parent.
    #[inline]
    pub fn new(ty: &'static MessageType, lock_id: LockId) -> Rc<Self> {
        Self::empty(ty, Place::root(lock_id))
    }

    #[inline]
    pub fn parsed(data: Valid, lock_id: LockId) -> Rc<Self> {
        let (ty, span) = (data.ty, data.into_span());
        Rc::new(Self::with(ty, Link::new(Place::root(lock_id)), Some(span)))
    }

    #[inline]
    pub(crate) fn empty(ty: &'static MessageType, place: Place) -> Rc<Self> {
        Rc::new(Self::with(ty, Link::new(place), None))
    }

    /// An unopened message, or without `wire` an empty one.
    pub(crate) fn with(ty: &'static MessageType, link: Link, wire: Option<Span>) -> Self {
        Self { ty, link, is_open: wire.is_none().into(), wire: wire.into(), entries: RefCell::default() }
    }

    /// Wire data that is all of this message, if there is any.
    pub(crate) fn wire(&self) -> Option<Span> {
        let wire = self.wire.take()?;
        self.wire.set(Some(wire.clone()));
        Some(wire)
    }

    /// The wire data of a message that has not been opened.
    pub(crate) fn unopened(&self) -> Option<Span> {
        if self.is_open.get() { None } else { self.wire() }
    }

    /// The link of a message or a container, at `place`, that is opened out of this message.
    fn link_part(self: &Rc<Self>, place: Place) -> Link {
        Link::parsed(place, (!self.link.is_written()).then(|| Rc::downgrade(self)))
    }

    fn link_stub(self: &Rc<Self>, field: &Field, place: Place) -> Link {
        Link::stub(place, (!self.link.is_written() || field.oneof.is_some()).then(|| Rc::downgrade(self)))
    }

    pub fn handle(&self) -> &Handle {
        &self.link.handle
    }

    pub fn place(&self) -> Place {
        self.link.place
    }

    pub(crate) fn entries(&self) -> Ref<'_, Entries> {
        self.open();
        self.entries.borrow()
    }

    /// The fields, for a write.
    #[inline(always)]
    pub(crate) fn entries_mut(&self) -> RefMut<'_, Entries> {
        // Opening marks the message as unchanged, so it comes first.
        self.open();
        self.touch();
        self.entries.borrow_mut()
    }

    /// The fields, for what leaves the message's value as it is: opening a part, or adding a stub.
    pub(crate) fn opened(&self) -> RefMut<'_, Entries> {
        self.open();
        self.entries.borrow_mut()
    }

    fn open(&self) {
        if !self.is_open.get() {
            self.open_wire();
        }
    }

    #[inline(never)]
    fn open_wire(&self) {
        let span = self.wire().expect("an unopened message has wire data");
        if span.canonicity() == Canonicity::Canonical {
            self.entries.borrow_mut().open_canonical(self.ty, &span);
        } else {
            self.open_unusual(&span);
        }
        self.is_open.set(true);
        if span.canonicity() == Canonicity::NonCanonical { self.wire.set(None) } else { self.link.mark_parsed() }
    }

    /// Only unknown fields and non-canonical data can run out of memory, and then the message must stay as it was.
    #[inline(never)]
    fn open_unusual(&self, span: &Span) {
        self.entries.replace(Entries::of_wire(self.ty, span, self.place()));
    }

    /// Takes new contents, and returns the old entries. The caller must have called `touch`.
    #[inline]
    pub(crate) fn refill(&self, wire: Option<Span>, entries: Entries) -> Entries {
        self.is_open.set(wire.is_none());
        self.wire.set(wire);
        self.entries.replace(entries)
    }

    /// Shows `read` the value of a singular scalar, if it has one.
    #[inline(always)]
    pub fn scalar<R>(&self, field: &Field, read: impl FnOnce(Option<&Value>) -> R) -> R {
        read(self.entries().get(field).map(|entry| &entry.value))
    }

    /// Sets a singular scalar.
    pub fn set(&self, field: &'static Field, value: Value) {
        let Ok(()) = self.set_with(field, || Ok::<_, Infallible>(value));
    }

    /// The message becomes present even if `make` fails, as in upb. `make` may do anything to it.
    #[inline(always)]
    pub fn set_with<E>(&self, field: &'static Field, make: impl FnOnce() -> Result<Value, E>) -> Result<(), E> {
        drop(self.entries_mut());
        // Nothing unwinds now that the message is open. Without a drop to prepare for, the value stays in registers.
        let value = ManuallyDrop::new(make()?);
        let mut entries = self.entries_mut();
        entries.select(field);
        match entries.find(field) {
            Ok(index) => drop(replace(&mut entries.0[index].value, ManuallyDrop::into_inner(value))),
            Err(index) => entries.insert(index, field, ManuallyDrop::into_inner(value)),
        }
        Ok(())
    }

    /// The message in a singular field, or a stub.
    pub fn child(self: &Rc<Self>, field: &'static Field) -> Result<Rc<Self>, TooDeep> {
        let place = self.place().below()?;
        let stub = || Value::Node(Rc::new(Self::with(field.message_type(), self.link_stub(field, place), None)));
        Ok(self.opened().slot(field, stub).node(field, || self.link_part(place)).clone())
    }

    #[inline]
    pub fn list(self: &Rc<Self>, field: &'static Field) -> Rc<RepeatedField> {
        let place = self.place();
        let stub = || Value::List(RepeatedField::new(field, self.link_stub(field, place)));
        self.opened().slot(field, stub).list(field, || self.link_part(place)).clone()
    }

    #[inline]
    pub fn map(self: &Rc<Self>, field: &'static Field) -> Rc<Map> {
        let place = self.place();
        let stub = || Value::Map(Map::new(field, self.link_stub(field, place)));
        self.opened().slot(field, stub).map(field, || self.link_part(place)).clone()
    }

    #[inline]
    pub fn has(&self, field: &Field) -> bool {
        self.entries().get(field).is_some_and(|entry| entry.is_present())
    }

    #[inline]
    pub fn which_oneof(&self, oneof: u16) -> Option<&'static Field> {
        let entries = self.entries();
        entries.case(Some(oneof), &UNKNOWN).map(|index| entries.0[index].field)
    }

    /// The fields and extensions that are set, in order of number.
    pub fn present_fields(&self) -> SmallVec<[&'static Field; 8]> {
        let mut fields: SmallVec<[_; 8]> =
            self.entries().present().map(|entry| entry.field).filter(|&field| !ptr::eq(field, &UNKNOWN)).collect();
        if fields.last().is_some_and(|field| field.is_extension()) {
            fields.sort_unstable_by_key(|field| field.number);
        }
        fields
    }

    /// Whether this is an unset field that has never been written to.
    pub fn is_stub(&self) -> bool {
        self.link.is_stub()
    }

    /// Call before every write. It makes this message present in its parent.
    pub fn touch(&self) {
        if !self.link.is_written() {
            self.first_write();
        }
    }

    #[inline(never)]
    fn first_write(&self) {
        if self.is_open.get() {
            self.wire.set(None);
        }
        self.link.touch();
    }

    /// Called on the first write to a stub of this message, which may select a oneof's case.
    pub(crate) fn adopt(&self, stub: &Link) {
        self.touch();
        if self.ty.oneofs.is_empty() {
            return;
        }
        let mut entries = self.entries_mut();
        if let Some(entry) = entries.0.iter().find(|entry| entry.value.link().is_some_and(|link| ptr::eq(link, stub))) {
            let field = entry.field;
            entries.select(field);
        }
    }

    /// Whoever still holds the old value keeps it, as a message or container of its own.
    pub fn clear_field(&self, field: &Field) {
        let mut entries = self.entries_mut();
        if let Ok(index) = entries.find(field) {
            let old = entries.0.remove(index).value;
            old.detach();
            if let Value::Map(map) = old {
                map.changed();
            }
        }
    }

    pub fn clear(&self) {
        self.touch();
        self.refill(None, Entries::default()).0.iter().for_each(|entry| entry.value.detach());
    }
}
