//! One run of a handler, for one call or for several.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::call::{Call, Job, Reply};
use super::mailbox::Flow;
use super::overload::{Outcome, Run};
use super::queue::{NoBatch, Queue};
use super::rows;
use super::signature::{sort_as_declared, unknown};
use super::waiting::Jobs;
use crate::codec::{Direction, Format, Header, Outgoing};
use crate::tensor::{Array, Arrays, DType, Elements, Shape, Tensor, total_size};
use crate::transport::grpc::Framed;
use crate::transport::{Lease, Result, Status, status};

/// How often a stalled stream checks whether another call needs its worker.
const STALLED_POLL: Duration = Duration::from_millis(100);

/// Dropping it unanswered fails its calls.
pub struct Batch {
    jobs: Jobs,
    queue: Arc<Queue>,
    /// Until the worker is free again.
    run: Option<Run>,
    /// Of the inputs as the handler got them, if its model pads.
    padded_shapes: Option<Vec<(String, Shape)>>,
}

impl Batch {
    pub fn take(queue: &Arc<Queue>, worker: &Waker) -> std::result::Result<Self, NoBatch> {
        let (jobs, run) = queue.take(worker)?;
        Ok(Self { jobs, queue: queue.clone(), run: Some(run), padded_shapes: None })
    }

    /// Each call that is still to be answered, with its number of rows.
    pub fn calls(&self) -> impl Iterator<Item = (&Arc<Call>, usize)> {
        self.jobs.iter().map(|job| (&job.call, job.rows))
    }

    /// Whether another worker is on its way to start a call.
    pub fn has_newcomer(&self) -> bool {
        self.queue.awaits_worker()
    }

    /// About the bytes that [`Self::start`] will copy.
    pub fn work(&self) -> usize {
        if self.jobs.len() > 1 { self.jobs.iter().map(|job| total_size(&job.inputs)).sum() } else { 0 }
    }

    /// The inputs of the calls that someone still waits for, unless there is no such call.
    pub fn start(&mut self) -> Option<Result<Arrays>> {
        self.jobs.retain(|job| {
            let is_cancelled = job.call.is_cancelled();
            if is_cancelled {
                job.call.refuse(status::expired());
            }
            !is_cancelled
        });
        if let (Some(batching), Some(first)) = (&self.queue.batching, self.jobs.first()) {
            self.queue.metrics.batch_size.observe(self.rows() as f64);
            let shapes = first
                .inputs
                .iter()
                .enumerate()
                .map(|(input, (name, _))| (name.clone(), rows::joined_shape(&self.parts(input))));
            self.padded_shapes = (!batching.padding.0.is_empty()).then(|| shapes.collect());
        }
        match &mut self.jobs[..] {
            [] => {
                self.release();
                None
            }
            [only] => Some(Ok(mem::take(&mut only.inputs))),
            [first, ..] => Some((0..first.inputs.len()).map(|input| self.join(input)).collect()),
        }
    }

    fn rows(&self) -> usize {
        self.jobs.iter().map(|job| job.rows).sum()
    }

    fn parts(&self, input: usize) -> Vec<&Array> {
        self.jobs.iter().map(|job| &job.inputs[input].1).collect()
    }

    fn join(&mut self, input: usize) -> Result<(String, Array)> {
        let (name, first) = &self.jobs[0].inputs[input];
        let padding = self.queue.batching.as_ref().and_then(|batching| batching.padding.value(name, first.dtype));
        let joined = (name.clone(), rows::join(&self.parts(input), padding.unwrap_or_default())?);
        self.jobs[0].lease.overdraw(joined.1.size());
        Ok(joined)
    }

    /// Answers the calls. An error is the handler's fault: the calls that it concerns have been told.
    pub fn finish(&mut self, mut outputs: Arrays) -> Result<()> {
        let Some(first) = self.jobs.first() else { return Ok(()) };
        sort_as_declared(&mut outputs, first.call.inference().signature.outputs.as_ref());
        if let Err(fault) = self.check(&outputs) {
            return if self.fail(fault.clone()) { Err(fault) } else { Ok(()) };
        }
        let padded: Result<Vec<_>> = outputs.iter().map(|(name, array)| self.padded_dimensions(name, array)).collect();
        // The model is at fault and no caller is, so nothing runs again.
        let padded =
            padded.inspect_err(|fault| self.release().iter().for_each(|job| job.call.refuse(fault.clone())))?;
        if self.jobs.len() == 1 {
            return answer(self.release().remove(0), Ok(outputs));
        }
        let (mut start, mut result) = (0, Ok(()));
        for job in self.release() {
            let own = outputs.iter().zip(&padded).map(|((name, array), padded)| {
                let array = rows::cut(array, start..start + job.rows);
                let mut shape = array.shape.clone();
                padded
                    .iter()
                    .for_each(|source| shape[source.output_axis] = job.inputs[source.input].1.shape[source.axis]);
                Ok((name.clone(), rows::trim(array, shape)?))
            });
            let own = own.collect();
            start += job.rows;
            result = result.and(answer(job, own));
        }
        result
    }

