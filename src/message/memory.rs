//! Growth that the input decides. Two bytes of wire data can open into twenty-four, so a failed
//! allocation here unwinds, where Rust's own would end the process.
//!
//! Whatever changes a message makes its room first, so the unwinding finds every message whole.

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
#[inline(always)]
pub fn reserve<A: Array>(items: &mut SmallVec<A>, more: usize) {
    if items.capacity() - items.len() < more {
        grow(items, more);
    }
}

#[inline(never)]
fn grow<A: Array>(items: &mut SmallVec<A>, more: usize) {
    items.try_reserve_exact(more.max(items.len())).unwrap_or_else(|_| out_of_memory());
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
