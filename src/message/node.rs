//! One message.

use std::cell::{Ref, RefCell, RefMut};
use std::ptr;
use std::rc::Rc;

use smallvec::SmallVec;

use super::blob::{Span, Storage};
use super::link::{Handle, Link, TooDeep, below};
use super::list::List;
use super::map::Map;
use super::schema::{Field, MessageType, UNKNOWN};
use super::validate::{ParseError, validate};
use super::value::{Entries, Value};

pub struct Node {
    pub ty: &'static MessageType,
    pub(super) link: Link,
    pub(super) state: RefCell<State>,
}

pub(super) enum State {
    Unopened(Span),
    Open(Entries),
}

impl Node {
    /// An empty message with no parent.
    #[inline]
    pub fn new(ty: &'static MessageType) -> Rc<Self> {
        Self::with(ty, Link::new(0, None), State::Open(Entries::default()))
    }

    pub fn parse(ty: &'static MessageType, input: Storage) -> Result<Rc<Self>, ParseError> {
        let form = validate(ty, input.bytes())?;
        Ok(Self::unopened(ty, Span::new(input, form), 0))
    }

    #[inline(always)]
    pub(super) fn unopened(ty: &'static MessageType, span: Span, depth: u16) -> Rc<Self> {
        Self::with(ty, Link::new(depth, None), State::Unopened(span))
    }

    #[inline(always)]
    pub(super) fn with(ty: &'static MessageType, link: Link, state: State) -> Rc<Self> {
        Rc::new(Self { ty, link, state: RefCell::new(state) })
    }

    /// An empty message for `field` of a parent at `depth`.
    #[inline]
    pub(super) fn empty(field: &Field, depth: u16, stub_of: Option<&Rc<Self>>) -> Result<Rc<Self>, TooDeep> {
        Ok(Self::with(field.message_type(), Link::new(below(depth)?, stub_of), State::Open(Entries::default())))
    }

    #[inline(always)]
    pub fn handle(&self) -> &Handle {
        &self.link.handle
    }

    #[inline(always)]
    pub(super) fn entries(&self) -> Ref<'_, Entries> {
        if matches!(*self.state.borrow(), State::Unopened(_)) {
            self.entries_mut();
        }
        Ref::map(self.state.borrow(), |state| match state {
            State::Open(entries) => entries,
            State::Unopened(_) => unreachable!("it was just opened"),
        })
    }

    #[inline(always)]
    pub(super) fn entries_mut(&self) -> RefMut<'_, Entries> {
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
        if let State::Unopened(span) = std::mem::replace(state, State::Open(Entries::default()))
            && let State::Open(entries) = state
        {
            entries.merge_wire(self.ty, &span, self.link.depth);
        }
    }

    /// Shows `read` the value of a singular scalar, if it has one.
    #[inline(always)]
    pub fn scalar<R>(&self, field: &Field, read: impl FnOnce(Option<&Value>) -> R) -> R {
        read(self.entries().get(field).map(|entry| &entry.value))
    }

    #[inline(always)]
    pub fn set_scalar(&self, field: &'static Field, value: Value) {
        self.touch();
        self.entries_mut().set(field, value);
    }

    /// The message in a singular field, or a stub.
    #[inline]
    pub fn child(self: &Rc<Self>, field: &'static Field) -> Result<Rc<Self>, TooDeep> {
        let depth = self.link.depth;
        below(depth)?;
        let mut entries = self.entries_mut();
        match entries.find(field) {
            Ok(index) => Ok(entries.0[index].value.node(field, depth).clone()),
            Err(index) => {
                let stub = Self::empty(field, depth, Some(self))?;
                entries.insert(index, field, Value::Node(stub.clone()));
                Ok(stub)
            }
        }
    }

    #[inline]
    pub fn list(self: &Rc<Self>, field: &'static Field) -> Rc<List> {
        let depth = self.link.depth;
        let stub = || Value::List(List::new(field, Link::new(depth, Some(self))));
        self.entries_mut().slot(field, stub).list(field, depth).clone()
    }

    #[inline]
    pub fn map(self: &Rc<Self>, field: &'static Field) -> Rc<Map> {
        let depth = self.link.depth;
        let stub = || Value::Map(Map::new(field, Link::new(depth, Some(self))));
        self.entries_mut().slot(field, stub).map(field, depth).clone()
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

    /// The known fields that are set, in order of number.
    pub fn present_fields(&self) -> SmallVec<[&'static Field; 8]> {
        self.entries().present().map(|entry| entry.field).filter(|&field| !ptr::eq(field, &UNKNOWN)).collect()
    }

    /// Makes this message present in its parent.
    #[inline(always)]
    pub fn touch(&self) {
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
        self.touch();
        let mut entries = self.entries_mut();
        if let Ok(index) = entries.find(field) {
            let old = entries.0.remove(index).value;
            old.link().map(Link::release);
            if let Value::Map(map) = old {
                map.changed();
            }
        }
    }

    pub fn clear(&self) {
        self.touch();
        if let State::Open(entries) = self.state.replace(State::Open(Entries::default())) {
            for link in entries.0.iter().filter_map(|entry| entry.value.link()) {
                link.release();
            }
        }
    }

    /// On an error, no field has changed.
    pub fn merge_from_wire(&self, input: Storage) -> Result<(), ParseError> {
        self.touch();
        let form = validate(self.ty, input.bytes())?;
        self.merge(Value::Unopened(Span::new(input, form)));
        Ok(())
    }
}
