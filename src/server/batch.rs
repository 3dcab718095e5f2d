//! Calls that run together: their inputs are joined along the first dimension, and the outputs cut apart.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::exchange::unwritable;
use super::signature::unknown;
use super::{Queue, Signature};
use crate::codec::{Direction, Header, Outgoing};
use crate::rpc::{Array, Arrays, Buffer, Data, Lease, Protocol, Result, Status, status};
use crate::tensor::{DType, Elements, Tensor};

/// What a call says beside its inputs.
pub struct Call {
    pub protocol: Protocol,
    pub signature: Arc<Signature>,
    pub header: Header,
    /// Present if the handler looks at calls.
    pub metadata: Option<HeaderMap>,
    pub deadline: Option<Instant>,
}

pub struct Job {
    pub call: Call,
    pub inputs: Arrays,
    pub lease: Lease,
    pub rows: usize,
    /// Until when it may wait for others to join it. Without this, it runs alone.
    pub due: Option<Instant>,
    pub reply: oneshot::Sender<Result<Arrays>>,
}

pub type Jobs = SmallVec<[Box<Job>; 1]>;

impl Job {
    pub fn can_join(&self, other: &Self) -> bool {
        let alike = |((name, array), (other_name, other)): (&(String, Array), &(String, Array))| {
            name == other_name && array.dtype == other.dtype && array.shape[1..] == other.shape[1..]
        };
        let (call, other_call) = (&self.call, &other.call);
        self.due.is_some()
            && Arc::ptr_eq(&call.signature, &other_call.signature)
            && self.inputs.len() == other.inputs.len()
            && self.inputs.iter().zip(&other.inputs).all(alike)
            && (call.metadata.is_none() || call.header.parameters == other_call.header.parameters)
    }

    /// Sends the outputs that were asked for. An error is one for the server's log.
    fn answer(self, outputs: Arrays) -> Result<()> {
        let reply = select(outputs, &self.call.header.outputs);
        let fault = reply.iter().flatten().try_for_each(|(name, array)| check_carried(self.call.protocol, name, array));
        drop((self.inputs, self.lease));
        let _ = self.reply.send(fault.clone().and(reply));
        fault
    }

    fn refuse(self, status: Status) {
        drop((self.inputs, self.lease));
        let _ = self.reply.send(Err(status));
    }
}

/// The first dimension, which all inputs of a batched call must share.
pub fn count_rows(inputs: &Arrays, max_rows: usize) -> Result<usize> {
    let refuse = |reason| Err(Status::invalid_argument(format!("the model batches its calls, so {reason}")));
    let Some((first_name, first)) = inputs.first() else { return refuse("a call needs an input".into()) };
    for (name, array) in inputs {
        match array.shape.first() {
            None => return refuse(format!("input {name:?} cannot be a scalar")),
            Some(&rows) if rows != first.shape[0] => {
                let (first, other) = (first.described(), array.described());
                return refuse(format!(
                    "inputs need equal first dimensions: {first_name:?} is {first}, {name:?} {other}"
                ));
            }
            Some(&rows) if rows > max_rows => {
                return refuse(format!("{rows} rows are too many: max_batch_size is {max_rows}"));
            }
            Some(_) => {}
        }
    }
    Ok(first.shape[0])
}

/// One run of a handler. Dropping it unanswered fails its calls.
pub struct Batch {
    jobs: Jobs,
    queue: Arc<Queue>,
}

impl Batch {
    pub(super) fn new(jobs: Jobs, queue: Arc<Queue>) -> Self {
        Self { jobs, queue }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.jobs.iter().map(|job| &job.call)
    }

    /// The bytes that [`Self::start`] will copy.
    pub fn work(&self) -> usize {
        let inputs = self.jobs.iter().flat_map(|job| &job.inputs);
        if self.jobs.len() > 1 { inputs.map(|(_, array)| array.size()).sum() } else { 0 }
    }

    /// The inputs of the calls that someone still waits for, unless there is no such call.
    pub fn start(&mut self) -> Option<Result<Arrays>> {
        let is_over = |job: &Job| job.reply.is_closed() || job.call.deadline.is_some_and(|end| end <= Instant::now());
        while let Some(index) = self.jobs.iter().position(|job| is_over(job)) {
            self.jobs.remove(index).refuse(status::expired());
        }
        if self.queue.batching.is_some() && !self.jobs.is_empty() {
            self.queue.metrics.batch_size.observe(self.rows() as f64);
        }
        match &mut self.jobs[..] {
            [] => None,
            [only] => Some(Ok(mem::take(&mut only.inputs))),
            [first, ..] => {
                let names: Vec<String> = first.inputs.iter().map(|(name, _)| name.clone()).collect();
                Some(names.into_iter().enumerate().map(|(index, name)| Ok((name, self.join(index)?))).collect())
            }
        }
    }

