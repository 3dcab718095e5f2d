//! Load shedding: how a queue keeps answering in time when it is offered more than it can do.
//!
//! First in, first out would start each call just before it expires. There are three remedies, and
//! each rests on what the queue has lately measured:
//!
//! - A call whose deadline is shorter than the expected wait and run is refused at once.
//! - Callers without a deadline cannot be refused. While they are hanging up, the newest goes first.
//! - Where runs slow each other down until they are late, fewer are started at a time: see `concurrency.rs`.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::concurrency::{ConcurrencyLimit, Sample};

const SAMPLES: usize = 16;
/// Fewer hang-ups than this may be chance.
const EVIDENCE: usize = 4;
/// Signs of overload are forgotten after this long.
const MEMORY: Duration = Duration::from_secs(2);
/// The queue counts as overloaded while a larger share of its calls is refused or late.
const TOLERATED_MISSES: f64 = 0.1;
/// An overloaded queue leaves room for runs that are slower than usual.
const WAIT_MARGIN: f64 = 1.3;

/// The latest durations of something.
#[derive(Default)]
struct Samples(VecDeque<Duration>);

impl Samples {
    fn add(&mut self, sample: Duration) {
        self.0.truncate(SAMPLES - 1);
        self.0.push_front(sample);
    }

    fn shortest(&self) -> Option<Duration> {
        self.0.iter().min().copied().filter(|_| self.0.len() > 1)
    }

    fn median(&self) -> Option<Duration> {
        let mut all: smallvec::SmallVec<[_; SAMPLES]> = self.0.iter().copied().collect();
        (all.len() > 1).then(|| *all.select_nth_unstable((self.0.len() - 1) / 2).1)
    }

    /// The mean, in which an outlier counts as three times the median.
    fn typical(&self) -> Option<Duration> {
        let cap = 3 * self.median()?;
        Some(self.0.iter().map(|&sample| sample.min(cap)).sum::<Duration>() / self.0.len() as u32)
    }
}

/// One batch's time on a worker.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub started: Instant,
    /// How many runs there were when it started, itself included.
    concurrency: usize,
}

/// How a run went for its caller.
pub(super) struct Outcome {
    pub is_late: bool,
    /// From the call's arrival to its deadline.
    pub timeout: Option<Duration>,
    /// A stream lasts as long as its caller likes, so its length is no sign of contention.
    pub is_stream: bool,
}

/// How batches have been leaving the queue while others had to stay.
#[derive(Clone, Copy)]
struct Pace {
    seconds_per_run: f64,
    rows_per_run: f64,
}

pub(super) struct Load {
    workers: usize,
    max_rows: usize,
    pub running: usize,
    run_times: Samples,
    /// Runs that started earlier are not typical: the model was cold, or the concurrency was another.
    sampled_since: Option<Instant>,
    last_start: Instant,
    /// Whether the last run left calls in the queue.
    has_backlog: bool,
    pace: Option<Pace>,
    miss_rate: f64,
    last_miss: Instant,
    /// How long the latest callers without a deadline waited before they hung up.
    hang_ups: Samples,
    last_hang_up: Instant,
    shortest_run: Duration,
    limit: ConcurrencyLimit,
}

impl Load {
    pub fn new(workers: usize, max_rows: usize) -> Self {
        let now = Instant::now();
        Self {
            workers,
            max_rows,
            running: 0,
            run_times: Samples::default(),
            sampled_since: None,
            last_start: now,
            has_backlog: false,
            pace: None,
            miss_rate: 0.0,
            last_miss: now,
            hang_ups: Samples::default(),
            last_hang_up: now,
            shortest_run: Duration::MAX,
            limit: ConcurrencyLimit::default(),
        }
    }

    /// How many more runs may start now.
    pub fn free_workers(&self, now: Instant) -> usize {
        self.limit.get(now).map_or(self.workers, |limit| limit.runs.min(self.workers)).saturating_sub(self.running)
    }

    /// When to ask again, if only the concurrency limit keeps a worker from its next run.
    pub fn limited_until(&self, now: Instant) -> Option<Instant> {
        self.limit.get(now).filter(|limit| self.running >= limit.runs).map(|limit| limit.until)
    }

    fn is_overloaded(&self, now: Instant) -> bool {
        self.miss_rate > TOLERATED_MISSES && now < self.last_miss + MEMORY
    }

