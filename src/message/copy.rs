//! Copying and merging. The source is first copied whole, and the copy is then moved into the
//! target, so the two may be parts of one tree.

use std::rc::Rc;

use super::blob::{Form, Span};
use super::link::{Link, TooDeep, below};
use super::list::{Items, List};
use super::map::Map;
use super::node::{Node, State};
use super::schema::{Field, MessageType, Shape};
use super::value::{Entries, Entry, Value};
use super::write::freeze;

/// A message of about this many bytes or fewer is copied by serializing it, which takes one
/// buffer in place of an allocation for each part.
const SMALL: usize = 1024;

impl Node {
    /// A copy of this message, for a place at `depth`.
    pub(super) fn snapshot(&self, depth: u16) -> Result<Value, TooDeep> {
        if let Some(span) = self.wire() {
            return Ok(Value::Unopened(span.snapshot(self.ty)));
        }
        let entries = self.entries();
        if entries.weigh(SMALL).is_some() {
            return Ok(Value::Unopened(freeze(&entries)));
        }
        let mut copy = Entries::default();
        for &Entry { field, ref value } in entries.present() {
            copy.0.push(Entry { field, value: value.snapshot(field, depth)? });
        }
        Ok(Value::Node(Self::with(self.ty, Link::new(depth), State::Open(copy))))
    }

    /// `source` must be of this message's type.
    pub fn merge_from(&self, source: &Self) -> Result<(), TooDeep> {
        let copy = source.snapshot(self.link.depth)?;
        self.touch();
        self.merge(copy);
        Ok(())
    }

    /// `source` must be of this message's type. As in upb, stubs that were handed out stay attached.
    pub fn copy_from(&self, source: &Self) -> Result<(), TooDeep> {
        if source.link.is_stub() {
            self.clear();
            return Ok(());
        }
        let copy = source.snapshot(self.link.depth)?;
        self.touch();
        match &mut *self.state.borrow_mut() {
            State::Open(entries) => entries.0.retain(|entry| entry.value.is_stub()),
            state => *state = State::Open(Entries::default()),
        }
        self.merge(copy);
        Ok(())
    }

    /// Merges a message that nothing else refers to.
    pub(super) fn merge(&self, message: Value) {
        let source = match message {
            Value::Unopened(span) => State::Unopened(span),
            Value::Node(node) => node.state.replace(State::Open(Entries::default())),
            _ => unreachable!("only a message merges into a message"),
        };
        if matches!(&*self.state.borrow(), State::Open(entries) if entries.0.is_empty()) {
            self.state.replace(source);
            return;
        }
        match source {
            State::Unopened(span) => self.entries_mut().merge_wire(self.ty, &span, self.link.depth),
            State::Open(entries) => self.entries_mut().merge_all(entries, self.link.depth),
        }
    }
}

impl Span {
    /// Irregular data is rewritten. Merged as it stands, it would do more than the message that it
    /// parses to: an explicit zero would overwrite a value, for one.
    fn snapshot(&self, ty: &MessageType) -> Self {
        if self.form() == Form::Irregular { freeze(&Entries::of_wire(ty, self, 0)) } else { self.retained() }
    }
}

impl List {
    /// A copy for a message at `depth`.
    pub fn snapshot(&self, depth: u16) -> Result<Rc<Self>, TooDeep> {
        let copy = Self::new(self.field, Link::new(depth));
        copy.items.replace(match &*self.items.borrow() {
            Items::Numbers(numbers) => Items::Numbers(numbers.as_slice().into()),
            Items::Values(values) => {
                Items::Values(values.iter().map(|value| value.snapshot(self.field, depth)).collect::<Result<_, _>>()?)
            }
        });
        Ok(copy)
    }
}

