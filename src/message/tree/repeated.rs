//! A repeated field. Callers check indices; one that is out of range panics.

use std::cell::{Ref, RefCell};
use std::ops::Range;

use smallvec::SmallVec;

use super::place::{Place, TooDeep};
use super::{Handle, Items, Link, Node, RepeatedField, Value, Values};
use crate::message::memory::{Rc, collect, push, reserve};
use crate::message::parse::{Numbers, append_array, append_number, load};
use crate::message::schema::Field;

/// Opening or adding an element closes the one this far behind it. Loop variables still refer to parts of the last few.
const LAG: usize = 4;

impl Items {
    pub fn push(&mut self, field: &Field, value: Value) {
        match (self, value) {
            (Self::Numbers(numbers), Value::Bits(bits)) => append_number(numbers, field, bits),
            (Self::Values(values), value) => push(values, value),
            _ => unreachable!("a list of numbers is given numbers"),
        }
    }

    /// After this, [`Self::append`] of `other` needs no memory.
    pub fn make_room(&mut self, other: &Self) {
        match (self, other) {
            (Self::Numbers(ours), Self::Numbers(theirs)) if !ours.is_empty() => reserve(ours, theirs.len()),
            (Self::Values(ours), Self::Values(theirs)) if !ours.is_empty() => reserve(ours, theirs.len()),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn append(&mut self, other: &mut Self) {
        self.make_room(other);
        match (self, other) {
            (Self::Numbers(ours), Self::Numbers(theirs)) if ours.is_empty() => std::mem::swap(ours, theirs),
            (Self::Values(ours), Self::Values(theirs)) if ours.is_empty() => std::mem::swap(ours, theirs),
            (Self::Numbers(ours), Self::Numbers(theirs)) => ours.extend_from_slice(theirs),
            (Self::Values(ours), Self::Values(theirs)) => ours.append(theirs),
            _ => unreachable!("both lists are of one field"),
        }
    }
}

impl RepeatedField {
    #[inline(always)]
    pub(crate) fn new(field: &'static Field, link: Link) -> Rc<Self> {
        let items = if field.width() == 0 { Items::Values(Values::new()) } else { Items::Numbers(Numbers::new()) };
        Rc::new(Self { field, link, items: RefCell::new(items) })
    }

    pub fn handle(&self) -> &Handle {
        &self.link.handle
    }

    pub fn place(&self) -> Place {
        self.link.place
    }

    pub fn len(&self) -> usize {
        match &*self.items.borrow() {
            Items::Numbers(numbers) => numbers.len() >> self.field.width().trailing_zeros(),
            Items::Values(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Shows `read` an element as it is stored.
    pub fn read<R>(&self, index: usize, read: impl FnOnce(&Value) -> R) -> R {
        match &*self.items.borrow() {
            Items::Numbers(numbers) => {
                let width = self.field.width();
                read(&Value::Bits(load(self.field, &numbers[index * width..][..width])))
            }
            Items::Values(values) => read(&values[index]),
        }
    }

    pub fn child(&self, index: usize) -> Result<Rc<Node>, TooDeep> {
        self.place().below()?;
        let Items::Values(values) = &mut *self.items.borrow_mut() else { unreachable!("the list holds messages") };
        if matches!(values[index], Value::Unopened(_))
            && let Some(behind) = index.checked_sub(LAG)
        {
            values[behind].close();
        }
        Ok(values[index].node(self.field, || self.link.of_element()).clone())
    }

    /// The elements as a little-endian array, if they are numbers.
    pub fn numbers(&self) -> Option<Ref<'_, [u8]>> {
        Ref::filter_map(self.items.borrow(), |items| match items {
            Items::Numbers(numbers) => Some(&**numbers),
            Items::Values(_) => None,
        })
        .ok()
    }

    /// An empty message that may become an element.
    #[inline]
    pub fn new_element(&self) -> Result<Rc<Node>, TooDeep> {
        Ok(Node::empty(self.field.message_type(), self.place().below()?))
    }

    /// Makes the message that holds this list present.
    pub fn touch(&self) {
        self.link.touch();
    }

    pub fn push(&self, value: Value) {
        self.touch();
        self.items.borrow_mut().push(self.field, value);
    }

    /// Appends a message from [`Self::new_element`], which its caller will go on to fill.
    #[inline]
    pub fn push_open(&self, node: Rc<Node>) {
        self.touch();
        let Items::Values(values) = &mut *self.items.borrow_mut() else { unreachable!("the list holds messages") };
        if let Some(behind) = values.len().checked_sub(LAG) {
            values[behind].seal();
        }
        push(values, Value::Node(node));
    }

    /// Appends strings, bytes or messages.
    pub fn extend(&self, new: Values) {
        self.append(Items::Values(new));
    }

    pub fn extend_numbers(&self, new: Numbers) {
        self.append(Items::Numbers(new));
    }

    fn append(&self, mut new: Items) {
        self.touch();
        if self.is_empty() { drop(self.items.replace(new)) } else { self.items.borrow_mut().append(&mut new) }
    }

    /// Appends a little-endian array of the field's own type.
    pub fn extend_array(&self, array: &[u8]) {
        self.touch();
        match &mut *self.items.borrow_mut() {
            Items::Numbers(numbers) => append_array(numbers, array),
            Items::Values(_) => unreachable!("the list holds numbers"),
        }
    }

    pub fn set(&self, index: usize, value: Value) {
        self.touch();
        match (&mut *self.items.borrow_mut(), value) {
            (Items::Numbers(numbers), Value::Bits(bits)) => {
                let width = self.field.width();
                numbers[index * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
            }
            (Items::Values(values), value) => values[index] = value,
            _ => unreachable!("a list of numbers is given numbers"),
        }
    }

    /// Replaces `range` with `values`.
    pub fn splice(&self, range: Range<usize>, values: impl IntoIterator<Item = Value, IntoIter: ExactSizeIterator>) {
        self.touch();
        let values = values.into_iter();
        let growth = values.len().saturating_sub(range.len());
        match &mut *self.items.borrow_mut() {
            Items::Numbers(numbers) => {
                let width = self.field.width();
                let mut new = Items::Numbers(SmallVec::new());
                values.for_each(|value| new.push(self.field, value));
                reserve(numbers, growth * width);
                numbers.drain(range.start * width..range.end * width);
                if let Items::Numbers(new) = new {
                    numbers.insert_from_slice(range.start * width, &new);
                }
            }
            Items::Values(old) => {
                reserve(old, growth);
                old.drain(range.clone());
                old.insert_many(range.start, values);
            }
        }
    }

    /// Keeps the elements at `indices`, in that order. No index may repeat.
    pub fn rearrange(&self, indices: impl Iterator<Item = usize>) {
        let values: SmallVec<[Value; 8]> = collect(indices.map(|index| self.read(index, Value::clone)));
        self.splice(0..self.len(), values);
    }
}
