//! Immutable bytes: parsed input, parts of it, and the values of string and bytes fields.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;

use bytes::Bytes;

use super::counted::{Rc, in_place};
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
    /// The bytes of `storage`, which would take a virtual call.
    contents: NonNull<[u8]>,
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
    #[inline(never)]
    pub(super) fn new(storage: Storage, form: Form, generation: Generation) -> Self {
        let contents = NonNull::from(storage.bytes());
        let end = u32::try_from(contents.len()).unwrap_or_else(|_| out_of_memory());
        Self { source: in_place(|| Source { storage, contents, form, generation }), start: 0, end }
    }

    pub(super) fn empty() -> Self {
        Self::new(Storage::Owned(Bytes::new()), Form::Regular, Generation::now())
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the storage is held and never changed, and moving it does not move its bytes.
        let contents = unsafe { self.source.contents.as_ref() };
        &contents[self.start as usize..self.end as usize]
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

/// Up to 16 bytes, as whole words, so that they stay in registers while they are passed on.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Inline([u8; 16]);

impl Inline {
    /// Reads with loads that overlap, where a call of `memcpy` would write to memory.
    #[inline(always)]
    fn of(value: &[u8]) -> Option<Self> {
        let (low, high) = match (value.len(), value.first_chunk().zip(value.last_chunk())) {
            (17.., _) => return None,
            (8, Some((&first, _))) => (u64::from_le_bytes(first), 0),
            (len, Some((&first, &last))) => (u64::from_le_bytes(first), u64::from_le_bytes(last) >> (8 * (16 - len))),
            _ => (value.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), 0),
        };
        Some(Self((u128::from(high) << 64 | u128::from(low)).to_le_bytes()))
    }
}

/// The value of a string or bytes field, or a map's key.
#[derive(Clone)]
pub enum Blob {
    Inline { len: u32, bytes: Inline },
    Heap(Rc<[u8]>),
    Shared(Span),
}

impl Blob {
    /// From this size on, it is cheaper to refer to bytes than to copy them.
    pub const LARGE: usize = 2048;

    #[inline(always)]
    pub fn copy_of(value: &[u8]) -> Self {
        match Inline::of(value) {
            Some(bytes) => Self::Inline { len: value.len() as u32, bytes },
            None if value.len() < Self::LARGE => Self::Heap(value.into()),
            None => Self::stored(Storage::copy_of(value)),
        }
    }

    #[inline(always)]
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
            Self::Inline { len, bytes } => &bytes.0[..*len as usize],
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
