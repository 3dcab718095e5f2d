//! The calls that wait for one model, and the choice of which run together.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::call::{Facet, Job};
use super::rows::Padding;
use crate::tensor::Shape;
use crate::transport::grpc::TIMEOUT;

/// A handler that reads more headers than this is taken to read them all.
const MAX_FACETS: usize = 64;

pub struct Batching {
    pub max_rows: usize,
    /// How long a call waits for others.
    pub max_delay: Duration,
    pub padding: Padding,
    /// Whether the handler can see its calls' parameters.
    pub sees_calls: bool,
}

pub(super) type Jobs = SmallVec<[Box<Job>; 1]>;

/// How a job may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Alone,
    /// With others, for whom it waits up to the delay.
    Awaited,
    /// With any others that are there.
    Present,
}

/// Equal for the jobs that may share a batch.
#[derive(Default, PartialEq, Eq)]
struct Likeness(Vec<u8>);

impl Hasher for Likeness {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("all the bytes are kept, so that no two values can collide")
    }
}

struct Entry {
    job: Box<Job>,
    /// Its group's key, unless it runs alone.
    group: Option<Arc<[u8]>>,
    length: usize,
}

#[derive(Default)]
struct Group {
    numbers: BTreeSet<u64>,
    /// Each job's length and number.
    by_length: BTreeSet<(usize, u64)>,
    rows: usize,
    is_hurried: bool,
}

#[derive(Default)]
pub(super) struct Waiting {
    entries: BTreeMap<u64, Entry>,
    groups: foldhash::HashMap<Arc<[u8]>, Group>,
    /// The jobs that need not wait: the lone ones, and the oldest of each group that is full or hurried.
    ready: BTreeSet<u64>,
    /// What the handler has been seen to read where the callers of a batch differed.
    facets: Vec<Facet>,
}

impl Waiting {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn oldest_arrival(&self) -> Option<Instant> {
        self.entries.values().next().map(|entry| entry.job.arrived)
    }

    /// From now on, only callers that agree on `facet` share a batch.
    pub fn separate_by(&mut self, facet: Facet) {
        let facet = if self.facets.len() >= MAX_FACETS && matches!(facet, Facet::Header(_)) {
            Facet::AllHeaders
        } else {
            facet
        };
        if !self.facets.contains(&facet) {
            self.facets.push(facet);
        }
    }

    pub fn push(&mut self, job: Box<Job>, company: Company, batching: Option<&Batching>) {
        let number = job.number;
        let may_join = |batching: &&Batching| {
            company != Company::Alone
                && (batching.padding.0.is_empty()
                    || job.call.inference().signature.has_one_size_for_each_name(&job.inputs))
        };
        let Some(batching) = batching.filter(may_join) else {
            if batching.is_some() {
                self.ready.insert(number);
            }
            self.entries.insert(number, Entry { job, group: None, length: 0 });
            return;
        };
        let (key, length) = (self.likeness(&job, batching), length(&padded_shapes(&job, batching)));
        self.change(&key, batching, |group| {
            group.numbers.insert(number);
            group.by_length.insert((length, number));
            group.rows += job.rows;
            group.is_hurried |= company == Company::Present;
        });
        self.entries.insert(number, Entry { job, group: Some(key), length });
    }

    pub fn remove(&mut self, number: u64, batching: Option<&Batching>) -> Option<Box<Job>> {
        let Entry { job, group, length } = self.entries.remove(&number)?;
        match group.zip(batching) {
            None => _ = self.ready.remove(&number),
            Some((key, batching)) => self.change(&key, batching, |group| {
                group.numbers.remove(&number);
                group.by_length.remove(&(length, number));
                group.rows -= job.rows;
            }),
        }
        Some(job)
    }

    fn change(&mut self, key: &Arc<[u8]>, batching: &Batching, change: impl FnOnce(&mut Group)) {
        let group = self.groups.entry(key.clone()).or_default();
        if let Some(oldest) = group.numbers.first() {
            self.ready.remove(oldest);
        }
        change(group);
        match group.numbers.first() {
            None => _ = self.groups.remove(key),
            Some(&oldest) if group.is_hurried || group.rows >= batching.max_rows => _ = self.ready.insert(oldest),
            Some(_) => {}
        }
    }

