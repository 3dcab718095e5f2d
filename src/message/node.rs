//! One message.

use std::cell::{Ref, RefCell, RefMut};
use std::mem::{ManuallyDrop, replace};
use std::ptr;

use smallvec::SmallVec;

use super::blob::{Form, Span};
use super::counted::{Rc, in_place};
use super::place::{Place, TooDeep, Tree};
use super::schema::{Field, MessageType, UNKNOWN};
use super::tree::{Entries, Handle, Link, List, Map, Node, Value};
use super::validate::Valid;

impl Node {
    /// An empty message with no parent.
    #[inline]
    pub fn new(ty: &'static MessageType, tree: Tree) -> Rc<Self> {
        Self::empty(ty, Place::root(tree))
    }

    #[inline]
    pub fn parsed(data: Valid, tree: Tree) -> Rc<Self> {
        let (ty, span) = (data.ty, data.into_span());
        in_place(|| Self::with(ty, Link::new(Place::root(tree)), Some(span)))
    }

    #[inline]
    pub(super) fn empty(ty: &'static MessageType, place: Place) -> Rc<Self> {
        in_place(|| Self::with(ty, Link::new(place), None))
    }

    /// An unopened message, or without `wire` an empty one.
    #[inline(always)]
    pub(super) fn with(ty: &'static MessageType, link: Link, wire: Option<Span>) -> Self {
        Self { ty, link, is_open: wire.is_none().into(), wire: wire.into(), entries: RefCell::default() }
    }

    /// Wire data that is all of this message, if there is any.
    #[inline(always)]
    pub(super) fn wire(&self) -> Option<Span> {
        let wire = self.wire.take()?;
        self.wire.set(Some(wire.clone()));
        Some(wire)
    }

    /// The wire data of a message that has not been opened.
    #[inline(always)]
    pub(super) fn unopened(&self) -> Option<Span> {
        if self.is_open.get() { None } else { self.wire() }
    }

    /// The link of a message or a container, at `place`, that is opened out of this message.
    #[inline(always)]
    fn link_part(self: &Rc<Self>, place: Place) -> Link {
        Link::parsed(place, (!self.link.is_written()).then(|| Rc::downgrade(self)))
    }

    #[inline(always)]
    fn link_stub(self: &Rc<Self>, field: &Field, place: Place) -> Link {
        Link::stub(place, (!self.link.is_written() || field.oneof.is_some()).then(|| Rc::downgrade(self)))
    }

    #[inline(always)]
    pub fn handle(&self) -> &Handle {
        &self.link.handle
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        self.link.place
    }

    #[inline(always)]
    pub(super) fn entries(&self) -> Ref<'_, Entries> {
        self.open();
        self.entries.borrow()
    }

    /// The fields, for a write.
    #[inline(always)]
    pub(super) fn entries_mut(&self) -> RefMut<'_, Entries> {
        // Opening marks the message as unchanged, so it comes first.
        self.open();
        self.touch();
        self.entries.borrow_mut()
    }

    /// The fields, for what leaves the message's value as it is: opening a part, or adding a stub.
    #[inline(always)]
    pub(super) fn opened(&self) -> RefMut<'_, Entries> {
        self.open();
        self.entries.borrow_mut()
    }

    #[inline(always)]
    fn open(&self) {
        if !self.is_open.get() {
            self.open_wire();
        }
    }

    #[inline(never)]
    fn open_wire(&self) {
        let span = self.wire().expect("an unopened message has wire data");
        if span.form() == Form::Regular {
            self.entries.borrow_mut().open_regular(self.ty, &span);
        } else {
            self.open_unusual(&span);
        }
        self.is_open.set(true);
        if span.form() == Form::Irregular { self.wire.set(None) } else { self.link.mark_parsed() }
    }

    /// Only unknown fields and irregular data can run out of memory, and then the message must stay as it was.
    #[inline(never)]
    fn open_unusual(&self, span: &Span) {
        self.entries.replace(Entries::of_wire(self.ty, span, self.place()));
    }

    /// Takes new contents, and returns the old entries. The caller has told those above of the write.
    #[inline]
    pub(super) fn refill(&self, wire: Option<Span>, entries: Entries) -> Entries {
        self.is_open.set(wire.is_none());
        self.wire.set(wire);
        self.entries.replace(entries)
    }

    /// Shows `read` the value of a singular scalar, if it has one.
    #[inline(always)]
    pub fn scalar<R>(&self, field: &Field, read: impl FnOnce(Option<&Value>) -> R) -> R {
        read(self.entries().get(field).map(|entry| &entry.value))
    }

    /// The message is present even if `make` fails, as in upb. `make` may do anything to it.
    #[inline(always)]
    pub fn set_scalar<E>(&self, field: &'static Field, make: impl FnOnce() -> Result<Value, E>) -> Result<(), E> {
        drop(self.entries_mut());
        // Nothing unwinds now that the message is open. With no drop to prepare for, the value stays in registers.
        let value = ManuallyDrop::new(make()?);
        let mut entries = self.entries_mut();
        entries.select(field);
        match entries.find(field) {
            Ok(index) => drop(replace(&mut entries.0[index].value, ManuallyDrop::into_inner(value))),
            Err(index) => entries.insert(index, field, || ManuallyDrop::into_inner(value)),
        }
        Ok(())
    }

    /// The message in a singular field, or a stub.
    #[inline(always)]
    pub fn child(self: &Rc<Self>, field: &'static Field) -> Result<Rc<Self>, TooDeep> {
        let place = self.place().below()?;
        let stub = || Value::Node(in_place(|| Self::with(field.message_type(), self.link_stub(field, place), None)));
        Ok(self.opened().slot(field, stub).node(field, || self.link_part(place)).clone())
    }

    #[inline]
    pub fn list(self: &Rc<Self>, field: &'static Field) -> Rc<List> {
        let place = self.place();
        let stub = || Value::List(List::new(field, || self.link_stub(field, place)));
        self.opened().slot(field, stub).list(field, || self.link_part(place)).clone()
    }

    #[inline]
    pub fn map(self: &Rc<Self>, field: &'static Field) -> Rc<Map> {
        let place = self.place();
        let stub = || Value::Map(Map::new(field, || self.link_stub(field, place)));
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

    /// Comes before every write, and makes this message present in its parent.
    #[inline(always)]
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

    /// Takes note that the stub with this link has been written to.
    pub(super) fn adopt(&self, stub: &Link) {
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