impl Value {
    /// A copy for a message at `depth`.
    fn snapshot(&self, field: &Field, depth: u16) -> Result<Self, TooDeep> {
        Ok(match self {
            Self::Bits(_) | Self::Unknown(_) => self.clone(),
            Self::Blob(blob) => Self::Blob(blob.retained()),
            Self::Unopened(span) => Self::Unopened(span.snapshot(field.message_type())),
            Self::Run(span) => Self::Run(span.retained()),
            Self::Node(node) => node.snapshot(below(depth)?)?,
            Self::List(list) => Self::List(list.snapshot(depth)?),
            Self::Map(map) => {
                let copy = Map::new(map.field, Link::new(depth));
                for (key, value) in map.pairs.borrow().iter() {
                    copy.pairs.borrow_mut().push(key.retained(), value.snapshot(field.entry_fields().1, depth)?);
                }
                Self::Map(copy)
            }
        })
    }

    /// What is left of `budget` after roughly this value's size, if anything.
    fn weigh(&self, budget: usize) -> Option<usize> {
        let budget = budget.checked_sub(2)?;
        match self {
            Self::Bits(_) => Some(budget),
            Self::Blob(blob) => budget.checked_sub(blob.len()),
            Self::Unopened(span) | Self::Run(span) => budget.checked_sub(span.len()),
            Self::Unknown(bytes) => budget.checked_sub(bytes.len()),
            Self::Node(node) => match node.wire() {
                Some(span) => budget.checked_sub(span.len()),
                None => node.entries().weigh(budget),
            },
            Self::List(list) => match &*list.items.borrow() {
                Items::Numbers(numbers) => budget.checked_sub(numbers.len()),
                Items::Values(values) => values.iter().try_fold(budget, |budget, value| value.weigh(budget)),
            },
            Self::Map(map) => map
                .pairs
                .borrow()
                .iter()
                .try_fold(budget, |budget, (key, value)| value.weigh(budget.checked_sub(key.len())?)),
        }
    }
}

impl Entries {
    fn weigh(&self, budget: usize) -> Option<usize> {
        self.0.iter().try_fold(budget, |budget, entry| entry.value.weigh(budget))
    }

    pub(super) fn merge_all(&mut self, source: Self, depth: u16) {
        for entry in source.0.into_iter().filter(Entry::is_present) {
            self.merge(entry.field, entry.value, depth);
        }
    }

    /// Merges a value that nothing else refers to.
    pub(super) fn merge(&mut self, field: &'static Field, mut value: Value, depth: u16) {
        self.select(field);
        let index = match self.find(field) {
            Ok(index) => index,
            Err(index) => return self.insert(index, field, value),
        };
        match (field.shape, &mut value) {
            (_, Value::Unknown(bytes)) => self.unknown().append(bytes),
            (Shape::Repeated, _) => {
                let source = value.list(field, || Link::new(depth));
                self.merged_list(field, depth).items.borrow_mut().append(&mut source.items.borrow_mut());
            }
            (Shape::Map, _) => {
                let target = self.merged_map(field, depth);
                for (key, value) in value.map(field, || Link::new(depth)).pairs.borrow().iter() {
                    target.insert(key.clone(), value.clone());
                }
            }
            _ if field.message.is_some() => {
                let target = self.0[index].value.node(field, || Link::new(depth + 1));
                target.link.release();
                target.origin.set(None);
                target.merge(value);
            }
            _ => self.0[index].value = value,
        }
    }

    /// The list that a merge adds to. The message is already present, so a stub need not tell it.
    pub(super) fn merged_list(&mut self, field: &'static Field, depth: u16) -> &Rc<List> {
        let list =
            self.slot(field, || Value::List(List::new(field, Link::new(depth)))).list(field, || Link::new(depth));
        list.link.release();
        list
    }

    pub(super) fn merged_map(&mut self, field: &'static Field, depth: u16) -> &Rc<Map> {
        let map = self.slot(field, || Value::Map(Map::new(field, Link::new(depth)))).map(field, || Link::new(depth));
        map.link.release();
        map
    }
}
