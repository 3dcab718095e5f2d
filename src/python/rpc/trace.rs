//! Calls, as the Python code that makes their spans sees them. Times are nanoseconds since 1970.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::headers::header_pairs;
use crate::protocols::common::EndedCall;
use crate::scheduler;

pub fn epoch_nanoseconds(instant: Instant) -> u64 {
    (SystemTime::now() - instant.elapsed()).duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Trace(pub Arc<scheduler::Trace>);

#[pymethods]
impl Trace {
    #[getter]
    fn headers(&self) -> Vec<(&str, &[u8])> {
        header_pairs(&self.0.origin.headers)
    }

    #[getter]
    fn protocol(&self) -> &str {
        self.0.protocol
    }

    #[getter]
    fn transport(&self) -> &str {
        self.0.transport
    }

    #[getter]
    fn model(&self) -> Option<(&str, i64)> {
        self.0.model.as_ref().map(|(name, version)| (&**name, *version))
    }

    #[getter]
    fn started(&self) -> u64 {
        epoch_nanoseconds(self.0.started)
    }

    #[getter]
    fn span(&self) -> Option<&Py<PyAny>> {
        self.0.span.get()?.downcast_ref()
    }

    /// Only the first is kept.
    fn set_span(&self, span: Py<PyAny>) {
        drop(self.0.span.set(Box::new(span)));
    }
}

/// Yields `(trace, code, time, request id)` for each call that has ended, until the server has closed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct EndedCalls(pub Mutex<mpsc::Receiver<EndedCall>>);

#[pymethods]
impl EndedCalls {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    /// Keeps the GIL while there are more.
    fn __next__(&self, py: Python<'_>) -> Option<(Trace, i32, u64, String)> {
        let ready = self.0.lock().try_recv().ok();
        let EndedCall { trace, code, ended, id } = ready.or_else(|| py.detach(|| self.0.lock().blocking_recv()))?;
        Some((Trace(trace), code as i32, epoch_nanoseconds(ended), id))
    }
}
