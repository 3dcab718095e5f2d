//! Gives a forked child its own copy of the shared memory that received arrays lie in, as it has of any other array.
//! Otherwise its writes would show in its parent, and its arrays would change when the next call reuses their blocks.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{mem, process, ptr};

/// The length of each range, by its address.
type Ranges = BTreeMap<usize, usize>;
/// The lock on the ranges, and their contents.
type Snapshot = (MutexGuard<'static, Ranges>, Vec<Vec<u8>>);

/// std's lock, since the child must be able to release it without the threads that waited for it.
static RANGES: Mutex<Ranges> = Mutex::new(Ranges::new());

thread_local! {
    /// Taken before a fork, since the parent may reuse the ranges before the child has run.
    static SNAPSHOT: Cell<Option<Snapshot>> = const { Cell::new(None) };
}

fn ranges() -> MutexGuard<'static, Ranges> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// `start` is the start of a page. The pages of the range hold nothing else, and stay mapped until [`forget`].
pub unsafe fn copy_for_children(start: *mut u8, len: usize) {
    static HOOKS: Once = Once::new();
    // SAFETY: an extension module is never unloaded, and nothing forks while it holds the lock that the hooks take.
    HOOKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
    ranges().insert(start.expose_provenance(), len);
}

pub fn forget(start: *mut u8) {
    ranges().remove(&start.addr());
}

extern "C" fn before_fork() {
    let ranges = ranges();
    // SAFETY: a range is mapped for as long as it is listed.
    let copy =
        |(&start, &len)| unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(start), len) }.to_vec();
    let contents = ranges.iter().map(copy).collect();
    SNAPSHOT.set(Some((ranges, contents)));
}

extern "C" fn in_parent() {
    SNAPSHOT.take();
}

extern "C" fn in_child() {
    let Some((mut ranges, contents)) = SNAPSHOT.take() else { return };
    for (start, bytes) in mem::take(&mut *ranges).into_keys().zip(contents) {
        let start = ptr::with_exposed_provenance_mut(start);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the pages hold only this range, whose contents are put back before any other code runs.
        unsafe {
            if libc::mmap(start, bytes.len(), access, flags | libc::MAP_FIXED, -1, 0) == libc::MAP_FAILED {
                process::abort();
            }
            ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), bytes.len());
        }
    }
}
