//! Wakes a thread or an event loop from a network thread, which never takes the GIL.

use std::io::Write;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{self, Wake};
use std::thread::{self, Thread};

use parking_lot::{Mutex, RwLock};
use pyo3::prelude::*;
use socket2::Socket;
use tokio::time::Instant;

use super::process::adopt;
use crate::transport::busy_poll;

struct Unpark {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.thread.unpark();
        self.is_woken.store(true, Relaxed);
    }
}

thread_local! {
    static UNPARK: Arc<Unpark> = Arc::new(Unpark { thread: thread::current(), is_woken: false.into() });
}

/// Runs `poll` with a waker that ends this thread's next [`sleep`].
pub fn with_thread_waker<T>(poll: impl FnOnce(&task::Waker) -> T) -> T {
    thread_local! {
        static WAKER: task::Waker = UNPARK.with(Arc::clone).into();
    }
    WAKER.with(poll)
}

/// It may end early, so the caller polls again.
pub fn sleep(py: Python<'_>, until: Option<Instant>) {
    py.detach(|| park(until));
}

/// As [`sleep`], for a thread that has released the GIL.
pub fn park(until: Option<Instant>) {
    UNPARK.with(|unpark| {
        while !unpark.is_woken.load(Relaxed) && busy_poll::looks_again() {
            std::hint::spin_loop();
        }
        match until {
            Some(until) => thread::park_timeout(until.saturating_duration_since(Instant::now())),
            None => thread::park(),
        }
        unpark.is_woken.store(false, Relaxed);
        busy_poll::note_work();
    });
}

struct Channel {
    socket: RwLock<Option<Socket>>,
    woken: Mutex<Woken>,
}

#[derive(Default)]
struct Woken {
    tickets: Vec<u64>,
    is_reader_awake: bool,
}

/// Collects the tickets of the wakers that were used, and writes a byte to a socket if their reader is asleep.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Wakeups(Arc<Channel>);

#[pymethods]
impl Wakeups {
    #[new]
    fn new(socket: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Channel { socket: RwLock::new(Some(adopt(socket)?)), woken: Mutex::default() })))
    }

    fn waker(&self, ticket: u64) -> Waker {
        Waker(Arc::new(Ticket(self.0.clone(), ticket)).into())
    }

    /// The reader may sleep only once this has given none.
    fn take_woken(&self) -> Vec<u64> {
        let mut woken = self.0.woken.lock();
        woken.is_reader_awake = !woken.tickets.is_empty();
        mem::take(&mut woken.tickets)
    }

    /// Wakers may live on, but do nothing more.
    fn close(&self) {
        self.0.socket.write().take();
    }
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Waker(pub task::Waker);

struct Ticket(Arc<Channel>, u64);

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let mut woken = self.0.woken.lock();
        woken.tickets.push(self.1);
        if !mem::replace(&mut woken.is_reader_awake, true) {
            drop(woken);
            let _ = self.0.socket.read().as_ref().map(|mut socket| socket.write(&[0]));
        }
    }
}