    /// The dimensions of an output that are to be cut back to each caller's size. Fails if another could show padding.
    fn padded_dimensions(&self, name: &str, output: &Array) -> Result<Vec<PaddedDimension>> {
        let Some(inputs) = &self.padded_shapes else { return Ok(Vec::new()) };
        let signature = &self.jobs[0].call.inference().signature;
        let (spec, mut found) = (signature.output(name), Vec::new());
        for (output_axis, &size) in output.shape.iter().enumerate().skip(1) {
            let dim_name = spec.and_then(|spec| spec.dim_name(output_axis));
            let source = inputs.iter().enumerate().find_map(|(input, (name, joined))| {
                let spec = signature.input(name)?;
                let is_alike =
                    |&axis: &usize| dim_name.is_some() && spec.dim_name(axis) == dim_name && joined[axis] == size;
                (1..joined.len()).find(is_alike).map(|axis| PaddedDimension { output_axis, input, axis })
            });
            if source.is_none() && spec.and_then(|spec| *spec.shape.as_ref()?.get(output_axis)?) != Some(size) {
                return Err(Status::failed_precondition(format!(
                    "the model pads its inputs, and dimension {output_axis} of output {name:?} ({}) could show the \
                     padding; declare it with its size, or with the name of the input's dimension that it equals",
                    output.described()
                )));
            }
            found.extend(source);
        }
        Ok(found)
    }

    /// What the handler of a stream should do next, and until when it may wait. `worker` is woken when that changes.
    pub fn flow(&self, worker: &Waker) -> (Flow, Option<Instant>) {
        let Some(Job { call, .. }) = self.jobs.first().map(|job| &**job) else { return (Flow::Stop, None) };
        let flow = call.flow(worker);
        let stall_timeout = self.queue.workers.stall_timeout.filter(|_| flow == Flow::Wait);
        let stall = stall_timeout.and_then(|timeout| Some(call.replies.waiting_since()? + timeout));
        let now = Instant::now();
        if stall.is_some() {
            // It is not stuck, since it would give way.
            self.queue.note_progress();
        }
        // A slow reader can look stopped for long, since HTTP/2 grants window in large steps. So it may keep a worker
        // that nobody else needs.
        if stall.is_some_and(|stall| stall <= now) && self.queue.has_waiting_calls() {
            let cause = "the stream was not read for stall_timeout, and another call needs its worker";
            call.cancel(Status::deadline_exceeded(cause));
            return (Flow::Stop, None);
        }
        (flow, stall.map(|stall| stall.max(now + STALLED_POLL)).into_iter().chain(call.origin.deadline).min())
    }

