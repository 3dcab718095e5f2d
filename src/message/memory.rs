//! Growth that the input decides. Two bytes of wire data can open into twenty-four, so a failed
//! allocation here unwinds, where Rust's own would end the process.
//!
//! Whatever changes a message makes its room first, so the unwinding finds every message whole.

use std::mem::ManuallyDrop;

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
    // With no drop to prepare for, the item stays in registers.
    let item = ManuallyDrop::new(item);
    if items.len() == items.capacity() && !grow(items, 1) {
        drop(ManuallyDrop::into_inner(item));
        out_of_memory();
    }
    insert_with(items, items.len(), || ManuallyDrop::into_inner(item));
}

/// Makes an item in its place. `SmallVec::insert` copies it there from the stack, which stalls the
/// processor. This ends the process if it must grow and cannot.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) fn insert_with<A: Array>(items: &mut SmallVec<A>, index: usize, make: impl FnOnce() -> A::Item) {
    let len = items.len();
    assert!(index <= len);
    if len == items.capacity() {
        grow_by_one(items);
    }
    let item = make();
    // SAFETY: there is room for one more, and nothing unwinds while the gap is open.
    unsafe {
        let gap = items.as_mut_ptr().add(index);
        for at in (0..len - index).rev() {
            gap.add(at + 1).write(gap.add(at).read());
        }
        gap.write(item);
        items.set_len(len + 1);
    }
}

#[cold]
#[inline(never)]
fn grow_by_one<A: Array>(items: &mut SmallVec<A>) {
    items.reserve(1);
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
