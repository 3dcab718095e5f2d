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

/// How often a wait is interrupted, so that the caller can look for Ctrl-C.
const HEARTBEAT: Duration = Duration::from_millis(50);
/// After this long without a caller, a thread of our own answers the server's pings and goodbyes.
const IDLE: Duration = Duration::from_millis(200);
/// After this long without a caller, a call first reads what has arrived: the server may have hung up.
const STALE: Duration = Duration::from_millis(1);

pub struct Driver {
    shared: Arc<Shared>,
    caretaker: Thread,
}

struct Shared {
    /// Taken only when this is dropped.
    runtime: Option<Runtime>,
    state: Mutex<State>,
    heartbeat: Notify,
    /// Sends the caretaker away.
    relief: Notify,
}

struct State {
    callers: usize,
    last_driven: Instant,
    is_caretaker_driving: bool,
    is_closed: bool,
}

impl Driver {
    pub fn start() -> io::Result<Self> {
        let state = State { callers: 0, last_driven: Instant::now(), is_caretaker_driving: false, is_closed: false };
        let runtime = Builder::new_current_thread()
            .thread_name("tensorwire-dns")
            .on_thread_park(busy_poll::before_parking)
            .enable_all()
            .build()?;
        let shared = Arc::new(Shared {
            runtime: Some(runtime),
            state: Mutex::new(state),
            heartbeat: Notify::new(),
            relief: Notify::new(),
        });
        let own = shared.clone();
        let caretaker = thread::Builder::new().name("tensorwire-idle".into()).spawn(move || own.take_care())?;
        Ok(Self { shared, caretaker: caretaker.thread().clone() })
    }

    /// Waits for `future`, but only until the next heartbeat.
    pub fn advance<F: Future + ?Sized>(&self, future: Pin<&mut F>) -> Option<F::Output> {
        let (_visit, is_stale) = self.shared.visit();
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
        let _visit = self.shared.visit();
        self.shared.runtime().block_on(settle());
    }

    /// After this, nothing reads the memory that was lent to a call of this driver.
    #[allow(unsafe_code)]
    pub fn recall(&self, loans: &Arc<Loans>) {
        if loans.are_outstanding() {
            let (_visit, loans, runtime) = (self.shared.visit(), loans.clone(), self.shared.runtime());
            // SAFETY: the connections are tasks of this runtime, which polls one task at a time.
            let recalled = runtime.block_on(runtime.spawn(async move { unsafe { loans.recall() } }));
            recalled.expect("a copy does not panic");
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.relief.notify_one();
        self.caretaker.unpark();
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

    /// Also says whether the sockets have gone unwatched.
    fn visit(&self) -> (Visit<'_>, bool) {
        let mut state = self.state.lock();
        state.callers += 1;
        let was_cared_for = std::mem::take(&mut state.is_caretaker_driving);
        if was_cared_for {
            self.relief.notify_one();
        }
        (Visit(self), !was_cared_for && state.callers == 1 && state.last_driven.elapsed() > STALE)
    }

    fn take_care(&self) {
        loop {
            let mut state = self.state.lock();
            if state.is_closed {
                drop(state);
                return self.runtime().block_on(settle());
            }
            let is_idle = state.callers == 0 && state.last_driven.elapsed() > IDLE;
            state.is_caretaker_driving = is_idle;
            drop(state);
            if is_idle {
                self.runtime().block_on(self.relief.notified());
            } else {
                self.heartbeat.notify_waiters();
                thread::park_timeout(HEARTBEAT);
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

struct Visit<'a>(&'a Shared);

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.callers -= 1;
        state.last_driven = Instant::now();
    }
}