    /// How long a new call would take with these rows ahead of it, unless it need not wait or nothing is known.
    ///
    /// Until calls are being missed this is the best case, so that nothing is refused that could be done.
    pub fn expected_latency(&self, waiting_rows: usize, now: Instant) -> Option<Duration> {
        let free = self.free_workers(now);
        let since_last_start = (now - self.last_start).as_secs_f64();
        let latency = |run: Duration, runs_ahead: f64, seconds_per_run: f64| {
            let next_worker = if free > 0 { 0.0 } else { run.as_secs_f64() / self.running as f64 - since_last_start };
            run + Duration::from_secs_f64(next_worker.max(0.0) + runs_ahead * seconds_per_run)
        };
        if let Some(pace) = self.pace.filter(|_| self.is_overloaded(now) && (waiting_rows > 0 || free == 0)) {
            let runs_ahead = (waiting_rows as f64 / pace.rows_per_run).floor();
            // Runs that compete vary more.
            let run = self.run_times.typical()? * if self.limit.get(now).is_some() { 3 } else { 2 } / 2;
            return Some(latency(run, runs_ahead, pace.seconds_per_run * WAIT_MARGIN));
        }
        // Calls that free workers are about to take have their whole run ahead of them.
        let runs_ahead = (waiting_rows / self.max_rows).checked_sub(free)? + usize::from(free > 0);
        let run = self.run_times.shortest()?;
        Some(latency(run, runs_ahead as f64, run.as_secs_f64() / (self.running + free) as f64))
    }

    /// Under overload, a call that has less time left than this would only waste a run.
    pub fn least_useful_time(&self, now: Instant) -> Option<Duration> {
        self.is_overloaded(now).then(|| self.run_times.typical())?
    }

    /// After how long callers without a deadline hang up, while they do.
    fn patience(&self, now: Instant) -> Option<Duration> {
        let patience = (self.hang_ups.0.len() >= EVIDENCE).then(|| self.hang_ups.median())??;
        (now < self.last_hang_up + MEMORY.max(2 * patience)).then_some(patience)
    }

    /// Whether a caller is likely to hang up before its answer.
    /// One that has outwaited the others is patient, and keeps its place.
    pub fn is_about_to_hang_up(&self, arrived: Instant, now: Instant) -> bool {
        let Some(patience) = self.patience(now) else { return false };
        let (waited, run) = (now - arrived, self.run_times.typical().unwrap_or_default());
        (waited + run).mul_f64(WAIT_MARGIN) > patience && waited < 2 * patience
    }

    pub fn note_hang_up(&mut self, waited: Duration, now: Instant) {
        if now > self.last_hang_up + MEMORY.max(2 * waited) {
            self.hang_ups.0.clear();
        }
        self.hang_ups.add(waited);
        self.last_hang_up = now;
    }

    /// For a call that was refused, or whose caller left before its answer.
    pub fn note_miss(&mut self, now: Instant) {
        let before = if now < self.last_miss + MEMORY { self.miss_rate } else { 0.0 };
        (self.miss_rate, self.last_miss) = (before + (1.0 - before) / SAMPLES as f64, now);
    }

    pub fn start_run(&mut self, rows: usize, leaves_backlog: bool, now: Instant) -> Run {
        self.running += 1;
        if let Some(run) = self.run_times.median().filter(|_| self.has_backlog && leaves_backlog) {
            let (seconds, rows) = ((now - self.last_start).min(3 * run).as_secs_f64(), rows.max(1) as f64);
            let first = Pace { seconds_per_run: run.as_secs_f64() / self.running as f64, rows_per_run: rows };
            // Workers may finish together, so the average spans a few runs of each.
            let (pace, weight) = (self.pace.get_or_insert(first), 1.0 / (SAMPLES / 2 + 2 * self.running) as f64);
            pace.seconds_per_run += (seconds - pace.seconds_per_run) * weight;
            pace.rows_per_run += (rows - pace.rows_per_run) * weight;
        }
        (self.last_start, self.has_backlog) = (now, leaves_backlog);
        Run { started: now, concurrency: self.running }
    }

    /// `outcome` is None if no handler ran.
    pub fn finish_run(&mut self, run: Run, outcome: Option<Outcome>, has_backlog: bool, now: Instant) {
        if let Some(outcome) = outcome {
            let duration = now - run.started;
            self.shortest_run = duration.min(self.shortest_run);
            if run.started >= *self.sampled_since.get_or_insert(now) {
                self.run_times.add(duration);
            }
            if !outcome.is_late {
                self.miss_rate -= self.miss_rate / SAMPLES as f64;
            }
            let timeout = outcome.timeout.or_else(|| self.patience(now)).filter(|timeout| !timeout.is_zero());
            if let Some(timeout) = timeout.filter(|_| !outcome.is_stream && self.workers > 1) {
                let (was_limited, concurrency) = (self.limit.get(now).is_some(), (run.concurrency, self.running));
                let sample =
                    Sample { duration, shortest: self.shortest_run, timeout, is_late: outcome.is_late, concurrency };
                self.limit.update(sample, has_backlog, now);
                if self.limit.get(now).is_some() != was_limited {
                    (self.run_times, self.sampled_since, self.pace) = (Samples::default(), Some(now), None);
                }
            }
        }
        self.running -= 1;
    }
}
