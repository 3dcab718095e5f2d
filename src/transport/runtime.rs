//! The network threads.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use super::buffer::free_unused_spares;
use super::busy_poll;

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
        .on_thread_park(busy_poll::before_parking)
        .enable_all()
        .build()?;
    runtime.spawn(free_unused_spares());
    Ok(runtime)
}

/// Lets the other tasks that are ready run before each poll. tokio would otherwise run a connection
/// as soon as one call wakes it, and every message would cost a system call of its own.
pub fn after_others<T>(mut connection: Pin<&mut (dyn Future<Output = T> + Send)>) -> impl Future<Output = T> {
    let mut has_waited = false;
    poll_fn(move |context| {
        has_waited = !has_waited;
        if has_waited {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        busy_poll::note_work();
        connection.as_mut().poll(context)
    })
}
