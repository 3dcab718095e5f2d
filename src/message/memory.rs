//! Fallible allocation. Two bytes of wire data can open into twenty-four, so an allocation whose size
//! depends on the input unwinds when it fails, where Rust's own would end the process.
//!
//! Each change reserves its memory first, so unwinding never leaves a message half changed.

// Reference counts are atomic only without the GIL.
#[cfg(not(Py_GIL_DISABLED))]
pub use std::rc::{Rc, Weak};
#[cfg(Py_GIL_DISABLED)]
pub use std::sync::{Arc as Rc, Weak};

use smallvec::{Array, SmallVec};

/// The payload of that unwinding, for a binding to catch.
pub struct OutOfMemory;

#[cold]
pub(super) fn out_of_memory() -> ! {
    std::panic::resume_unwind(Box::new(OutOfMemory))
}

pub fn with_capacity<T>(len: usize) -> Vec<T> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).unwrap_or_else(|_| out_of_memory());
    items
}

#[inline]
pub(super) fn reserve_vec<T>(items: &mut Vec<T>, more: usize) {
    items.try_reserve(more).unwrap_or_else(|_| out_of_memory());
}

pub(super) fn append(bytes: &mut Vec<u8>, more: &[u8]) {
    reserve_vec(bytes, more.len());
    bytes.extend_from_slice(more);
}

/// Makes room for `more` items, or unwinds with [`OutOfMemory`].
pub fn reserve<A: Array>(items: &mut SmallVec<A>, more: usize) {
    if items.capacity() - items.len() < more && !grow(items, more) {
        out_of_memory();
    }
}

#[inline(never)]
fn grow<A: Array>(items: &mut SmallVec<A>, more: usize) -> bool {
    items.try_reserve_exact(more.max(items.len())).is_ok()
}

#[inline(always)]
pub fn push<A: Array>(items: &mut SmallVec<A>, item: A::Item) {
    reserve(items, 1);
    items.push(item);
}

/// Like `Iterator::collect`, for items that may be errors.
#[inline]
pub fn try_collect<A: Array, E>(items: impl Iterator<Item = Result<A::Item, E>>) -> Result<SmallVec<A>, E> {
    let mut collected = SmallVec::new();
    reserve(&mut collected, items.size_hint().0);
    for item in items {
        push(&mut collected, item?);
    }
    Ok(collected)
}

#[inline]
pub fn collect<A: Array>(items: impl Iterator<Item = A::Item>) -> SmallVec<A> {
    let Ok(collected) = try_collect(items.map(Ok::<_, std::convert::Infallible>));
    collected
}
