//! One version of a model, and the way into its queue.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::call::{Call, Origin};
use super::queue::{Queue, Workers};
use super::replies::Replies;
use super::rpc::Rpc;
use super::signature::{Signature, unknown};
use super::waiting::Batching;
use super::{reshape, rows};
use crate::tensor::{Array, Arrays, total_size};
use crate::transport::{Lease, Result, Share, Status, offload};

pub struct Definition {
    pub name: String,
    pub version: i64,
    pub platform: String,
    pub signatures: Vec<Signature>,
    pub workers: Workers,
    pub batching: Option<Batching>,
    /// Whether its handler yields any number of replies.
    pub is_streaming: bool,
    /// The `max_batch_size` to report for a model that does not batch here, or 0.
    pub declared_batch_size: usize,
    /// For each output, the names of its classes.
    pub class_labels: foldhash::HashMap<String, Vec<String>>,
    /// The config that it was loaded with, serialized, for a protocol that serves it.
    pub config: Option<Bytes>,
}

impl Definition {
    /// Describes the queue that a gRPC service's methods share.
    pub fn of_service(name: String, workers: Workers) -> Self {
        let (platform, signatures, declared_batch_size, class_labels) = Default::default();
        Self {
            name,
            version: 1,
            platform,
            signatures,
            workers,
            batching: None,
            is_streaming: true,
            declared_batch_size,
            class_labels,
            config: None,
        }
    }
}

pub struct Model {
    pub name: String,
    pub version: i64,
    pub platform: String,
    pub signatures: Vec<Arc<Signature>>,
    pub is_streaming: bool,
    pub class_labels: foldhash::HashMap<String, Vec<String>>,
    pub declared_batch_size: usize,
    pub config: Option<Bytes>,
    pub queue: Arc<Queue>,
    /// The part of the memory budget that all versions of the model share.
    pub share: Arc<Share>,
    /// The names in the first full reply, for a model that declares none.
    pub seen_outputs: OnceLock<Vec<String>>,
}

impl Model {
    /// Whether it is only the queue of a service.
    pub fn is_service(&self) -> bool {
        self.signatures.is_empty()
    }

    /// The only signature serves as the default one, whatever its name.
    pub fn signature(&self, name: &str) -> Result<&Arc<Signature>> {
        let wanted = if name.is_empty() { Signature::DEFAULT } else { name };
        match &self.signatures[..] {
            [only] if name.is_empty() => Ok(only),
            all => all.iter().find(|signature| signature.name == wanted).ok_or_else(|| {
                Status::failed_precondition(unknown("signature", wanted, all.iter().map(|signature| &signature.name)))
            }),
        }
    }

    /// Queues a call to a streaming model.
    pub fn stream(&self, mut call: Call, mut inputs: Arrays, mut lease: Lease) -> Result<Replies> {
        call.is_stream = true;
        self.admit(&mut call, &mut inputs, &mut lease)?;
        let rows = self.queue.batching.as_ref().map(|batching| rows::count_for(&inputs, batching)).transpose()?;
        self.queue.submit(call, inputs, lease, rows.unwrap_or(1), rows.is_none())
    }

    /// Queues a call to a servicer, if this is a service's queue.
    pub fn open(&self, origin: Arc<Origin>, rpc: Rpc, lease: Lease) -> Result<Replies> {
        self.queue.submit(Call::to_servicer(origin, rpc), Arrays::new(), lease, 1, true)
    }

    /// Runs a call that has one reply. Dropping the future withdraws it.
    pub async fn run(&self, mut call: Call, mut inputs: Arrays, mut lease: Lease) -> Result<Arrays> {
        self.admit(&mut call, &mut inputs, &mut lease)?;
        let (is_filtered, mut rows) = (!call.inference().header.outputs.is_empty(), 1);
        if let Some(batching) = &self.queue.batching {
            rows = rows::count_for(&inputs, batching)?;
            if rows > batching.max_rows {
                return Box::pin(self.run_in_pieces(call, inputs, lease, batching.max_rows)).await;
            }
        }
        let outputs = only(self.queue.submit(call, inputs, lease, rows, false)?).await?;
        if !is_filtered {
            self.seen_outputs.get_or_init(|| outputs.iter().map(|(name, _)| name.clone()).collect());
        }
        Ok(outputs)
    }

    fn admit(&self, call: &mut Call, inputs: &mut Arrays, lease: &mut Lease) -> Result<()> {
        call.inference().signature.accept(inputs, &call.inference().header.outputs, lease)?;
        reshape::for_handler(call, inputs)?;
        lease.charge_to(&self.share)
    }

    /// Only enough pieces wait at a time to keep the workers busy, so other calls get their turns.
    async fn run_in_pieces(&self, call: Call, inputs: Arrays, mut lease: Lease, max_rows: usize) -> Result<Arrays> {
        let (rows, empty_lease) = (inputs[0].1.shape[0], lease.sibling());
        if total_size(&inputs) == 0 {
            return Err(Status::invalid_argument(format!(
                "{rows} empty rows are too many: max_batch_size is {max_rows}"
            )));
        }
        let pieces = stream::iter((0..rows).step_by(max_rows)).map(|start| {
            let range = start..rows.min(start + max_rows);
            let piece = inputs.iter().map(|(name, array)| (name.clone(), rows::cut(array, range.clone()))).collect();
            let replies = self.queue.submit(call.for_piece(), piece, empty_lease.sibling(), range.len(), true);
            async { only(replies?).await }
        });
        let answered =
            pieces.buffered(self.queue.workers.count).inspect_ok(|outputs| lease.overdraw(total_size(outputs)));
        // Other pieces may have run, so a refusal loses the metadata that says the call has not.
        let answers: Vec<Arrays> =
            answered.try_collect().await.map_err(|failure| Status::new(failure.code(), failure.message()))?;
        let join = |(name, first): &(String, Array)| {
            let is_alike = |array: &&Array| array.dtype == first.dtype && array.shape[1..] == first.shape[1..];
            let parts = answers.iter().map(|outputs| {
                let found =
                    outputs.iter().find(|(other, _)| other == name).filter(|_| outputs.len() == answers[0].len());
                found.map(|(_, array)| array).filter(is_alike)
            });
            let parts = parts.collect::<Option<Vec<_>>>().ok_or_else(|| {
                Status::failed_precondition(format!(
                    "the call was split at max_batch_size ({max_rows}), but its pieces gave unlike outputs {name:?}"
                ))
            })?;
            Ok((name.clone(), rows::join(&parts, &[])?))
        };
        offload(answers.iter().map(|outputs| total_size(outputs)).sum(), || answers[0].iter().map(join).collect()).await
    }
}

async fn only(mut replies: Replies) -> Result<Arrays> {
    replies.next().await.unwrap_or_else(|| Err(Status::internal("the handler gave no reply")))
}

/// Calls hold their model, so its queue outlives its removal for as long as any of them needs it.
impl Drop for Model {
    fn drop(&mut self) {
        self.queue.close();
    }
}
