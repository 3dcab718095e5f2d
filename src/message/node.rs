//! One message.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::ptr;

use smallvec::SmallVec;

use super::blob::{Form, Span};
use super::counted::Rc;
use super::place::{Place, TooDeep, Tree};
use super::schema::{Field, MessageType, UNKNOWN};
use super::tree::{Entries, Handle, Link, List, Map, Node, State, Value};
use super::validate::Valid;

impl Node {
    /// An empty message with no parent.
    #[inline]
    pub fn new(ty: &'static MessageType, tree: Tree) -> Rc<Self> {
        Self::with(ty, Link::new(Place::root(tree)), State::Open(Entries::default()))
    }

    #[inline]
    pub fn parsed(data: Valid, tree: Tree) -> Rc<Self> {
        Self::with(data.ty, Link::new(Place::root(tree)), State::Unopened(data.into_span()))
    }

    #[inline(always)]
    pub(super) fn with(ty: &'static MessageType, link: Link, state: State) -> Rc<Self> {
        Rc::new(Self { ty, link, state: RefCell::new(state), origin: Cell::new(None) })
    }

    /// An empty message for `field`.
    #[inline]
    pub(super) fn empty(field: &Field, link: Link) -> Rc<Self> {
        Self::with(field.message_type(), link, State::Open(Entries::default()))
    }

    /// Wire data that is all of this message, if there is any.
    #[inline(always)]
    pub(super) fn wire(&self) -> Option<Span> {
        let origin = self.origin.take();
        self.origin.set(origin.clone());
        origin.or_else(|| match &*self.state.borrow() {
            State::Unopened(span) => Some(span.clone()),
            State::Open(_) => None,
        })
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
        if matches!(*self.state.borrow(), State::Unopened(_)) {
            self.opened();
        }
        Ref::map(self.state.borrow(), |state| match state {
            State::Open(entries) => entries,
            State::Unopened(_) => unreachable!("it was just opened"),
        })
    }

    /// The fields, for a write.
    #[inline(always)]
    pub(super) fn entries_mut(&self) -> RefMut<'_, Entries> {
        // Opening marks the message as unchanged, so it comes first.
        drop(self.opened());
        self.touch();
        self.opened()
    }

    /// The fields, for what leaves the message's value as it is: opening a part, or adding a stub.
    #[inline(always)]
    pub(super) fn opened(&self) -> RefMut<'_, Entries> {
        RefMut::map(self.state.borrow_mut(), |state| {
            if let State::Unopened(_) = state {
                self.open(state);
            }
            match state {
                State::Open(entries) => entries,
                State::Unopened(_) => unreachable!("it was just opened"),
            }
        })
    }

    #[inline(never)]
    fn open(&self, state: &mut State) {
        let State::Unopened(span) = state else { return };
        // Only unknown fields and irregular data can run out of memory, and then the data must stay.
        if span.form() != Form::Regular {
            return self.open_unusual(state);
        }
        if let State::Unopened(span) = std::mem::replace(state, State::Open(Entries::default()))
            && let State::Open(entries) = state
        {
            entries.open_regular(self.ty, &span);
            self.note_origin(span);
        }
    }

    #[inline(never)]
    fn open_unusual(&self, state: &mut State) {
        let State::Unopened(span) = state else { return };
        let entries = Entries::of_wire(self.ty, span, self.place());
        if let State::Unopened(span) = std::mem::replace(state, State::Open(entries))
            && span.form() != Form::Irregular
        {
            self.note_origin(span);
        }
    }

    #[inline(always)]
    fn note_origin(&self, span: Span) {
        self.origin.set(Some(span));
        self.link.mark_parsed();
    }

    /// Shows `read` the value of a singular scalar, if it has one.
    #[inline(always)]
    pub fn scalar<R>(&self, field: &Field, read: impl FnOnce(Option<&Value>) -> R) -> R {
        read(self.entries().get(field).map(|entry| &entry.value))
    }

    #[inline(always)]
    pub fn set_scalar(&self, field: &'static Field, value: Value) {
        self.entries_mut().set(field, value);
    }

    /// The message in a singular field, or a stub.
    #[inline]
    pub fn child(self: &Rc<Self>, field: &'static Field) -> Result<Rc<Self>, TooDeep> {
        let place = self.place().below()?;
        let mut entries = self.opened();
        match entries.find(field) {
            Ok(index) => Ok(entries.0[index].value.node(field, || self.link_part(place)).clone()),
            Err(index) => {
                let stub = Self::empty(field, self.link_stub(field, place));
                entries.insert(index, field, Value::Node(stub.clone()));
                Ok(stub)
            }
        }
    }

    #[inline]
    pub fn list(self: &Rc<Self>, field: &'static Field) -> Rc<List> {
        let place = self.place();
        let stub = || Value::List(List::new(field, self.link_stub(field, place)));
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

    /// Comes before every write, and makes this message present in its parent.
    #[inline(always)]
    pub fn touch(&self) {
        if !self.link.is_written() {
            self.origin.set(None);
            self.link.touch();
        }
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
        if let State::Open(entries) = self.state.replace(State::Open(Entries::default())) {
            entries.0.iter().for_each(|entry| entry.value.detach());
        }
    }
}
