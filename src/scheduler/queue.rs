//! Where a model's callers meet its workers.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::Stream;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::call::{Call, Facet, Job, Reply};
use super::metrics::{ModelMetrics, Statistics};
use super::waiting::{Batching, Company, Jobs, Waiting};
use crate::tensor::Arrays;
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Result, Status};

/// Counts the calls in all queues of a server.
pub(super) struct Places {
    limit: usize,
    taken: AtomicUsize,
    queues: AtomicUsize,
}

impl Places {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, taken: AtomicUsize::new(0), queues: AtomicUsize::new(0) })
    }

    /// A queue has its equal part of the limit even while others have taken all of it.
    fn admit(&self, own: usize) -> Result<()> {
        let Self { limit, taken, queues } = self;
        if taken.load(Relaxed) < *limit || own < (limit / queues.load(Relaxed)).max(1) {
            return Ok(());
        }
        Err(Status::unavailable(format!("the model is overloaded: the queue is at max_queued_calls ({limit})")))
    }
}

#[derive(Clone, Copy)]
pub struct Workers {
    /// How many batches run at once.
    pub count: usize,
    /// The model is not ready once all have shown no progress for this long.
    pub stuck_after: Option<Duration>,
}

/// Why a worker got no batch.
#[derive(Debug, PartialEq, Eq)]
pub enum NoBatch {
    /// It will be woken; or else should ask again at this time.
    Yet(Option<Instant>),
    /// The model has been removed, and its calls are done.
    Ended,
}

pub struct Queue {
    state: Mutex<State>,
    places: Arc<Places>,
    created: Instant,
    busy_workers: AtomicUsize,
    /// In milliseconds since `created`.
    last_progress: AtomicU64,
    pub workers: Workers,
    pub batching: Option<Batching>,
    pub statistics: Statistics,
    pub(super) metrics: Arc<ModelMetrics>,
}

#[derive(Default)]
struct State {
    waiting: Waiting,
    /// How many of those `places` and the metrics know of.
    counted: usize,
    arrivals: u64,
    /// The last is woken first, since its caches are the warmest.
    idle_workers: Vec<Waker>,
    /// Has been woken and has yet to come. It wakes the next, so that workers do not crowd the GIL.
    woken_worker: Option<Waker>,
    is_hurried: bool,
    is_closed: bool,
}

impl Queue {
    pub(super) fn new(
        places: Arc<Places>,
        workers: Workers,
        batching: Option<Batching>,
        metrics: Arc<ModelMetrics>,
    ) -> Arc<Self> {
        places.queues.fetch_add(1, Relaxed);
        Arc::new(Self {
            state: Mutex::default(),
            places,
            created: Instant::now(),
            busy_workers: AtomicUsize::new(0),
            last_progress: AtomicU64::new(0),
            workers,
            batching,
            statistics: Statistics::default(),
            metrics,
        })
    }

    pub(super) fn submit(
        self: &Arc<Self>,
        call: Call,
        inputs: Arrays,
        lease: Lease,
        rows: usize,
        company: Company,
    ) -> Result<Replies> {
        let (call, arrived) = (Arc::new(call), Instant::now());
        let mut job = Box::new(Job { call: call.clone(), inputs, lease, number: 0, arrived, rows });
        let mut state = self.state.lock();
        self.places.admit(state.waiting.len())?;
        state.arrivals += 1;
        job.number = state.arrivals;
        let replies = Replies { call, queue: self.clone(), number: job.number, last_lease: Lease::default() };
        state.waiting.push(job, company, self.batching.as_ref());
        self.settle(state);
        Ok(replies)
    }

    /// Gives the jobs of a batch their old places back: to run alone, or with those that agree on `facet`.
    pub(super) fn put_back(&self, jobs: Jobs, facet: Option<Facet>) {
        let mut state = self.state.lock();
        let company = if facet.is_some() { Company::Present } else { Company::Alone };
        facet.into_iter().for_each(|facet| state.waiting.separate_by(facet));
        for job in jobs {
            job.call.forget_reply_headers();
            if job.call.is_cancelled() {
                job.call.refuse(crate::transport::status::expired());
            } else {
                state.waiting.push(job, company, self.batching.as_ref());
            }
        }
        self.settle(state);
    }

