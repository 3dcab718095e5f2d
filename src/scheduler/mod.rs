//! Models, the calls that wait for them, and the batches in which workers take those. It knows no
//! protocol and no Python: a caller reads [`Replies`], and a worker takes a [`Batch`].

mod batch;
mod call;
mod concurrency;
mod deadlock;
mod defaults;
mod mailbox;
mod metrics;
mod model;
mod models;
mod overload;
mod parent;
mod queue;
mod replies;
mod reshape;
mod rows;
mod rpc;
mod signature;
#[cfg(test)]
mod tests;
mod trace;
mod waiting;

pub use batch::Batch;
pub use call::{Call, Origin};
pub use mailbox::Flow;
pub use metrics::{CONTENT_TYPE as METRICS_CONTENT_TYPE, Statistics, Timing};
pub use model::{Definition, Model};
pub use models::{DEFAULT_NAME, Listing, MissingModel, Models, Phase, RepositoryState};
pub use parent::{Children, Parent, Waiter};
pub use queue::{NoBatch, Queue, Workers};
pub use replies::Replies;
pub use rows::Padding;
pub use rpc::Rpc;
pub use signature::{Method, Signature, Spec, Specs, shape_fits, unknown};
pub use trace::Trace;
pub use waiting::{Batching, HeaderSet};
