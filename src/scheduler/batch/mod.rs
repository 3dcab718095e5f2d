//! One run of a handler, for one call or for several.

mod answers;
mod joining;
mod streaming;

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use self::answers::answer;
use super::call::Call;
use super::overload::{Outcome, Run};
use super::parent::Parent;
use super::queue::{NoBatch, Queue};
use super::waiting::Jobs;
use crate::tensor::Shape;
use crate::transport::{Result, Status};

/// Dropping it unanswered fails its calls.
pub struct Batch {
    jobs: Jobs,
    queue: Arc<Queue>,
    /// Until the worker is free again.
    run: Option<Run>,
    /// Once its handler has called a model.
    parent: Option<Arc<Parent>>,
    /// Of the inputs as the handler got them, if its model pads.
    padded_shapes: Option<Vec<(String, Shape)>>,
    /// The calls that [`Self::split`] has handed on, each with its arrival and its rows.
    split_off: Vec<(Arc<Call>, Instant, usize)>,
}

impl Batch {
    fn new(jobs: Jobs, queue: &Arc<Queue>, run: Option<Run>) -> Self {
        Self { jobs, queue: queue.clone(), run, parent: None, padded_shapes: None, split_off: Vec::new() }
    }

    pub fn take(queue: &Arc<Queue>, worker: &Waker) -> std::result::Result<Self, NoBatch> {
        queue.take(worker).map(|(jobs, run)| Self::new(jobs, queue, Some(run)))
    }

    /// A batch for each call, to be started and answered by itself. This one only holds the worker, until it is ended.
    pub fn split(&mut self) -> Vec<Self> {
        if self.queue.batching.is_some() {
            self.queue.metrics.batch_size.observe(self.rows() as f64);
        }
        self.split_off = self.jobs.iter().map(|job| (job.call.clone(), job.arrived, job.rows)).collect();
        self.jobs.drain(..).map(|job| Self::new(Jobs::from_buf([job]), &self.queue, None)).collect()
    }

    /// Each call that is still to be answered, with its number of rows.
    pub fn calls(&self) -> impl Iterator<Item = (&Arc<Call>, usize)> {
        self.jobs.iter().map(|job| (&job.call, job.rows))
    }

    /// Each call, split off or not, with the time when it joined the queue and its rows.
    pub fn arrivals(&self) -> impl Iterator<Item = (&Arc<Call>, Instant, usize)> + Clone {
        let split_off = self.split_off.iter().map(|(call, arrived, rows)| (call, *arrived, *rows));
        self.jobs.iter().map(|job| (&job.call, job.arrived, job.rows)).chain(split_off)
    }

    pub fn holds_worker(&self) -> bool {
        self.run.is_some()
    }

    /// For the calls that its handler makes, until that is done.
    pub fn as_parent(&mut self) -> Option<Arc<Parent>> {
        if self.parent.is_none() && self.holds_worker() {
            let parent = Parent::new(self.arrivals().map(|(call, ..)| call.clone()).collect());
            self.queue.parents.lock().push(self.parent.insert(parent).clone());
        }
        self.parent.clone()
    }

    /// The id under which a failure is logged. A batch of several has none, since its failure is not final.
    pub fn request_id(&self) -> Option<String> {
        self.jobs.first().filter(|_| self.jobs.len() == 1).map(|job| job.call.request_id())
    }

    /// Whether another worker is on its way to start a call.
    pub fn has_newcomer(&self) -> bool {
        self.queue.awaits_worker()
    }

    fn rows(&self) -> usize {
        self.jobs.iter().map(|job| job.rows).sum()
    }

    /// As [`Self::fail`], for outputs that are wrong. The error is the final failure, for the log.
    pub fn blame_handler(&mut self, fault: Status) -> Result<()> {
        let fault = if let [only] = &self.jobs[..] { only.call.with_request_id(&fault) } else { fault };
        if self.fail(fault.clone()) { Err(fault) } else { Ok(()) }
    }

    /// Fails a lone call, and says so. Several calls run again one by one, to find the one at fault.
    pub fn fail(&mut self, status: Status) -> bool {
        let mut jobs = self.release();
        if jobs.len() > 1 {
            self.queue.put_back(jobs);
            return false;
        }
        let _ = jobs.pop().map(|job| answer(job, Err(status)));
        true
    }

    /// Takes the jobs out, once the handler is done with them.
    fn release(&mut self) -> Jobs {
        if let Some(run) = self.run.take() {
            if let Some(parent) = self.parent.take() {
                self.queue.parents.lock().retain(|other| !Arc::ptr_eq(other, &parent));
            }
            let now = Instant::now();
            let outcome = self.arrivals().last().map(|(call, arrived, _)| Outcome {
                is_late: call.is_cancelled(),
                timeout: call.origin.deadline.map(|deadline| deadline - arrived),
                is_stream: call.is_stream,
            });
            self.queue.release_worker(run, outcome, now);
            let waits = self.arrivals().map(|(_, arrived, _)| run.started - arrived);
            self.queue.metrics.count_run(waits.clone(), now - run.started);
            self.queue.statistics.count_run(waits, self.arrivals().map(|(.., rows)| rows).sum(), now - run.started);
        }
        mem::take(&mut self.jobs)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.release();
    }
}