    fn rows(&self) -> usize {
        self.jobs.iter().map(|job| job.rows).sum()
    }

    fn join(&mut self, input: usize) -> Result<Array> {
        let parts = || self.jobs.iter().map(|job| &job.inputs[input].1);
        let (mut numbers, mut strings) = (Vec::new(), Vec::new());
        parts().for_each(|part| match &part.data {
            Data::Numbers(bytes) => numbers.push(bytes),
            Data::Strings(some) => strings.extend(some.iter()),
        });
        let Array { dtype, shape, .. } = &self.jobs[0].inputs[input].1;
        let data = if *dtype == DType::String {
            Data::Strings(strings.into_iter().collect())
        } else {
            let size = numbers.iter().map(|bytes| bytes.len()).sum();
            let joined = Buffer::filled(size, |out| numbers.iter().try_for_each(|bytes| Ok(out.put(bytes)?)));
            Data::Numbers(joined?)
        };
        let mut joined = Array { dtype: *dtype, shape: shape.clone(), data };
        joined.shape[0] = self.rows();
        self.jobs[0].lease.overdraw(joined.size());
        Ok(joined)
    }

    /// Answers the calls. An error is the handler's fault: the calls that it concerns have been told.
    pub fn finish(&mut self, outputs: Arrays) -> Result<()> {
        if let Err(fault) = self.check(&outputs) {
            return if self.fail(fault.clone()) { Err(fault) } else { Ok(()) };
        }
        if self.jobs.len() == 1 {
            return self.jobs.remove(0).answer(outputs);
        }
        let (mut start, mut result) = (0, Ok(()));
        for job in self.jobs.drain(..) {
            let rows = start..start + job.rows;
            start = rows.end;
            let own = outputs.iter().map(|(name, array)| (name.clone(), cut(array, rows.clone())));
            result = result.and(job.answer(own.collect()));
        }
        result
    }

    fn check(&self, outputs: &Arrays) -> Result<()> {
        self.jobs.first().map_or(Ok(()), |job| job.call.signature.check_outputs(outputs))?;
        let is_misfit = |(_, array): &&(String, Array)| array.shape.first() != Some(&self.rows());
        match self.queue.batching.and_then(|_| outputs.iter().find(is_misfit)) {
            None => Ok(()),
            Some((name, array)) => Err(Status::failed_precondition(format!(
                "the model batches its calls, so output {name:?} needs a first dimension of {}, but it is {}",
                self.rows(),
                array.described()
            ))),
        }
    }

    /// Fails a lone call, and says so. Several calls run again one by one, to find the one at fault.
    pub fn fail(&mut self, status: Status) -> bool {
        let mut jobs = mem::take(&mut self.jobs);
        if jobs.len() > 1 {
            self.queue.retry_alone(jobs);
            return false;
        }
        jobs.pop().into_iter().for_each(|job| job.refuse(status.clone()));
        true
    }
}

fn cut(array: &Array, rows: Range<usize>) -> Array {
    let per_row: usize = array.shape[1..].iter().product();
    let scaled = |unit| rows.start * unit..rows.end * unit;
    let data = match &array.data {
        Data::Numbers(bytes) => Data::Numbers(bytes.slice(scaled(per_row * array.dtype.size()))),
        Data::Strings(strings) => Data::Strings(strings.range(scaled(per_row)).collect()),
    };
    let mut shape = array.shape.clone();
    shape[0] = rows.len();
    Array { dtype: array.dtype, shape, data }
}

fn select(outputs: Arrays, wanted: &[String]) -> Result<Arrays> {
    if wanted.is_empty() {
        return Ok(outputs);
    }
    let by_name: foldhash::HashMap<_, _> = outputs.iter().map(|output| (&output.0, output)).collect();
    let missing = |name| Status::invalid_argument(unknown("output", name, outputs.iter().map(|(name, _)| name)));
    wanted.iter().map(|name| by_name.get(name).map(|&output| output.clone()).ok_or_else(|| missing(name))).collect()
}

/// Finds out here, where it can be logged, what encoding the reply would find out later.
fn check_carried(protocol: Protocol, name: &str, array: &Array) -> Result<()> {
    if matches!(array.dtype, DType::Float32 | DType::Int64) {
        return Ok(());
    }
    let empty = [(name, Tensor { dtype: array.dtype, shape: [0][..].into(), elements: Elements::Dense(&[]) })];
    let message =
        Outgoing { direction: Direction::Response, header: &Header::default(), tensors: &empty, typed: false };
    protocol.format().plan(message).map(drop).map_err(unwritable)
}
