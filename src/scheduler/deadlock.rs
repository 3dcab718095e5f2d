//! Finds the calls that would wait for themselves.
//!
//! A call is stuck if its model's event loop is blocked by a stuck call, if every worker of its model waits for a
//! stuck call, or if the run that has taken it does. Only a new call can close such a cycle, so each is checked once.

use std::sync::Arc;

use foldhash::HashSet;

use super::call::Call;
use super::parent::{Children, Parent};
use super::queue::Queue;
use crate::transport::{Result, Status};

/// Spares the stack. A longer chain of calls is taken to end.
const MAX_DEPTH: usize = 256;

/// For a call that is about to join `queue`, and that its waiter lists already.
pub(super) fn check(call: &Arc<Call>, queue: &Arc<Queue>) -> Result<()> {
    let mut search = Search { call, assumed: HashSet::default(), free: HashSet::default(), found: Found::default() };
    loop {
        // Each pass assumes that a waiter met again is stuck, and holds only if none then turned out to be free.
        let known_free = search.free.len();
        if !search.is_stuck(call, queue, 0) {
            return Ok(());
        }
        if search.free.len() == known_free {
            // A call that only queues behind a cycle runs once that is broken.
            return if search.found.is_on_cycle { Err(search.found.explain(queue)) } else { Ok(()) };
        }
        (search.assumed, search.found) = Default::default();
    }
}

struct Search<'a> {
    call: &'a Arc<Call>,
    /// The addresses of the waiters that this pass has met, and of those that are known not to be stuck.
    assumed: HashSet<*const Children>,
    free: HashSet<*const Children>,
    found: Found,
}

#[derive(Default)]
struct Found {
    is_on_cycle: bool,
    /// The models whose workers are stuck.
    models: Vec<String>,
    /// One whose event loop is.
    on_event_loop: Option<String>,
}

impl Search<'_> {
    fn is_stuck(&mut self, call: &Arc<Call>, queue: &Queue, depth: usize) -> bool {
        if queue.event_loop.get().is_some_and(|blocking| self.waits_for_ever(blocking, depth)) {
            self.found.on_event_loop.get_or_insert_with(|| queue.name.clone());
            return true;
        }
        let parents = queue.parents.lock();
        let needed: Vec<Arc<Parent>> = match parents.iter().find(|parent| parent.answers(call)) {
            Some(running) => vec![running.clone()],
            None if parents.len() >= queue.workers.count => parents.clone(),
            None => return false,
        };
        drop(parents);
        let is_stuck = needed.iter().all(|parent| self.waits_for_ever(&parent.children, depth));
        if is_stuck {
            self.found.models.push(queue.name.clone());
        }
        is_stuck
    }

    fn waits_for_ever(&mut self, waiter: &Children, depth: usize) -> bool {
        let (address, children) = (&raw const *waiter, waiter.open());
        if children.is_empty() || depth > MAX_DEPTH || self.free.contains(&address) {
            return false;
        }
        if !self.assumed.insert(address) {
            return true;
        }
        // The call may have ended while its model was being looked at.
        let is_stuck = children.iter().any(|(call, queue)| {
            let is_own = Arc::ptr_eq(call, self.call);
            self.found.is_on_cycle |= is_own;
            is_own || (self.is_stuck(call, queue, depth + 1) && call.is_open())
        });
        if !is_stuck {
            self.free.insert(address);
        }
        is_stuck
    }
}

impl Found {
    fn explain(mut self, Queue { name, workers, .. }: &Queue) -> Status {
        self.models.retain(|model| model != name);
        self.models.sort();
        self.models.dedup();
        let through = if self.models.is_empty() { String::new() } else { format!(", through {:?}", self.models) };
        Status::failed_precondition(match self.on_event_loop {
            Some(model) => format!(
                "deadlock: model {model:?} runs on the event loop, which a blocking server.predict holds up; \
                 in async code, use await server.predict_async"
            ),
            None => format!(
                "deadlock: every worker of model {name:?} (workers={}) is waiting for this call{through}; \
                 break the cycle, or give the model more workers",
                workers.count
            ),
        })
    }
}
