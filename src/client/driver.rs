//! Runs a blocking client's connections on the threads that wait for them, so that a call costs
//! no hand-off. Of several such threads, one does the work for all.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::body::Loans;
use crate::transport::busy_poll;

/// After this long without a caller, a thread of our own answers the server's PING and GOAWAY frames.
const IDLE: Duration = Duration::from_millis(200);
/// After this long without a caller, a call first reads what has arrived: the server may have hung up.
const STALE: Duration = Duration::from_millis(1);

pub struct Driver {
    shared: Arc<Shared>,
    idle_thread: Thread,
}

struct Shared {
    /// Taken only when this is dropped.
    runtime: Option<Runtime>,
    state: Mutex<State>,
    heartbeat: Notify,
    /// Tells the idle thread that a caller drives the runtime again.
    handover: Notify,
}

struct State {
    callers: usize,
    last_driven: Instant,
    is_idle_thread_driving: bool,
    is_closed: bool,
}

impl Driver {
    /// How often a wait is interrupted, so that the caller can look for Ctrl-C.
    pub const HEARTBEAT: Duration = Duration::from_millis(50);

    pub fn start() -> io::Result<Self> {
        let state = State { callers: 0, last_driven: Instant::now(), is_idle_thread_driving: false, is_closed: false };
        let runtime = Builder::new_current_thread()
            .thread_name("tensorwire-dns")
            .on_thread_park(busy_poll::before_parking)
            .enable_all()
            .build()?;
        let shared = Arc::new(Shared {
            runtime: Some(runtime),
            state: Mutex::new(state),
            heartbeat: Notify::new(),
            handover: Notify::new(),
        });
        let own = shared.clone();
        let idle_thread =
            thread::Builder::new().name("tensorwire-idle".into()).spawn(move || own.drive_while_idle())?;
        Ok(Self { shared, idle_thread: idle_thread.thread().clone() })
    }

    /// Waits for `future`, but only until the next heartbeat.
    pub fn advance<F: Future + ?Sized>(&self, future: Pin<&mut F>) -> Option<F::Output> {
        let (_driving, is_stale) = self.shared.start_driving();
        let output = self.shared.runtime().block_on(async {
            if is_stale {
                settle().await;
            }
            tokio::select! {
                biased;
                output = future => Some(output),
                () = self.shared.heartbeat.notified() => None,
            }
        });
        busy_poll::note_work();
        output
    }

    /// Tells the server of the calls that have been dropped.
    pub fn flush(&self) {
        let _driving = self.shared.start_driving();
        self.shared.runtime().block_on(settle());
    }

    /// After this, nothing reads the memory that was lent to a call of this driver.
    #[allow(unsafe_code)]
    pub fn recall(&self, loans: &Arc<Loans>) {
        if loans.are_outstanding() {
            let (_driving, loans, runtime) = (self.shared.start_driving(), loans.clone(), self.shared.runtime());
            // SAFETY: the connections are tasks of this runtime, which polls one task at a time.
            let recalled = runtime.block_on(runtime.spawn(async move { unsafe { loans.recall() } }));
            recalled.expect("a copy does not panic");
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.handover.notify_one();
        self.idle_thread.unpark();
    }
}

/// Each yield polls the sockets once, and runs the tasks that are ready.
async fn settle() {
    yield_now().await;
    yield_now().await;
}

impl Shared {
    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("the runtime is there until the end")
    }

    /// Counts a caller in. Also says whether nobody has polled the sockets for [`STALE`].
    fn start_driving(&self) -> (Driving<'_>, bool) {
        let mut state = self.state.lock();
        state.callers += 1;
        let was_driven = std::mem::take(&mut state.is_idle_thread_driving);
        if was_driven {
            self.handover.notify_one();
        }
        (Driving(self), !was_driven && state.callers == 1 && state.last_driven.elapsed() > STALE)
    }

    fn drive_while_idle(&self) {
        loop {
            let mut state = self.state.lock();
            if state.is_closed {
                drop(state);
                return self.runtime().block_on(settle());
            }
            let is_idle = state.callers == 0 && state.last_driven.elapsed() > IDLE;
            state.is_idle_thread_driving = is_idle;
            drop(state);
            if is_idle {
                self.runtime().block_on(self.handover.notified());
            } else {
                self.heartbeat.notify_waiters();
                thread::park_timeout(Driver::HEARTBEAT);
            }
        }
    }
}

impl Drop for Shared {
    /// A plain drop would wait for a name that is being looked up.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Driving<'a>(&'a Shared);

impl Drop for Driving<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.callers -= 1;
        state.last_driven = Instant::now();
    }
}