    /// Ends a change to the waiting jobs: counts them, and wakes a worker for them.
    fn settle(&self, mut state: MutexGuard<State>) {
        let change = state.waiting.len().wrapping_sub(state.counted);
        state.counted = state.waiting.len();
        self.places.taken.fetch_add(change, Relaxed);
        self.metrics.queue_depth.inc_by(change as i64);
        if state.counted > 0
            && state.woken_worker.is_none()
            && let Some(worker) = state.idle_workers.pop()
        {
            state.woken_worker = Some(worker.clone());
            drop(state);
            worker.wake();
        }
    }

    /// The caller must report with [`Self::release_worker`] when it is done with the jobs.
    pub(super) fn take(&self, worker: &Waker) -> std::result::Result<Jobs, NoBatch> {
        let mut state = self.state.lock();
        state.idle_workers.retain(|idle| !idle.will_wake(worker));
        // `will_wake` may deny a match, and no worker would then be woken again.
        state.woken_worker.take_if(|woken| woken.data() == worker.data());
        let is_hurried = state.is_hurried;
        match state.waiting.take(self.batching.as_ref(), is_hurried) {
            Ok(jobs) => {
                self.settle(state);
                self.note_progress();
                self.busy_workers.fetch_add(1, Relaxed);
                Ok(jobs)
            }
            Err(None) if state.is_closed => Err(NoBatch::Ended),
            Err(due) => {
                state.idle_workers.push(worker.clone());
                Err(NoBatch::Yet(due))
            }
        }
    }

    pub(super) fn release_worker(&self) {
        self.busy_workers.fetch_sub(1, Relaxed);
    }

    pub(super) fn note_progress(&self) {
        self.last_progress.store(self.created.elapsed().as_millis() as u64, Relaxed);
    }

    /// Whether a worker has been woken for a call, and has yet to come.
    pub(super) fn awaits_worker(&self) -> bool {
        self.state.lock().woken_worker.is_some()
    }

    pub fn is_stuck(&self) -> bool {
        let quiet = || self.created.elapsed().saturating_sub(Duration::from_millis(self.last_progress.load(Relaxed)));
        self.busy_workers.load(Relaxed) >= self.workers.count
            && self.workers.stuck_after.is_some_and(|limit| quiet() > limit)
    }

    /// How long the oldest call has waited; nothing once the queue has ended.
    pub fn longest_wait(&self) -> Option<Duration> {
        let state = self.state.lock();
        let wait = state.waiting.oldest_arrival().map(|arrived| arrived.elapsed());
        wait.or((!state.is_closed).then_some(Duration::ZERO))
    }

    /// From now on, no call waits for others to join it.
    pub(super) fn hurry(&self) {
        let mut state = self.state.lock();
        state.is_hurried = true;
        self.settle(state);
    }

    pub(super) fn close(&self) {
        self.places.queues.fetch_sub(1, Relaxed);
        let mut state = self.state.lock();
        (state.is_closed, state.is_hurried) = (true, true);
        let woken = state.woken_worker.take();
        state.idle_workers.drain(..).chain(woken).for_each(Waker::wake);
    }
}

/// What a call's handler gives: one set of outputs, or for a stream any number, or a failure at
/// the end. Dropping it withdraws the call: deadlines and lost connections all work that way.
pub struct Replies {
    call: Arc<Call>,
    queue: Arc<Queue>,
    number: u64,
    /// Pays for the reply that is being sent.
    last_lease: Lease,
}

impl Replies {
    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Whether the call has succeeded, and nothing is left to read.
    pub fn is_complete(&self) -> bool {
        self.call.replies.is_complete()
    }

    /// For a call to a servicer.
    pub fn poll_message(&mut self, reader: &Waker) -> Poll<Option<Result<Framed>>> {
        self.call.replies.poll(reader).map_ok(|(reply, lease)| {
            let Reply::Message(message) = reply else { unreachable!("a servicer gave arrays") };
            message.holding(lease)
        })
    }
}

impl Stream for Replies {
    type Item = Result<Arrays>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.last_lease = Lease::default();
        self.call.replies.poll(context.waker()).map_ok(|(reply, lease)| {
            let Reply::Arrays(outputs) = reply else { unreachable!("a model gave a message") };
            self.last_lease = lease;
            outputs
        })
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        if self.call.abandon() {
            let mut state = self.queue.state.lock();
            let withdrawn = state.waiting.remove(self.number, self.queue.batching.as_ref());
            self.queue.settle(state);
            drop(withdrawn);
        }
    }
}
