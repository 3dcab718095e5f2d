//! Makes one call's reply of its outputs.

use crate::codec::{Direction, Format, Header, Outgoing};
use crate::scheduler::call::{Inference, Job, Reply};
use crate::scheduler::signature::unknown;
use crate::tensor::{Arrays, DType, Elements, Tensor, total_size};
use crate::transport::{Lease, Result, Status, status};

/// Sends the outputs that were asked for. An error is one for the server's log.
#[allow(clippy::boxed_local)]
pub(super) fn answer(mut job: Box<Job>, outputs: Result<Arrays>) -> Result<()> {
    let reply = outputs.and_then(|outputs| select(outputs, job.call.inference()));
    let fault = reply.as_ref().map_or(Ok(()), |outputs| check_carried(job.call.inference().format, outputs));
    let fault = fault.map_err(|fault| job.call.with_request_id(&fault));
    // The caller's next call may need this memory.
    (job.inputs, job.lease) = (Arrays::new(), job.lease.sibling());
    match fault.clone().and(reply) {
        Ok(outputs) => job.call.deliver(Some(paid_for(outputs, Reply::Arrays, &job.lease)), Some(Ok(()))),
        Err(failure) => job.call.refuse(failure),
    }
    fault
}

pub(super) fn paid_for(outputs: Arrays, kind: fn(Arrays) -> Reply, like: &Lease) -> (Reply, Lease) {
    let mut lease = like.sibling();
    lease.overdraw(total_size(&outputs));
    (kind(outputs), lease)
}

/// A declared output that the checks have let the handler leave out is no error, even if it was asked for.
fn select(outputs: Arrays, call: &Inference) -> Result<Arrays> {
    let wanted = &call.header.outputs;
    if wanted.is_empty() {
        return Ok(outputs);
    }
    let by_name: foldhash::HashMap<_, _> = outputs.iter().map(|output| (&output.0, output)).collect();
    let missing = |name| Status::invalid_argument(unknown("output", name, outputs.iter().map(|(name, _)| name)));
    let due = wanted.iter().filter(|name| by_name.contains_key(name) || call.signature.output(name).is_none());
    due.map(|name| by_name.get(name).map(|&output| output.clone()).ok_or_else(|| missing(name))).collect()
}

/// Checks that the format has the outputs' dtypes. Encoding would fail too, but too late for the log.
pub(super) fn check_carried(format: Option<&'static dyn Format>, outputs: &Arrays) -> Result<()> {
    let Some(format) = format else { return Ok(()) };
    let mut unusual = outputs.iter().filter(|(_, array)| !matches!(array.dtype, DType::Float32 | DType::Int64));
    unusual.try_for_each(|(name, array)| {
        let empty = [(&**name, Tensor { dtype: array.dtype, shape: [0][..].into(), elements: Elements::Dense(&[]) })];
        let message =
            Outgoing { direction: Direction::Response, header: &Header::default(), tensors: &empty, typed: false };
        format.plan(message).map(drop).map_err(status::unwritable)
    })
}
