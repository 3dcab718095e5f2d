//! A map field. A key is its bytes: those of a string, or the eight of a number's bits.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::place::{Place, TooDeep};
use super::{Handle, Link, Map, Node, Pairs, Value};
use crate::message::memory::{Rc, collect, out_of_memory};
use crate::message::parse::Blob;
use crate::message::schema::{Field, FieldType};

/// Up to this many keys, a search is faster than a hash.
const FEW: usize = 8;

impl Pairs {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Few(pairs) => pairs.len(),
            Self::Many(pairs) => pairs.len(),
        }
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        match self {
            Self::Few(pairs) => pairs.iter().position(|pair| *pair.0 == *key),
            Self::Many(pairs) => pairs.get_index_of(key),
        }
    }

    #[inline]
    pub fn at(&self, index: usize) -> (&Blob, &Value) {
        match self {
            Self::Few(pairs) => (&pairs[index].0, &pairs[index].1),
            Self::Many(pairs) => pairs.get_index(index).expect("callers check the index"),
        }
    }

    #[inline]
    pub fn value_mut(&mut self, index: usize) -> &mut Value {
        match self {
            Self::Few(pairs) => &mut pairs[index].1,
            Self::Many(pairs) => &mut pairs[index],
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Blob, &Value)> {
        (0..self.len()).map(|index| self.at(index))
    }

    /// After this, `more` keys can be added with no large allocation.
    #[inline]
    pub fn make_room(&mut self, more: usize) {
        match self {
            Self::Few(pairs) if pairs.len() + more <= FEW => {}
            Self::Few(pairs) => {
                let mut many = IndexMap::default();
                many.try_reserve(pairs.len() + more).unwrap_or_else(|_| out_of_memory());
                many.extend(pairs.drain(..));
                *self = Self::Many(Box::new(many));
            }
            Self::Many(pairs) => pairs.try_reserve(more).unwrap_or_else(|_| out_of_memory()),
        }
    }

    /// Adds a key that is known to be new.
    pub fn push(&mut self, key: Blob, value: Value) {
        match self {
            Self::Few(pairs) if pairs.len() < FEW => pairs.push((key, value)),
            _ => self.push_among_many(key, value),
        }
    }

    #[inline(never)]
    fn push_among_many(&mut self, key: Blob, value: Value) {
        self.make_room(1);
        let Self::Many(pairs) = self else { unreachable!("there are more than a few") };
        pairs.insert(key, value);
    }

    /// The pairs in upb's order, which it prints forwards and serializes backwards.
    pub fn sorted(&self, key_field: &Field) -> SmallVec<[(&Blob, &Value); FEW]> {
        let mut pairs: SmallVec<[(&Blob, &Value); FEW]> = collect(self.iter());
        pairs.sort_unstable_by(|(a, _), (b, _)| compare_keys(key_field.kind, a, b));
        pairs
    }
}

fn compare_keys(kind: FieldType, a: &[u8], b: &[u8]) -> Ordering {
    match kind {
        FieldType::String => {
            let common = a.len().min(b.len());
            b[..common].cmp(&a[..common]).then(a.len().cmp(&b.len()))
        }
        _ => Map::key_bits(a).cmp(&Map::key_bits(b)),
    }
}

impl Map {
    pub(crate) fn new(field: &'static Field, link: Link) -> Rc<Self> {
        Rc::new(Self { field, link, version: Cell::new(0), pairs: RefCell::new(Pairs::Few(SmallVec::new())) })
    }

    /// The key that stands for a scalar.
    #[inline]
    pub fn key_of(value: Value) -> Blob {
        match value {
            Value::Bits(bits) => Blob::copy_of(&bits.to_le_bytes()),
            Value::Blob(blob) => blob,
            _ => unreachable!("a key is a scalar"),
        }
    }

    /// The scalar that a key stands for.
    #[inline]
    pub fn key_value(key_field: &Field, key: &Blob) -> Value {
        if key_field.kind == FieldType::String { Value::Blob(key.clone()) } else { Value::Bits(Self::key_bits(key)) }
    }

    pub(crate) fn key_bits(key: &[u8]) -> u64 {
        u64::from_le_bytes(key.try_into().expect("a numeric key has eight bytes"))
    }

    pub fn handle(&self) -> &Handle {
        &self.link.handle
    }

    pub fn place(&self) -> Place {
        self.link.place
    }

    /// Changes whenever a key is added or removed.
    pub fn version(&self) -> u32 {
        self.version.get()
    }

    /// Makes the message that holds this map present.
    pub fn touch(&self) {
        self.link.touch();
    }

    /// Whether the map is an unset field that has never been written to.
    pub fn is_stub(&self) -> bool {
        self.link.is_stub()
    }

    pub(crate) fn changed(&self) {
        self.version.set(self.version.get().wrapping_add(1));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pairs.borrow().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.pairs.borrow().find(key)
    }

    /// Shows `read` a key and its value as they are stored.
    #[inline]
    pub fn read<R>(&self, index: usize, read: impl FnOnce(&Blob, &Value) -> R) -> R {
        let pairs = self.pairs.borrow();
        let (key, value) = pairs.at(index);
        read(key, value)
    }

    #[inline]
    pub fn child(&self, index: usize) -> Result<Rc<Node>, TooDeep> {
        self.place().below()?;
        Ok(self
            .pairs
            .borrow_mut()
            .value_mut(index)
            .node(self.field.entry_fields().1, || self.link.of_element())
            .clone())
    }

    /// The index of `key`, which gets the default value if it is new.
    #[inline]
    pub fn find_or_add(&self, key: &[u8]) -> Result<usize, TooDeep> {
        if let Some(index) = self.find(key) {
            return Ok(index);
        }
        let field = self.field.entry_fields().1;
        let value = match field.message {
            Some(ty) => Value::Node(Node::empty(ty, self.place().below()?)),
            None => Value::default_of(field),
        };
        self.touch();
        self.changed();
        self.pairs.borrow_mut().push(Blob::copy_of(key), value);
        Ok(self.len() - 1)
    }

    pub fn insert(&self, key: Blob, value: Value) {
        self.touch();
        let mut pairs = self.pairs.borrow_mut();
        match pairs.find(&key) {
            Some(index) => *pairs.value_mut(index) = value,
            None => {
                pairs.push(key, value);
                self.changed();
            }
        }
    }

    pub fn remove(&self, index: usize) {
        self.touch();
        self.changed();
        match &mut *self.pairs.borrow_mut() {
            Pairs::Few(pairs) => drop(pairs.remove(index)),
            Pairs::Many(pairs) => drop(pairs.swap_remove_index(index)),
        }
    }

    pub fn clear(&self) {
        self.touch();
        self.changed();
        self.pairs.replace(Pairs::Few(SmallVec::new()));
    }
}
