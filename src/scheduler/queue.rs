//! A model's queue: callers submit jobs, and workers take them in batches.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::call::{Call, Job};
use super::metrics::{ModelMetrics, Statistics};
use super::overload::{Load, Outcome, Run};
use super::parent::{Children, Parent};
use super::replies::Replies;
use super::waiting::{Batching, Jobs, Waiting};
use crate::tensor::Arrays;
use crate::transport::{Lease, Result, Status, status};

const LONG_WAIT_FOR_STREAM: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Counts the calls in all queues of a server.
pub(super) struct QueueSlots {
    limit: usize,
    taken: AtomicUsize,
    queues: AtomicUsize,
}

impl QueueSlots {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, taken: AtomicUsize::new(0), queues: AtomicUsize::new(0) })
    }

    /// Each queue is guaranteed an equal part of the limit, even while others have taken all of it.
    fn admit(&self, own: usize) -> Result<()> {
        let Self { limit, taken, queues } = self;
        if taken.load(Relaxed) < *limit || own < (limit / queues.load(Relaxed)).max(1) {
            return Ok(());
        }
        Err(status::overloaded(
            format!("the server is overloaded: the queue is at max_queued_calls ({limit})"),
            Duration::ZERO,
        ))
    }
}

#[derive(Clone, Default)]
pub struct Workers {
    /// How many batches run at once.
    pub count: usize,
    /// The model is not ready once all have shown no progress for this long.
    pub stuck_after: Option<Duration>,
    /// A stream that has not been read for this long gives up its worker to a call that waits.
    pub stall_timeout: Option<Duration>,
    /// Why they cannot work, as their owner reports it.
    pub problem: Arc<Mutex<Option<String>>>,
}

/// Why a worker got no batch.
#[derive(Debug, PartialEq, Eq)]
pub enum NoBatch {
    /// None is ready. The worker will be woken, but should also ask again at this time.
    Yet(Option<Instant>),
    /// The model has been removed, and its calls are done.
    Ended,
}

pub struct Queue {
    /// The model's name, for the log.
    pub(super) name: String,
    state: Mutex<State>,
    slots: Arc<QueueSlots>,
    created: Instant,
    /// In milliseconds since `created`.
    last_progress: AtomicU64,
    pub workers: Workers,
    pub batching: Option<Batching>,
    pub statistics: Statistics,
    pub(super) metrics: Arc<ModelMetrics>,
    /// Those of its runs that have called a model.
    pub(super) parents: Mutex<Vec<Arc<Parent>>>,
    /// If an event loop runs its handler: the calls that block that loop.
    pub event_loop: OnceLock<Arc<Children>>,
}

struct State {
    waiting: Waiting,
    load: Load,
    /// The queue's length as `slots` and the metrics last saw it.
    counted: usize,
    arrivals: u64,
    /// The last is woken first, since its caches are the warmest.
    idle_workers: Vec<Waker>,
    /// Only one worker is woken at a time, and it wakes the next, so that they do not all contend for the GIL.
    woken_worker: Option<Waker>,
    is_hurried: bool,
    is_closed: bool,
    next_warning: Instant,
}

impl State {
    /// While a good part of the queue is callers that hang up, and the oldest call is about to.
    fn is_newest_first(&self, now: Instant) -> bool {
        4 * self.waiting.without_deadline() >= self.waiting.len()
            && self.waiting.oldest().is_some_and(|job| self.load.is_about_to_hang_up(job.arrived, now))
    }

    fn rows_ahead_of_new_call(&self, now: Instant) -> usize {
        if self.is_newest_first(now) { 0 } else { self.waiting.rows() }
    }
}

impl Queue {
    pub(super) fn new(
        name: String,
        slots: Arc<QueueSlots>,
        workers: Workers,
        batching: Option<Batching>,
        metrics: Arc<ModelMetrics>,
    ) -> Arc<Self> {
        slots.queues.fetch_add(1, Relaxed);
        let state = State {
            waiting: Waiting::default(),
            load: Load::new(workers.count, batching.as_ref().map_or(1, |batching| batching.max_rows)),
            counted: 0,
            arrivals: 0,
            idle_workers: Vec::new(),
            woken_worker: None,
            is_hurried: false,
            is_closed: false,
            next_warning: Instant::now(),
        };
        Arc::new(Self {
            name,
            state: Mutex::new(state),
            slots,
            created: Instant::now(),
            last_progress: AtomicU64::new(0),
            workers,
            batching,
            statistics: Statistics::default(),
            metrics,
            parents: Mutex::default(),
            event_loop: OnceLock::new(),
        })
    }

