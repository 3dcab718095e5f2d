//! Immutable bytes: parsed input, parts of it, and the values of string and bytes fields.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;

use arrayvec::ArrayVec;
use bytes::Bytes;

use crate::message::memory::{Rc, out_of_memory, with_capacity};
use crate::message::schema::Generation;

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

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Foreign(foreign) => foreign.bytes(),
        }
    }
}

/// Whether valid wire data is what the writer would make of its values. Only then may it be written back by
/// copy, since reading a message must not change the bytes that it serializes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Canonicity {
    /// The writer's own bytes, with map entries in any order.
    Canonical,
    /// Canonical, with unknown fields at the end of some messages.
    WithUnknown,
    /// Anything else, such as fields out of order, repeats, explicit zeros or padded varints.
    NonCanonical,
}

struct Buffer {
    storage: Storage,
    /// The bytes of `storage`, cached to save a virtual call.
    contents: NonNull<[u8]>,
    canonicity: Canonicity,
    /// Which extensions the data was checked for.
    generation: Generation,
}

/// Part of a shared buffer.
#[derive(Clone)]
pub struct Span {
    buffer: Rc<Buffer>,
    start: u32,
    end: u32,
}

impl Span {
    #[inline(never)]
    pub(crate) fn new(storage: Storage, canonicity: Canonicity, generation: Generation) -> Self {
        let contents = NonNull::from(storage.bytes());
        let end = u32::try_from(contents.len()).unwrap_or_else(|_| out_of_memory());
        Self { buffer: Rc::new(Buffer { storage, contents, canonicity, generation }), start: 0, end }
    }

    pub(crate) fn empty() -> Self {
        Self::new(Storage::Owned(Bytes::new()), Canonicity::Canonical, Generation::now())
    }

    #[allow(unsafe_code)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the storage is held and never changed, and moving it does not move its bytes.
        let contents = unsafe { self.buffer.contents.as_ref() };
        &contents[self.start as usize..self.end as usize]
    }

    pub(crate) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    pub(crate) fn canonicity(&self) -> Canonicity {
        self.buffer.canonicity
    }

    pub(crate) fn generation(&self) -> Generation {
        self.buffer.generation
    }

    /// The span of `part`. `bytes` must be this span's bytes, and `part` a slice of them.
    pub(crate) fn part(&self, bytes: &[u8], part: &[u8]) -> Self {
        let start = self.start + (part.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
        Self { buffer: self.buffer.clone(), start, end: start + part.len() as u32 }
    }

    /// Shares the buffer if this is at least half of it, and otherwise copies, so that a small part does not
    /// keep a large buffer alive.
    pub(crate) fn retained(&self) -> Self {
        if self.len() >= self.buffer.storage.bytes().len() / 2 {
            self.clone()
        } else {
            Self::new(Storage::copy_of(self.bytes()), self.canonicity(), self.generation())
        }
    }

    pub(crate) fn share(&self) -> Bytes {
        let range = self.start as usize..self.end as usize;
        match &self.buffer.storage {
            Storage::Owned(bytes) => bytes.slice(range),
            Storage::Foreign(foreign) => foreign.share().slice(range),
        }
    }
}

/// The value of a string or bytes field, or a map's key.
#[derive(Clone)]
pub enum Blob {
    Inline(ArrayVec<u8, 16>),
    Heap(Rc<[u8]>),
    Shared(Span),
}

impl Blob {
    /// From this size on, it is cheaper to refer to bytes than to copy them.
    pub const LARGE: usize = 2048;

    #[inline(always)]
    pub fn copy_of(value: &[u8]) -> Self {
        match ArrayVec::try_from(value) {
            Ok(bytes) => Self::Inline(bytes),
            Err(_) if value.len() < Self::LARGE => Self::Heap(value.into()),
            Err(_) => Self::stored(Storage::copy_of(value)),
        }
    }

    pub fn stored(storage: Storage) -> Self {
        Self::Shared(Span::new(storage, Canonicity::Canonical, Generation::now()))
    }

    /// The binding's own object, if this is the whole of one.
    #[inline]
    pub fn foreign<T: Foreign>(&self) -> Option<&T> {
        let Self::Shared(span) = self else { return None };
        let Storage::Foreign(foreign) = &span.buffer.storage else { return None };
        if span.len() == foreign.bytes().len() { (&**foreign as &dyn Any).downcast_ref() } else { None }
    }

    pub(crate) fn retained(&self) -> Self {
        match self {
            Self::Shared(span) if span.len() < Self::LARGE => Self::copy_of(span.bytes()),
            Self::Shared(span) => Self::Shared(span.retained()),
            _ => self.clone(),
        }
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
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
