//! Passes the calls that have ended to the owner's tracing thread, since network threads never take the GIL.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::scheduler::Trace;
use crate::transport::Code;

/// Past this many, the thread has fallen behind, and calls are dropped.
const MAX_UNREAD: usize = 16_384;
/// A span costs far more than a refusal, so tracing a whole flood would starve the handlers.
const MAX_UNRUN_EACH_SECOND: usize = 200;

pub struct EndedCall {
    pub trace: Arc<Trace>,
    pub code: Code,
    pub ended: Instant,
    pub id: String,
}

pub struct Traces {
    sender: mpsc::Sender<EndedCall>,
    /// When the current second began, and how many calls have ended in it without reaching a handler.
    unrun: Mutex<(Instant, usize)>,
}

impl Traces {
    pub fn open() -> (Self, mpsc::Receiver<EndedCall>) {
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        (Self { sender, unrun: Mutex::new((Instant::now(), 0)) }, receiver)
    }

    pub fn add(&self, call: EndedCall) {
        if call.trace.span.get().is_some() || self.admits_unrun(call.ended) {
            let _ = self.sender.try_send(call);
        }
    }

    fn admits_unrun(&self, now: Instant) -> bool {
        let (since, count) = &mut *self.unrun.lock();
        if now >= *since + Duration::from_secs(1) {
            (*since, *count) = (now, 0);
        }
        *count += 1;
        *count <= MAX_UNRUN_EACH_SECOND
    }
}