    pub(super) fn submit(
        self: &Arc<Self>,
        call: Call,
        inputs: Arrays,
        lease: Lease,
        rows: usize,
        runs_alone: bool,
    ) -> Result<Replies> {
        let (call, arrived) = (Arc::new(call), Instant::now());
        let mut job = Box::new(Job { call: call.clone(), inputs, lease, number: 0, arrived, rows });
        if let Some(waiter) = &call.origin.waiter {
            waiter.wait_for(&call, self)?;
        }
        let mut state = self.state.lock();
        self.slots.admit(state.waiting.len())?;
        if let Some(left) = call.origin.deadline.map(|deadline| deadline - arrived)
            && let Some(latency) =
                state.load.expected_latency(state.rows_ahead_of_new_call(arrived), arrived).filter(|&time| time > left)
        {
            state.load.note_miss(arrived);
            return Err(cannot_make_deadline(latency, left));
        }
        state.arrivals += 1;
        job.number = state.arrivals;
        let replies = Replies::new(call, self.clone(), job.number, arrived);
        state.waiting.push(job, runs_alone, self.batching.as_ref());
        self.settle(state);
        Ok(replies)
    }

    /// For a call whose caller has left before its answer.
    pub(super) fn withdraw(&self, call: &Call, number: u64, arrived: Instant) {
        let mut state = self.state.lock();
        let withdrawn = state.waiting.remove(number, self.batching.as_ref());
        if withdrawn.is_some() {
            self.warn_of_long_wait(&mut state, call, arrived.elapsed());
        }
        // Leaving is how a stream usually ends.
        if withdrawn.is_some() || !call.is_stream {
            let now = Instant::now();
            state.load.note_miss(now);
            if call.origin.deadline.is_none() {
                state.load.note_hang_up(now - arrived, now);
            }
        }
        self.settle(state);
        drop(withdrawn);
    }

    /// Gives the jobs of a failed batch their old places back, to run one by one.
    pub(super) fn put_back(&self, jobs: Jobs) {
        let mut state = self.state.lock();
        for job in jobs {
            job.call.forget_reply_headers();
            if job.call.is_cancelled() {
                job.call.refuse(status::expired());
            } else {
                state.waiting.push(job, true, self.batching.as_ref());
            }
        }
        self.settle(state);
    }

    /// Ends a change to the waiting jobs: counts them, and wakes a worker for them.
    fn settle(&self, mut state: MutexGuard<State>) {
        self.recount(&mut state);
        if state.counted > 0
            && state.woken_worker.is_none()
            && let Some(worker) = state.idle_workers.pop()
        {
            state.woken_worker = Some(worker.clone());
            drop(state);
            worker.wake();
        }
    }

    fn recount(&self, state: &mut State) {
        let change = state.waiting.len().wrapping_sub(state.counted);
        state.counted = state.waiting.len();
        self.slots.taken.fetch_add(change, Relaxed);
        self.metrics.queue_depth.inc_by(change as i64);
    }

