//! Copies. A message is first copied whole, and the copy is then moved into its target, so the two
//! may be parts of one tree, and no step needs both at once.

use super::memory::{Rc, append, try_collect};
use super::parse::{Canonicity, Numbers, Span, append_array};
use super::schema::{Field, Generation, MessageType};
use super::tree::{Entries, Entry, Items, Link, Map, Node, Place, RepeatedField, TooDeep, Value};
use super::write::freeze;

/// A message of about this many bytes or fewer is copied by serializing it, which takes one
/// buffer in place of an allocation for each part.
const SMALL: usize = 1024;

impl Node {
    /// A copy of this message, to be put at `place`.
    pub fn snapshot(&self, place: Place) -> Result<Value, TooDeep> {
        if let Some(span) = self.wire() {
            return Ok(Value::Unopened(span.snapshot(self.ty)));
        }
        if let Some(span) = self.is_small().then(|| self.frozen()).flatten() {
            return Ok(Value::Unopened(span));
        }
        self.entries().snapshot(self.ty, place).map(Value::Node)
    }

    /// Whether the message is open, and of [`SMALL`] size.
    pub(super) fn is_small(&self) -> bool {
        self.is_open.get() && self.entries.borrow().weigh(SMALL).is_some()
    }

    /// An open message as wire data, unless an unknown field in it may be an extension that was linked
    /// later, and so was never checked.
    pub(super) fn frozen(&self) -> Option<Span> {
        Some(freeze(&self.entries(), Generation::now()))
            .filter(|span| span.canonicity() == Canonicity::Canonical || !self.ty.reaches_extendable())
    }
}

impl Span {
    /// Non-canonical data is rewritten. Merged as it stands, it would do more than the message that it
    /// parses to: an explicit zero would overwrite a value, for one.
    fn snapshot(&self, ty: &MessageType) -> Self {
        if self.canonicity() == Canonicity::NonCanonical {
            freeze(&Entries::of_wire(ty, self, Place::default()), self.generation())
        } else {
            self.retained()
        }
    }
}

impl RepeatedField {
    /// A copy for a message at `place`.
    pub fn snapshot(&self, place: Place) -> Result<Rc<Self>, TooDeep> {
        let copy = Self::new(self.field, Link::new(place));
        copy.items.replace(match &*self.items.borrow() {
            Items::Numbers(numbers) => {
                let mut copy = Numbers::new();
                append_array(&mut copy, numbers);
                Items::Numbers(copy)
            }
            Items::Values(values) => {
                Items::Values(try_collect(values.iter().map(|value| value.snapshot(self.field, place)))?)
            }
        });
        Ok(copy)
    }
}

impl Value {
    /// A copy for a message at `place`.
    fn snapshot(&self, field: &Field, place: Place) -> Result<Self, TooDeep> {
        Ok(match self {
            Self::Bits(_) => self.clone(),
            Self::Unknown(bytes) => {
                let mut copy = Vec::new();
                append(&mut copy, bytes);
                Self::Unknown(copy.into())
            }
            Self::Blob(blob) => Self::Blob(blob.retained()),
            Self::Unopened(span) => Self::Unopened(span.snapshot(field.message_type())),
            Self::Run(span) => Self::Run(span.retained()),
            Self::Node(node) => node.snapshot(place.below()?)?,
            Self::List(list) => Self::List(list.snapshot(place)?),
            Self::Map(map) => {
                let copy = Map::new(map.field, Link::new(place));
                for (key, value) in map.pairs.borrow().iter() {
                    copy.pairs.borrow_mut().push(key.retained(), value.snapshot(field.entry_fields().1, place)?);
                }
                Self::Map(copy)
            }
        })
    }

    /// What is left of `budget` after roughly this value's size, if anything.
    fn weigh(&self, budget: usize) -> Option<usize> {
        match self {
            Self::Bits(_) => budget.checked_sub(2),
            Self::Blob(blob) => budget.checked_sub(2 + blob.len()),
            _ => self.weigh_parts(budget.checked_sub(2)?),
        }
    }

    fn weigh_parts(&self, budget: usize) -> Option<usize> {
        match self {
            Self::Bits(_) | Self::Blob(_) => Some(budget),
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
    /// An open message at `place`, with a copy of these fields.
    pub(super) fn snapshot(&self, ty: &'static MessageType, place: Place) -> Result<Rc<Node>, TooDeep> {
        let copy = Node::empty(ty, place);
        for &Entry { field, ref value } in self.present() {
            copy.entries.borrow_mut().0.push(Entry { field, value: value.snapshot(field, place)? });
        }
        Ok(copy)
    }

    fn weigh(&self, budget: usize) -> Option<usize> {
        self.0.iter().try_fold(budget, |budget, entry| entry.value.weigh(budget))
    }
}
