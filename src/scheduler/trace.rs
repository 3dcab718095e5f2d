//! What tracing needs to know of a call. The server's owner makes the spans, on its own threads.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::call::Origin;

pub struct Trace {
    pub origin: Arc<Origin>,
    pub protocol: &'static str,
    pub transport: &'static str,
    /// Its name and version, unless the call failed before it had one.
    pub model: Option<(String, i64)>,
    pub started: Instant,
    /// The call's span, from when its handler starts or else it ends.
    pub span: OnceLock<Box<dyn Any + Send + Sync>>,
}
