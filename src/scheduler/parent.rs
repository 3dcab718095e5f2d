//! What waits for a call that is made within the process: the run of a handler, and perhaps an event loop.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::call::Call;
use super::deadlock;
use super::queue::Queue;
use crate::transport::Result;

#[derive(Default)]
pub struct Waiter {
    pub parent: Option<Arc<Parent>>,
    /// Those of the event loop whose thread is blocked until the call ends.
    pub event_loop: Option<Arc<Children>>,
    /// Whether the call is free of its parent's deadline and cancellation.
    pub outlives_parent: bool,
}

impl Waiter {
    /// Refuses a call that could only deadlock.
    pub(super) fn wait_for(&self, call: &Arc<Call>, queue: &Arc<Queue>) -> Result<()> {
        if let Some(parent) = self.parent.as_ref().filter(|_| call.is_stream) {
            parent.children.let_streams_finish(queue);
        }
        let lists = [self.parent.as_ref().map(|parent| &parent.children), self.event_loop.as_deref()];
        lists.iter().flatten().for_each(|children| children.add(call, queue));
        if lists.iter().any(Option::is_some) { deadlock::check(call, queue) } else { Ok(()) }
    }
}

/// The calls that one run or event loop waits for, each with its queue.
#[derive(Default)]
pub struct Children(Mutex<Vec<(Weak<Call>, Weak<Queue>)>>);

impl Children {
    fn add(&self, call: &Arc<Call>, queue: &Arc<Queue>) {
        let mut children = self.0.lock();
        if children.len() == children.capacity() {
            children.retain(|(call, _)| call.strong_count() > 0);
        }
        children.push((Arc::downgrade(call), Arc::downgrade(queue)));
    }

    /// If these calls hold all the workers of `queue`, one more can start only once one of them has ended.
    /// Their caller may wait for that one first, as `zip` does, so they must be able to end unread.
    fn let_streams_finish(&self, queue: &Arc<Queue>) {
        let children = self.0.lock();
        if children.len() < queue.workers.count {
            return;
        }
        let on_queue = children.iter().rev().filter(|(_, own)| own.as_ptr() == Arc::as_ptr(queue));
        let open = on_queue.filter_map(|(call, _)| call.upgrade()).filter(|call| call.is_open());
        let latest: Vec<_> = open.take(queue.workers.count).collect();
        drop(children);
        if latest.len() == queue.workers.count {
            latest.iter().for_each(|call| call.replies.widen());
        }
    }

    pub(super) fn open(&self) -> Vec<(Arc<Call>, Arc<Queue>)> {
        let children = self.0.lock();
        let alive = children.iter().filter_map(|(call, queue)| call.upgrade().zip(queue.upgrade()));
        alive.filter(|(call, _)| call.is_open()).collect()
    }
}

/// A run whose handler has called a model. Its queue lists it for as long as it holds a worker.
pub struct Parent {
    calls: SmallVec<[Arc<Call>; 1]>,
    pub(super) children: Children,
}

impl Parent {
    pub(super) fn new(calls: SmallVec<[Arc<Call>; 1]>) -> Arc<Self> {
        Arc::new(Self { calls, children: Children::default() })
    }

    pub(super) fn answers(&self, call: &Arc<Call>) -> bool {
        self.calls.iter().any(|own| Arc::ptr_eq(own, call))
    }

    /// None for a batch of several.
    pub fn only_call(&self) -> Option<&Arc<Call>> {
        self.calls.first().filter(|_| self.calls.len() == 1)
    }

    /// The latest, if all its callers have one.
    pub fn deadline(&self) -> Option<Instant> {
        self.calls.iter().map(|call| call.origin.deadline).reduce(|one, other| Some(one?.max(other?)))?
    }

    /// Ends once all its callers have gone.
    pub async fn cancelled(&self) {
        for call in &self.calls {
            call.cut_short().await;
        }
    }
}