    /// Takes the oldest job that need not wait, with those that can join it; or says when one will be due.
    pub fn take(&mut self, batching: Option<&Batching>, is_hurried: bool) -> Result<Jobs, Option<Instant>> {
        let (&oldest, entry) = self.entries.first_key_value().ok_or(None)?;
        let due = batching.filter(|_| !is_hurried).map(|batching| entry.job.arrived + batching.max_delay);
        let first = match due {
            Some(due) if due > Instant::now() => *self.ready.first().ok_or(due)?,
            _ => oldest,
        };
        let mut chosen = SmallVec::<[u64; 8]>::from_elem(first, 1);
        if let Some(batching) = batching {
            // A call that would have been in this batch waits no longer for another.
            if self.add_companions(first, batching, &mut chosen)
                && let Some(key) = self.entries[&first].group.clone()
            {
                self.change(&key, batching, |group| group.is_hurried = true);
            }
            chosen.sort_unstable();
        }
        Ok(chosen.into_iter().filter_map(|number| self.remove(number, batching)).collect())
    }

    /// Those nearest in length come first, and among equals the oldest. Says whether one was left
    /// out only for its length.
    fn add_companions(&self, first: u64, batching: &Batching, chosen: &mut SmallVec<[u64; 8]>) -> bool {
        let Entry { job, group: Some(key), length: own } = &self.entries[&first] else { return false };
        let by_length = &self.groups[key].by_length;
        let mut shorter = by_length.range(..(*own, 0)).rev().peekable();
        let mut longer = by_length.range((*own, 0)..).filter(|(_, number)| *number != first).peekable();
        let (mut rows, mut real, mut envelope) = (job.rows, job.rows * own, padded_shapes(job, batching));
        loop {
            let is_longer_nearer = match (shorter.peek(), longer.peek()) {
                (Some((below, _)), Some((above, _))) => above - own <= own - below,
                (below, _) => below.is_none(),
            };
            let Some(&(next, number)) = (if is_longer_nearer { longer.next() } else { shorter.next() }) else {
                return false;
            };
            let job = &self.entries[&number].job;
            for (largest, shape) in envelope.iter_mut().zip(padded_shapes(job, batching)) {
                largest.iter_mut().zip(shape).for_each(|(largest, size)| *largest = size.max(*largest));
            }
            (rows, real) = (rows + job.rows, real + job.rows * next);
            if rows > batching.max_rows || is_wasteful(rows.saturating_mul(length(&envelope)), real) {
                return rows <= batching.max_rows;
            }
            chosen.push(number);
        }
    }

    fn likeness(&self, job: &Job, batching: &Batching) -> Arc<[u8]> {
        let (call, key) = (job.call.inference(), &mut Likeness::default());
        (Arc::as_ptr(&call.signature), call.method, job.inputs.len()).hash(key);
        for (name, array) in &job.inputs {
            let is_padded = batching.padding.value(name, array.dtype).is_some();
            (name, array.dtype as u8, array.shape.len(), if is_padded { &[] } else { &array.shape[1..] }).hash(key);
        }
        let has_parameters = batching.sees_calls && !call.header.parameters.is_empty();
        has_parameters.then(|| format!("{:?}", call.header.parameters)).hash(key);
        self.facets.len().hash(key);
        let headers = &job.call.origin.headers;
        for facet in &self.facets {
            match facet {
                Facet::Protocol => call.protocol.hash(key),
                Facet::Id => call.header.id.hash(key),
                Facet::Outputs => call.header.outputs.hash(key),
                Facet::Header(name) => headers.get_all(name).iter().collect::<Vec<_>>().hash(key),
                Facet::AllHeaders => {
                    // No two callers have quite the same time left.
                    let all = headers.iter().filter(|(name, _)| **name != TIMEOUT);
                    let mut all: Vec<_> = all.map(|(name, value)| (name.as_str(), value)).collect();
                    all.sort_by_key(|(name, _)| *name);
                    all.hash(key);
                }
            }
        }
        key.0[..].into()
    }
}

/// The shape of one row of each input that may be padded.
fn padded_shapes(job: &Job, batching: &Batching) -> Vec<Shape> {
    let padded = job.inputs.iter().filter(|(name, array)| batching.padding.value(name, array.dtype).is_some());
    padded.map(|(_, array)| array.shape[1..].into()).collect()
}

/// The elements in the largest of these.
fn length(shapes: &[Shape]) -> usize {
    shapes.iter().map(|shape| shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size))).max().unwrap_or(0)
}

/// A run of a model costs about as much as a few dozen elements do, so that many are always allowed.
fn is_wasteful(padded: usize, real: usize) -> bool {
    padded > real + real / 6 + 32
}
