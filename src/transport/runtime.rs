//! The network threads.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use super::awake;
use super::buffer::free_unused_spares;

/// Work on more bytes than this would keep the other connections of its thread waiting.
const LONG_WORK: usize = 4 << 20;

/// Runs `work`, which touches about `bytes` bytes, first handing this thread's connections to
/// another if it will take long.
#[inline]
pub fn unblocking<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    // A blocking client's runtime has no other thread.
    let has_others = || Handle::try_current().is_ok_and(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes >= LONG_WORK && has_others() { tokio::task::block_in_place(work) } else { work() }
}

/// Network threads get half the cores, and handlers the rest.
pub fn start_runtime() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .max_blocking_threads(2 * cores)
        .thread_name("tensorwire-io")
        .on_thread_park(awake::before_parking)
        .enable_all()
        .build()?;
    runtime.spawn(free_unused_spares());
    Ok(runtime)
}
