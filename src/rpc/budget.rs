//! Limits on the size of one message, and on the bytes that all calls hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Result, Status};

/// A number of bytes, and the option that sets it.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: usize,
    pub option: &'static str,
}

impl Limit {
    pub fn check(self, what: &str, size: usize) -> Result<()> {
        if size <= self.bytes {
            return Ok(());
        }
        let Self { bytes, option } = self;
        Err(Status::resource_exhausted(format!("{what} takes {size} bytes or more, above {option} ({bytes})")))
    }
}

pub struct Budget {
    limit: Limit,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(limit: Limit) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { budget: Some(self.clone()), bytes: 0 }
    }
}

/// One call's share of a budget, given back when it is dropped. The default lease is unlimited.
#[derive(Default)]
pub struct Lease {
    budget: Option<Arc<Budget>>,
    bytes: usize,
}

impl Lease {
    /// Comes before the allocation that it pays for.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let Some(budget) = self.budget.as_deref().filter(|_| bytes > 0) else { return Ok(()) };
        let Limit { bytes: limit, option } = budget.limit;
        budget.limit.check("the call", self.bytes.saturating_add(bytes))?;
        budget
            .used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit))
            .map_err(|_| {
                Status::unavailable(format!("the server is overloaded: other calls fill {option} ({limit})"))
            })?;
        self.bytes += bytes;
        Ok(())
    }

    /// Counts memory that exists already, such as a reply: refusing it would only waste the work.
    pub fn overdraw(&mut self, bytes: usize) {
        if let Some(budget) = &self.budget {
            budget.used.fetch_add(bytes, Relaxed);
            self.bytes += bytes;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(budget) = self.budget.as_deref().filter(|_| self.bytes > 0) {
            budget.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}
