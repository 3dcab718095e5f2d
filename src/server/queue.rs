//! The calls that wait for one model's workers, and the choice of which run together.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::batch::{Batch, Call, Job, Jobs, count_rows};
use super::metrics::ModelMetrics;
use crate::rpc::{Arrays, Lease, Result, Status};

#[derive(Clone, Copy)]
pub struct Batching {
    pub max_rows: usize,
    /// How long the oldest call waits for others.
    pub max_delay: Duration,
}

/// The places in all queues of a server.
pub struct Room {
    limit: usize,
    taken: AtomicUsize,
}

impl Room {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, taken: AtomicUsize::new(0) })
    }
}

pub struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    room: Arc<Room>,
    pub(super) batching: Option<Batching>,
    pub(super) metrics: Arc<ModelMetrics>,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Box<Job>>,
    closed: bool,
}

impl Queue {
    pub(super) fn new(room: Arc<Room>, batching: Option<Batching>, metrics: Arc<ModelMetrics>) -> Arc<Self> {
        Arc::new(Self { waiting: Mutex::default(), changed: Condvar::new(), room, batching, metrics })
    }

    pub(super) fn run(&self, call: Call, inputs: Arrays, lease: Lease) -> impl Future<Output = Result<Arrays>> {
        let ticket = self.submit(call, inputs, lease);
        async {
            let mut ticket = ticket?;
            let reply = (&mut ticket.reply).await;
            ticket.answered = true;
            reply.unwrap_or_else(|_| Err(Status::unavailable("the worker stopped before it answered")))
        }
    }

    fn submit(&self, call: Call, mut inputs: Arrays, lease: Lease) -> Result<Ticket<'_>> {
        let mut merging = None;
        if let Some(batching) = self.batching {
            inputs.sort_unstable_by(|first, second| first.0.cmp(&second.0));
            merging = Some((count_rows(&inputs, batching.max_rows)?, Instant::now() + batching.max_delay));
        }
        let Room { limit, taken } = &*self.room;
        taken.fetch_update(Relaxed, Relaxed, |taken| (taken < *limit).then_some(taken + 1)).map_err(|_| {
            Status::unavailable(format!("the server is overloaded: the queue is at max_queued_calls ({limit})"))
        })?;
        self.metrics.queue_depth.inc();
        let (sender, reply) = oneshot::channel();
        let (rows, due) = merging.unzip();
        let job = Box::new(Job { call, inputs, lease, rows: rows.unwrap_or(0), due, reply: sender });
        self.waiting.lock().jobs.push_back(job);
        self.changed.notify_one();
        Ok(Ticket { queue: self, reply, answered: false })
    }

    /// Puts the calls of a batch that failed back at the front, to run one by one.
    pub(super) fn retry_alone(&self, jobs: Jobs) {
        let mut waiting = self.waiting.lock();
        for mut job in jobs.into_iter().rev().filter(|job| !job.reply.is_closed()) {
            self.room.taken.fetch_add(1, Relaxed);
            self.metrics.queue_depth.inc();
            job.due = None;
            waiting.jobs.push_front(job);
        }
        self.changed.notify_all();
    }

    pub(super) fn close(&self) {
        self.waiting.lock().closed = true;
        self.changed.notify_all();
    }

    /// A batch, if one is ready now.
    pub fn try_take(self: &Arc<Self>) -> Option<Batch> {
        self.take_ready(&mut self.waiting.lock()).ok()
    }

    /// Waits for a batch. There is none once the model has been removed and its calls are done.
    pub fn take(self: &Arc<Self>) -> Option<Batch> {
        let mut waiting = self.waiting.lock();
        loop {
            match self.take_ready(&mut waiting) {
                Ok(batch) => return Some(batch),
                Err(Some(due)) => drop(self.changed.wait_until(&mut waiting, due)),
                Err(None) if waiting.closed => return None,
                Err(None) => self.changed.wait(&mut waiting),
            }
        }
    }

    /// Takes the oldest call with all that can join it, or says when that batch will be due.
    fn take_ready(self: &Arc<Self>, waiting: &mut Waiting) -> std::result::Result<Batch, Option<Instant>> {
        let jobs = &mut waiting.jobs;
        let oldest = jobs.front().ok_or(None)?;
        let mut chosen = smallvec::SmallVec::<[usize; 8]>::from_elem(0, 1);
        if let (Some(Batching { max_rows, .. }), Some(due)) = (self.batching, oldest.due) {
            let (mut rows, mut is_full) = (oldest.rows, oldest.rows == max_rows);
            for (index, job) in jobs.iter().enumerate().skip(1).filter(|(_, job)| job.can_join(oldest)) {
                if is_full || rows + job.rows > max_rows {
                    is_full = true;
                    break;
                }
                rows += job.rows;
                is_full = rows == max_rows;
                chosen.push(index);
            }
            if !is_full && Instant::now() < due {
                return Err(Some(due));
            }
        }
        let taken: Jobs = chosen.iter().enumerate().filter_map(|(gone, index)| jobs.remove(index - gone)).collect();
        self.vacate(taken.len());
        if !jobs.is_empty() {
            // Another worker may have gone back to sleep while this batch was filling.
            self.changed.notify_one();
        }
        Ok(Batch::new(taken, self.clone()))
    }

    fn vacate(&self, places: usize) {
        self.room.taken.fetch_sub(places, Relaxed);
        self.metrics.queue_depth.dec_by(places as i64);
    }
}

struct Ticket<'q> {
    queue: &'q Queue,
    reply: oneshot::Receiver<Result<Arrays>>,
    answered: bool,
}

/// A call that was cancelled, or has expired, frees its place and its memory at once.
impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if !self.answered {
            self.reply.close();
            let mut waiting = self.queue.waiting.lock();
            let withdrawn = waiting.jobs.iter().position(|job| job.reply.is_closed());
            let withdrawn = withdrawn.and_then(|index| waiting.jobs.remove(index));
            drop(waiting);
            self.queue.vacate(withdrawn.iter().len());
        }
    }
}