    /// Passes on one reply of a stream. An error is the handler's fault, and has ended the call.
    pub fn send(&mut self, outputs: Arrays) -> Result<()> {
        let Some(job) = self.jobs.first_mut() else { return Ok(()) };
        // A stream pays for each reply, and not for its request once that has been taken.
        job.lease = job.lease.sibling();
        let fault = job.call.inference().signature.check_streamed_outputs(&outputs);
        let wanted = &job.call.inference().header.outputs;
        // The replies of a stream need not all have the same outputs.
        let mut outputs: Arrays =
            outputs.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name)).collect();
        sort_as_declared(&mut outputs, job.call.inference().signature.outputs.as_ref());
        if let Err(fault) = fault.and_then(|()| check_carried(job.call.inference().format, &outputs)) {
            self.fail(fault.clone());
            return Err(fault);
        }
        if !outputs.is_empty() || wanted.is_empty() {
            job.call.deliver(Some(paid_for(outputs, &job.lease)), None);
        }
        self.queue.note_progress();
        self.queue.metrics.streamed_replies.inc();
        Ok(())
    }

    /// Keeps the lease of the request that a servicer works on, in place of the one before.
    pub fn hold(&mut self, lease: Lease) {
        if let Some(job) = self.jobs.first_mut() {
            job.lease = lease;
        }
    }

    /// Passes on a message of a servicer's stream. One without parts only sends the headers.
    pub fn send_message(&mut self, message: Framed) {
        let Some(job) = self.jobs.first() else { return };
        self.queue.metrics.streamed_replies.inc_by((!message.0.is_empty()).into());
        job.call.deliver(Some(paid_message(message, &job.lease)), None);
        self.queue.note_progress();
    }

    /// Ends a servicer's call. `status` may be OK, for the sake of its trailers.
    pub fn conclude(&mut self, last: Option<Framed>, status: Option<Status>) {
        let Some(mut job) = self.release().pop() else { return };
        job.lease = job.lease.sibling();
        let status = if job.call.has_expired() { Some(status::expired()) } else { status };
        job.call.deliver(last.map(|last| paid_message(last, &job.lease)), Some(status.map_or(Ok(()), Err)));
    }

    /// Ends a stream.
    pub fn end(&mut self) {
        for job in self.release() {
            job.call.deliver(None, Some(if job.call.has_expired() { Err(status::expired()) } else { Ok(()) }));
        }
    }

    fn check(&self, outputs: &Arrays) -> Result<()> {
        let Some(first) = self.jobs.first() else { return Ok(()) };
        first.call.inference().signature.check_outputs(outputs)?;
        let rows = self.rows();
        let is_misfit = |(_, array): &&(String, Array)| array.shape.first() != Some(&rows);
        match self.queue.batching.as_ref().and_then(|_| outputs.iter().find(is_misfit)) {
            None => Ok(()),
            Some((name, array)) => Err(Status::failed_precondition(format!(
                "the model batches its calls, so output {name:?} needs a first dimension of {rows}, but it is {}",
                array.described()
            ))),
        }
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
            let now = Instant::now();
            let outcome = self.jobs.last().map(|job| Outcome {
                is_late: job.call.is_cancelled(),
                timeout: job.call.origin.deadline.map(|deadline| deadline - job.arrived),
                is_stream: job.call.is_stream,
            });
            self.queue.release_worker(run, outcome, now);
            let waits = self.jobs.iter().map(|job| run.started - job.arrived);
            self.queue.metrics.count_run(waits.clone(), now - run.started);
            self.queue.statistics.count_run(waits, self.rows(), now - run.started);
        }
        mem::take(&mut self.jobs)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.release();
    }
}

struct PaddedDimension {
    output_axis: usize,
    input: usize,
    axis: usize,
}

/// Sends the outputs that were asked for. An error is one for the server's log.
#[allow(clippy::boxed_local)]
fn answer(mut job: Box<Job>, outputs: Result<Arrays>) -> Result<()> {
    let reply = outputs.and_then(|outputs| select(outputs, &job.call.inference().header.outputs));
    let fault = reply.as_ref().map_or(Ok(()), |outputs| check_carried(job.call.inference().format, outputs));
    // The caller's next call may need this memory.
    (job.inputs, job.lease) = (Arrays::new(), job.lease.sibling());
    match fault.clone().and(reply) {
        Ok(outputs) => job.call.deliver(Some(paid_for(outputs, &job.lease)), Some(Ok(()))),
        Err(failure) => job.call.refuse(failure),
    }
    fault
}

fn paid_for(outputs: Arrays, like: &Lease) -> (Reply, Lease) {
    let mut lease = like.sibling();
    lease.overdraw(total_size(&outputs));
    (Reply::Arrays(outputs), lease)
}

fn paid_message(message: Framed, like: &Lease) -> (Reply, Lease) {
    let mut lease = like.sibling();
    lease.overdraw(message.size());
    (Reply::Message(message), lease)
}

fn select(outputs: Arrays, wanted: &[String]) -> Result<Arrays> {
    if wanted.is_empty() {
        return Ok(outputs);
    }
    let by_name: foldhash::HashMap<_, _> = outputs.iter().map(|output| (&output.0, output)).collect();
    let missing = |name| Status::invalid_argument(unknown("output", name, outputs.iter().map(|(name, _)| name)));
    wanted.iter().map(|name| by_name.get(name).map(|&output| output.clone()).ok_or_else(|| missing(name))).collect()
}

/// Checks that the format has the outputs' dtypes. Encoding would fail too, but too late for the log.
fn check_carried(format: Option<&'static dyn Format>, outputs: &Arrays) -> Result<()> {
    let Some(format) = format else { return Ok(()) };
    let mut unusual = outputs.iter().filter(|(_, array)| !matches!(array.dtype, DType::Float32 | DType::Int64));
    unusual.try_for_each(|(name, array)| {
        let empty = [(&**name, Tensor { dtype: array.dtype, shape: [0][..].into(), elements: Elements::Dense(&[]) })];
        let message =
            Outgoing { direction: Direction::Response, header: &Header::default(), tensors: &empty, typed: false };
        format.plan(message).map(drop).map_err(status::unwritable)
    })
}
