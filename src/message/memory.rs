//! Growth that the input decides. Two bytes of wire data can open into twenty-four, so a failed
//! allocation here unwinds, where Rust's own would end the process.

use smallvec::{Array, SmallVec};

/// The payload of that unwinding, for a binding to catch. No message is left half changed in a way
/// that matters to later calls.
pub struct OutOfMemory;

#[cold]
pub(super) fn out_of_memory() -> ! {
    std::panic::resume_unwind(Box::new(OutOfMemory))
}

pub(super) fn with_capacity(len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).unwrap_or_else(|_| out_of_memory());
    bytes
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
