//! An adaptive concurrency limit. Handlers that share a lock, the GIL or a core form a queue that the server cannot
//! see, and in which every call is late. Starting fewer at a time moves that queue back to where load can be shed.

use std::time::Duration;

use tokio::time::Instant;

/// The limit is as many runs as finish in this share of their callers' time.
const RUN_SHARE: f64 = 0.3;
/// It starts, or is given up, at this much evidence: three for each sign, less one for each run without.
const EVIDENCE: u32 = 9;
/// It lapses once it has held nothing back for this long.
const LIFETIME: Duration = Duration::from_secs(2);
/// After a limit that made no run shorter, there is none for this long.
const BACK_OFF: Duration = Duration::from_secs(30);

/// A run that has ended, for a caller with a deadline or a known patience.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub duration: Duration,
    /// Of all runs so far.
    pub shortest: Duration,
    pub timeout: Duration,
    pub is_late: bool,
    /// How many runs there were at its start and at its end, itself included.
    pub concurrency: (usize, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub runs: usize,
    pub until: Instant,
    since: Instant,
    last_late_run: Instant,
}

#[derive(Default)]
pub(super) struct ConcurrencyLimit {
    limit: Option<Limit>,
    last: Option<(Sample, Instant)>,
    /// Runs a second, as a moving average over one timeout.
    throughput: f64,
    /// With the time of the first sign.
    evidence: Option<(u32, Instant)>,
    off_until: Option<Instant>,
}

impl ConcurrencyLimit {
    pub fn get(&self, now: Instant) -> Option<Limit> {
        self.limit.filter(|limit| now < limit.until)
    }

    pub fn update(&mut self, sample: Sample, has_backlog: bool, now: Instant) {
        let limit = self.get(now);
        // A run from before the limit says nothing about it.
        if let Some(limit) = limit.filter(|limit| now < limit.since + sample.duration) {
            self.limit = Some(Limit { until: now + LIFETIME, ..limit });
            return;
        }
        let (last, timeout) = (self.last.replace((sample, now)), sample.timeout.as_secs_f64());
        let gap = last.map_or(0.0, |(_, ended)| (now - ended).as_secs_f64());
        self.throughput = self.throughput * (-gap / timeout).exp() + 1.0 / timeout;
        match limit {
            Some(limit) => self.adjust(limit, sample, has_backlog, now),
            None => self.look_for_contention(sample, last.map(|(last, _)| last), now),
        }
    }

    /// The signs are runs that are late by their own length, or that each take longer while more pile up.
    fn look_for_contention(&mut self, sample: Sample, last: Option<Sample>, now: Instant) {
        let Sample { duration, shortest, timeout, is_late, concurrency: (at_start, running) } = sample;
        let is_piling_up = last.is_some_and(|last| {
            duration > last.duration + shortest / 2 && at_start > last.concurrency.0 && running > last.concurrency.1
        });
        let since = self.weigh((is_late && duration > timeout / 2) || is_piling_up, now);
        // After a pause of the whole process, all runs end late at once. And by Little's law, a queue
        // has many more runs than end within a timeout.
        if since.is_some_and(|since| now >= since + shortest.min(timeout / 4))
            && running as f64 > (1.5 * self.throughput * timeout.as_secs_f64()).max(1.0)
            && self.off_until.is_none_or(|until| until <= now)
        {
            self.limit = Some(Limit { runs: 1, until: now + LIFETIME, since: now, last_late_run: now });
            (self.throughput, self.evidence) = (0.0, None);
        }
    }

    fn adjust(&mut self, mut limit: Limit, sample: Sample, has_backlog: bool, now: Instant) {
        // A run that is slow by itself may take a little longer, so that the limit can grow.
        let alone = Some(sample.shortest.mul_f64(1.3)).filter(|&alone| alone < sample.timeout).unwrap_or_default();
        let target = sample.timeout.mul_f64(RUN_SHARE).max(alone);
        if self.weigh(sample.duration > 2 * target, now).is_some() {
            (self.limit, self.evidence, self.off_until) = (None, None, Some(now + BACK_OFF));
            return;
        }
        if sample.is_late {
            limit.last_late_run = now;
        }
        if has_backlog || sample.concurrency.1 >= limit.runs {
            limit.until = now + LIFETIME;
        }
        // Little's law, and one more run on trial while none is late.
        let runs =
            (self.throughput * target.as_secs_f64()) as usize + usize::from(now > limit.last_late_run + LIFETIME);
        self.limit = Some(Limit { runs: runs.max(1), ..limit });
    }

    /// Once there is enough evidence, the time of its first sign.
    fn weigh(&mut self, is_sign: bool, now: Instant) -> Option<Instant> {
        let (evidence, since) = self.evidence.unwrap_or((0, now));
        let evidence = if is_sign { EVIDENCE.min(evidence + 3) } else { evidence.saturating_sub(1) };
        self.evidence = (evidence > 0).then_some((evidence, since));
        (evidence == EVIDENCE).then_some(since)
    }
}
