//! The network threads.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::Semaphore;

use super::busy_poll;
use super::memory::free_unused_spares;

/// Work that costs more than a copy of this many bytes would keep the other connections of its thread waiting.
const LONG_WORK: usize = 4 << 20;
/// For long work that cannot wait for a turn. They start when they are needed, and end when they are idle.
const SPARE_THREADS: usize = 64;

thread_local! {
    /// The turns at long work in this thread's runtime: one for each core.
    static TURNS: RefCell<Option<Arc<Semaphore>>> = const { RefCell::new(None) };
}

/// Runs `work`, which costs about as much as a copy of `bytes` bytes. If that is long, another thread
/// takes over this one's connections meanwhile. In an async function, use [`offload`].
pub fn unblocking<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    // A blocking client's runtime has no other thread.
    let has_others = || Handle::try_current().is_ok_and(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes >= LONG_WORK && has_others() { tokio::task::block_in_place(work) } else { work() }
}

/// As [`unblocking`], but long work first waits for a free core. It needs no thread while it waits, so any
/// number of large calls leave the connections, and the probes among them, a thread and a share of the CPU.
pub async fn offload<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let Some(turns) = (bytes >= LONG_WORK).then(|| TURNS.with_borrow(Clone::clone)).flatten() else { return work() };
    let output = turns.acquire().await.map(|_turn| tokio::task::block_in_place(work)).expect("it is never closed");
    // The runtime may have begun to shut down meanwhile, and its timers would then panic.
    tokio::task::yield_now().await;
    output
}

/// Network threads get half of the cores that affinity and the cgroup's quota allow, and handlers the rest.
pub fn start_runtime() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let turns = Arc::new(Semaphore::new(cores));
    let runtime = Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .max_blocking_threads(cores + SPARE_THREADS)
        .thread_name("tensorwire-io")
        .on_thread_start(move || TURNS.set(Some(turns.clone())))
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
        busy_poll::note_work();
        has_waited = !has_waited;
        if has_waited {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        connection.as_mut().poll(context)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_task_runs_however_much_long_work_waits() {
        let (runtime, gate) = (start_runtime().unwrap(), Arc::new(RwLock::new(())));
        let closed = gate.write().unwrap();
        let (arrived, arrivals) = std::sync::mpsc::channel();
        for _ in 0..1000 {
            let (gate, arrived) = (gate.clone(), arrived.clone());
            runtime.spawn(async move {
                arrived.send(()).unwrap();
                offload(usize::MAX, || drop(gate.read())).await;
            });
        }
        let have_arrived = (0..1000).all(|_| arrivals.recv_timeout(Duration::from_secs(30)).is_ok());
        drop(closed);
        assert!(have_arrived);
    }
}
