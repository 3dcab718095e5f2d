//! Immutable bytes: parsed input, parts of it, and the values of string and bytes fields.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use bytes::Bytes;

use super::counted::Rc;
use super::memory::{out_of_memory, with_capacity};
use super::schema::Generation;

/// Immutable bytes that belong to a binding, such as a Python `bytes` object.
pub trait Foreign: Any {
    fn bytes(&self) -> &[u8];

    /// The same memory, in a form that may leave the thread.
    fn share(&self) -> Bytes;
}

/// At most `u32::MAX` bytes.
pub enum Storage {
    Owned(Bytes),
    Foreign(Box<dyn Foreign>),
}

impl Storage {
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = with_capacity(bytes.len());
        copy.extend_from_slice(bytes);
        Self::Owned(copy.into())
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Foreign(foreign) => foreign.bytes(),
        }
    }
}

/// How valid wire data compares with what the writer would make of the same values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    /// The same bytes, given the same order of map entries.
    Regular,
    /// Regular, with unknown fields at the end of some messages.
    Extended,
    /// Anything else, such as fields out of order, repeats, explicit zeros or padded varints.
    Irregular,
}

struct Source {
    storage: Storage,
    form: Form,
    /// Which extensions the data was checked for.
    generation: Generation,
}

/// Part of a shared buffer.
#[derive(Clone)]
pub struct Span {
    source: Rc<Source>,
    start: u32,
    end: u32,
}

impl Span {
    pub(super) fn new(storage: Storage, form: Form, generation: Generation) -> Self {
        let end = u32::try_from(storage.bytes().len()).unwrap_or_else(|_| out_of_memory());
        Self { source: Rc::new(Source { storage, form, generation }), start: 0, end }
    }

    pub(super) fn empty() -> Self {
        Self::new(Storage::Owned(Bytes::new()), Form::Regular, Generation::now())
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.source.storage.bytes()[self.start as usize..self.end as usize]
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline(always)]
    pub(super) fn form(&self) -> Form {
        self.source.form
    }

    #[inline(always)]
    pub(super) fn generation(&self) -> Generation {
        self.source.generation
    }

    /// The span of `part`, which lies within `bytes`, this span's own.
    #[inline(always)]
    pub(super) fn part(&self, bytes: &[u8], part: &[u8]) -> Self {
        let start = self.start + (part.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
        Self { source: self.source.clone(), start, end: start + part.len() as u32 }
    }

    /// The same bytes for another message, which then keeps at most twice their size alive.
    pub(super) fn retained(&self) -> Self {
        if self.len() >= self.source.storage.bytes().len() / 2 {
            self.clone()
        } else {
            Self::new(Storage::copy_of(self.bytes()), self.form(), self.generation())
        }
    }

    pub(super) fn share(&self) -> Bytes {
        let range = self.start as usize..self.end as usize;
        match &self.source.storage {
            Storage::Owned(bytes) => bytes.slice(range),
            Storage::Foreign(foreign) => foreign.share().slice(range),
        }
    }
}

const INLINE: usize = 22;

/// The value of a string or bytes field, or a map's key.
#[derive(Clone)]
pub enum Blob {
    Inline { len: u8, bytes: [u8; INLINE] },
    Heap(Rc<[u8]>),
    Shared(Span),
}

impl Blob {
    /// From this size on, it is cheaper to refer to bytes than to copy them.
    pub const LARGE: usize = 2048;

    #[inline]
    pub fn copy_of(value: &[u8]) -> Self {
        if value.len() <= INLINE {
            let mut bytes = [0; INLINE];
            bytes[..value.len()].copy_from_slice(value);
            Self::Inline { len: value.len() as u8, bytes }
        } else if value.len() < Self::LARGE {
            Self::Heap(value.into())
        } else {
            Self::stored(Storage::copy_of(value))
        }
    }

    pub fn stored(storage: Storage) -> Self {
        Self::Shared(Span::new(storage, Form::Regular, Generation::now()))
    }

    /// The binding's own object, if this is the whole of one.
    #[inline]
    pub fn foreign<T: Foreign>(&self) -> Option<&T> {
        let Self::Shared(span) = self else { return None };
        let Storage::Foreign(foreign) = &span.source.storage else { return None };
        if span.len() == foreign.bytes().len() { (&**foreign as &dyn Any).downcast_ref() } else { None }
    }

    pub(super) fn retained(&self) -> Self {
        match self {
            Self::Shared(span) if span.len() < Self::LARGE => Self::copy_of(span.bytes()),
            Self::Shared(span) => Self::Shared(span.retained()),
            _ => self.clone(),
        }
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
            Self::Shared(span) => span.bytes(),
        }
    }
}

impl Borrow<[u8]> for Blob {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Blob {}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
