//! The calls that wait for one model, and the choice of which run together.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::call::Job;
use super::rows::Padding;
use crate::codec::Header;
use crate::tensor::Shape;

/// Clients choose the names of headers, so only this many are ever logged for a model.
const MAX_LOGGED_HEADERS: usize = 16;

pub struct Batching {
    pub max_rows: usize,
    /// How long a call waits for others.
    pub max_delay: Duration,
    /// If there are any, a batch is filled up to the next of these numbers of rows. They ascend.
    pub allowed_sizes: Vec<usize>,
    pub padding: Padding,
    /// Whether the handler can see its calls' protocol, wanted outputs and parameters, which must then be equal.
    pub sees_calls: bool,
    pub equal_headers: HeaderSet,
    /// If the handler takes each call's inputs as they came: the inputs whose shapes may differ within a batch.
    pub unjoined: Option<Vec<String>>,
}

/// The headers on which the callers in a batch must agree.
pub enum HeaderSet {
    Only(Vec<HeaderName>),
    AllBut(Vec<HeaderName>),
}

impl HeaderSet {
    fn contains(&self, name: &HeaderName) -> bool {
        match self {
            Self::Only(names) => names.contains(name),
            Self::AllBut(names) => !names.contains(name),
        }
    }
}

pub(super) type Jobs = SmallVec<[Box<Job>; 1]>;

/// Equal for the jobs that may share a batch.
#[derive(Default, PartialEq, Eq)]
struct BatchKey(Vec<u8>);

impl Hasher for BatchKey {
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
    rows: usize,
    without_deadline: usize,
    logged_headers: Vec<HeaderName>,
}

impl Waiting {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn without_deadline(&self) -> usize {
        self.without_deadline
    }

    pub fn oldest(&self) -> Option<&Job> {
        self.entries.values().next().map(|entry| &*entry.job)
    }

    pub fn push(&mut self, job: Box<Job>, runs_alone: bool, batching: Option<&Batching>) {
        let number = job.number;
        self.rows += job.rows;
        self.without_deadline += usize::from(job.call.origin.deadline.is_none());
        let may_join = |batching: &&Batching| {
            !runs_alone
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
        let (key, length) = (batch_key(&job, batching), length(&padded_shapes(&job, batching)));
        self.change(&key, batching, |group| {
            group.numbers.insert(number);
            group.by_length.insert((length, number));
            group.rows += job.rows;
        });
        self.entries.insert(number, Entry { job, group: Some(key), length });
    }

    pub fn remove(&mut self, number: u64, batching: Option<&Batching>) -> Option<Box<Job>> {
        let Entry { job, group, length } = self.entries.remove(&number)?;
        self.rows -= job.rows;
        self.without_deadline -= usize::from(job.call.origin.deadline.is_none());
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

    /// Takes the oldest job that need not wait, or else the newest, with those that can join it. Without one, it says
    /// when one will be due.
    pub fn take(
        &mut self,
        batching: Option<&Batching>,
        is_hurried: bool,
        newest: bool,
    ) -> Result<Jobs, Option<Instant>> {
        let (&oldest, entry) = self.entries.first_key_value().ok_or(None)?;
        let due = batching.filter(|_| !is_hurried).map(|batching| entry.job.arrived + batching.max_delay);
        let first = match due {
            Some(due) if due > Instant::now() => *self.ready.first().ok_or(due)?,
            _ if newest => *self.entries.keys().next_back().ok_or(None)?,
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

    /// Those nearest in length come first, and among equals those nearest in age. Says whether one was
    /// left out only for its length.
    fn add_companions(&self, first: u64, batching: &Batching, chosen: &mut SmallVec<[u64; 8]>) -> bool {
        let Entry { job, group: Some(key), length: own } = &self.entries[&first] else { return false };
        let by_length = &self.groups[key].by_length;
        let mut shorter = by_length.range(..(*own, first)).rev().peekable();
        let mut longer = by_length.range((*own, first + 1)..).peekable();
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

    /// A header that alone kept the oldest job out of this batch. Each is given once.
    pub fn separating_header(&mut self, batch: &Jobs, batching: &Batching) -> Option<HeaderName> {
        let (taken, left) = (batch.first()?, self.entries.values().next().filter(|entry| entry.group.is_some())?);
        let has_room = batch.iter().map(|job| job.rows).sum::<usize>() + left.job.rows <= batching.max_rows;
        if matches!(batching.equal_headers, HeaderSet::Only(_))
            || !has_room
            || self.logged_headers.len() >= MAX_LOGGED_HEADERS
        {
            return None;
        }
        let [own, other] = [taken, &left.job].map(|job| &job.call.origin.headers);
        let name = own.keys().chain(other.keys()).find(|&name| {
            batching.equal_headers.contains(name)
                && own.get_all(name) != other.get_all(name)
                && !self.logged_headers.contains(name)
        });
        let name = name.filter(|_| key_without_headers(taken, batching) == key_without_headers(&left.job, batching))?;
        self.logged_headers.push(name.clone());
        Some(name.clone())
    }
}

fn batch_key(job: &Job, batching: &Batching) -> Arc<[u8]> {
    let mut key = key_without_headers(job, batching);
    let headers = job.call.origin.headers.iter().filter(|(name, _)| batching.equal_headers.contains(name));
    let mut headers: SmallVec<[_; 8]> = headers.map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
    headers.sort_by_key(|(name, _)| *name);
    headers.hash(&mut key);
    key.0.into()
}

/// It has the inputs in their order, since a handler may depend on that.
fn key_without_headers(job: &Job, batching: &Batching) -> BatchKey {
    let (call, mut key) = (job.call.inference(), BatchKey::default());
    (Arc::as_ptr(&call.signature), call.method, job.inputs.len()).hash(&mut key);
    for (name, array) in &job.inputs {
        let may_differ = batching.padding.value(name, array.dtype).is_some()
            || batching.unjoined.as_ref().is_some_and(|ragged| ragged.contains(name));
        (name, array.dtype as u8, array.shape.len(), if may_differ { &[] } else { &array.shape[1..] }).hash(&mut key);
    }
    if batching.sees_calls {
        let Header { outputs, parameters, input_parameters, output_parameters, .. } = &call.header;
        let has_parameters = !(parameters.is_empty() && input_parameters.is_empty() && output_parameters.is_empty());
        (
            call.protocol,
            outputs,
            has_parameters.then(|| format!("{parameters:?}{input_parameters:?}{output_parameters:?}")),
        )
            .hash(&mut key);
    }
    key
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