    /// The caller must report with [`Self::release_worker`] when it is done with the jobs.
    pub(super) fn take(&self, worker: &Waker) -> std::result::Result<(Jobs, Run), NoBatch> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        // `will_wake` may deny a match, and no worker would then be woken again.
        state.idle_workers.retain(|idle| idle.data() != worker.data());
        state.woken_worker.take_if(|woken| woken.data() == worker.data());
        match self.next_jobs(&mut state, now) {
            Ok(jobs) => {
                self.warn_of_settings(&mut state, &jobs, now);
                let leaves_backlog = state.waiting.len() > 0;
                let run = state.load.start_run(jobs.iter().map(|job| job.rows).sum(), leaves_backlog, now);
                self.note_progress();
                self.settle(state);
                Ok((jobs, run))
            }
            Err(None) if state.is_closed => Err(NoBatch::Ended),
            Err(due) => {
                self.recount(&mut state);
                state.idle_workers.push(worker.clone());
                Err(NoBatch::Yet(due))
            }
        }
    }

    fn next_jobs(&self, state: &mut State, now: Instant) -> std::result::Result<Jobs, Option<Instant>> {
        let State { waiting, load, .. } = state;
        if waiting.len() == 0 {
            return Err(None);
        }
        if let Some(until) = load.limited_until(now) {
            return Err(Some(until));
        }
        // The last call takes its chance, since no other needs the worker.
        while let Some(needed) = load.least_useful_time(now).filter(|_| waiting.len() > 1)
            && let Some(Job { call, number, .. }) = waiting.oldest()
            && let Some(left) = call.origin.deadline.map(|deadline| deadline - now).filter(|&left| left < needed)
        {
            call.refuse(cannot_make_deadline(needed, left));
            waiting.remove(*number, self.batching.as_ref());
            load.note_miss(now);
        }
        let newest_first = state.is_newest_first(now);
        state.waiting.take(self.batching.as_ref(), state.is_hurried, newest_first)
    }

    /// Tells the log of defaults that cost this model its throughput.
    fn warn_of_settings(&self, state: &mut State, jobs: &Jobs, now: Instant) {
        let name = &self.name;
        if let Some(header) = self.batching.as_ref().and_then(|rule| state.waiting.separating_header(jobs, rule)) {
            log::warn!(
                "model {name:?}: callers that differ in the header \"{header}\" do not share a batch; \
                 list the headers that its handler reads in batch_by=[...]"
            );
        }
        self.warn_of_long_wait(state, &jobs[0].call, now - jobs[0].arrived);
    }

    fn warn_of_long_wait(&self, state: &mut State, call: &Call, waited: Duration) {
        if call.is_stream && waited >= LONG_WAIT_FOR_STREAM && Instant::now() >= state.next_warning {
            state.next_warning = Instant::now() + BETWEEN_WARNINGS;
            let (name, workers) = (&self.name, self.workers.count);
            log::warn!("a call to {name:?} waited {waited:.1?}: open streams held all its {workers} workers");
        }
    }

    pub(super) fn release_worker(&self, run: Run, outcome: Option<Outcome>, now: Instant) {
        let mut state = self.state.lock();
        let was_limited = state.load.limited_until(now).is_some();
        let has_backlog = state.waiting.len() > 0;
        state.load.finish_run(run, outcome, has_backlog, now);
        if was_limited {
            self.settle(state);
        }
    }

    pub(super) fn has_waiting_calls(&self) -> bool {
        self.state.lock().waiting.len() > 0
    }

    /// About how many batches could be taken now.
    pub fn takeable(&self) -> usize {
        let (state, max_rows) = (self.state.lock(), self.batching.as_ref().map_or(1, |batching| batching.max_rows));
        (state.waiting.rows() / max_rows).min(state.load.free_workers(Instant::now()))
    }

    pub(super) fn note_progress(&self) {
        self.last_progress.store(self.created.elapsed().as_millis() as u64, Relaxed);
    }

    /// Whether a worker has been woken for a call, and has yet to come.
    pub(super) fn awaits_worker(&self) -> bool {
        self.state.lock().woken_worker.is_some()
    }

    /// Why the model is not ready, if it is not.
    pub fn problem(&self) -> Option<String> {
        let quiet = || self.created.elapsed().saturating_sub(Duration::from_millis(self.last_progress.load(Relaxed)));
        let is_stuck = self.state.lock().load.running >= self.workers.count
            && self.workers.stuck_after.is_some_and(|limit| quiet() > limit);
        self.workers.problem.lock().clone().or_else(|| is_stuck.then(|| "its workers are stuck".into()))
    }

    pub fn is_ready(&self) -> bool {
        self.problem().is_none()
    }

    /// From now on, no call waits for others to join it.
    pub(super) fn hurry(&self) {
        let mut state = self.state.lock();
        state.is_hurried = true;
        self.settle(state);
    }

    pub(super) fn close(&self) {
        self.slots.queues.fetch_sub(1, Relaxed);
        let mut state = self.state.lock();
        (state.is_closed, state.is_hurried) = (true, true);
        let woken = state.woken_worker.take();
        state.idle_workers.drain(..).chain(woken).for_each(Waker::wake);
    }
}

fn cannot_make_deadline(needed: Duration, left: Duration) -> Status {
    let text = format!("the server is overloaded: the call would take {needed:.1?}, and its deadline is in {left:.1?}");
    status::overloaded(text, needed - left)
}
