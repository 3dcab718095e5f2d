//! Has glibc give back its free pages, in a program that has moved on from a large model.
//!
//! Work on a model leaves the heap grown, and one small block at its top keeps all of it resident.
//! upb trims the heap as it goes, so programs are used to getting that memory back. Here it starts
//! only with a large input, and each one puts it off, so that a server keeps the pages that it reuses.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const LARGE_INPUT: usize = 32 << 20;
/// The heap is trimmed after this many new messages, if the pause has also passed.
const MESSAGES: u32 = 1000;
const PAUSE: Duration = Duration::from_millis(100);

/// Zero until the first large input. Threads that race may lose a count, which does no harm.
static MESSAGES_LEFT: AtomicU32 = AtomicU32::new(0);
static PAUSE_END: Mutex<Option<Instant>> = Mutex::new(None);

#[inline(always)]
pub fn note_input(len: usize) {
    if len >= LARGE_INPUT {
        start_pause(false);
    }
}

#[inline(always)]
pub fn note_message() {
    match MESSAGES_LEFT.load(Relaxed) {
        0 => {}
        1 => start_pause(true),
        left => MESSAGES_LEFT.store(left - 1, Relaxed),
    }
}

/// With `trim`, does nothing during a pause. It never waits for the lock, which a fork may have left held.
#[cold]
#[allow(unsafe_code)]
fn start_pause(trim: bool) {
    MESSAGES_LEFT.store(MESSAGES, Relaxed);
    let Ok(mut end) = PAUSE_END.try_lock() else { return };
    if trim {
        if *end > Some(Instant::now()) {
            return;
        }
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it takes the allocator's locks, and touches only free memory.
        unsafe {
            libc::malloc_trim(0)
        };
    }
    *end = Some(Instant::now() + PAUSE);
}
