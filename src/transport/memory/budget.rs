//! Limits on the size of one message, and on the bytes that all calls hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::transport::{Result, Status, status};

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

/// How far replies may take a budget past its limit.
const MAX_OVERDRAFT: usize = 2 << 30;
/// A smaller reply costs no more than its call did.
const LARGE_REPLY: usize = 64 << 10;

pub struct Budget {
    limit: Limit,
    used: AtomicUsize,
    shares: AtomicUsize,
}

impl Budget {
    pub fn new(limit: Limit) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), shares: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a reply of this size may wait for its reader. Calls that were queued while there was room
    /// could otherwise pile up replies without end.
    pub fn check_reply(&self, size: usize) -> Result<()> {
        let Limit { bytes, option } = self.limit;
        if size < LARGE_REPLY || self.used().saturating_sub(bytes) <= MAX_OVERDRAFT {
            return Ok(());
        }
        Err(Status::unavailable(format!("the reply was dropped: unread replies are 2 GiB past {option} ({bytes})")))
    }

    fn overloaded(&self) -> Status {
        let Limit { bytes, option } = self.limit;
        status::overloaded(format!("the server is overloaded: other calls fill {option} ({bytes})"), Duration::ZERO)
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { budget: Some(self.clone()), share: None, bytes: 0 }
    }

    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        self.shares.fetch_add(1, Relaxed);
        Arc::new(Share { budget: self.clone(), used: AtomicUsize::new(0) })
    }
}

/// What the calls of one model hold. One model may use at most half of what the other models leave of the
/// budget, and can always take one call. So an idle model finds room. A server's only model may use it all.
pub struct Share {
    budget: Arc<Budget>,
    used: AtomicUsize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.shares.fetch_sub(1, Relaxed);
    }
}

/// One call's part of a budget, given back when it is dropped. The default lease is unlimited.
#[derive(Default)]
pub struct Lease {
    budget: Option<Arc<Budget>>,
    share: Option<Arc<Share>>,
    bytes: usize,
}

impl Lease {
    /// An empty lease on the same budget and share.
    pub fn sibling(&self) -> Self {
        Self { budget: self.budget.clone(), share: self.share.clone(), bytes: 0 }
    }

    /// Counts the lease toward a model's share, as soon as the model is known.
    pub fn charge_to(&mut self, share: &Arc<Share>) -> Result<()> {
        if self.share.as_ref().is_some_and(|own| Arc::ptr_eq(own, share)) {
            return Ok(());
        }
        share.used.fetch_add(self.bytes, Relaxed);
        if let Some(former) = self.share.replace(share.clone()) {
            former.used.fetch_sub(self.bytes, Relaxed);
        }
        self.check_share(0)
    }

    fn check_share(&self, more: usize) -> Result<()> {
        let Some(Share { budget, used }) = self.share.as_deref() else { return Ok(()) };
        let (held, Limit { bytes: limit, option }) = (used.load(Relaxed), budget.limit);
        let left_free = limit.saturating_sub(budget.used() + more);
        if held > self.bytes && held + more > left_free && budget.shares.load(Relaxed) > 1 {
            let cause = format!("the model is overloaded: its calls fill its share of {option} ({limit})");
            return Err(status::overloaded(cause, Duration::ZERO));
        }
        Ok(())
    }

    /// Whether the lease could grow by `bytes` now. It takes nothing.
    pub fn check(&self, bytes: usize) -> Result<()> {
        let Some(budget) = self.budget.as_deref().filter(|_| bytes > 0) else { return Ok(()) };
        budget.limit.check("the call", self.bytes.saturating_add(bytes))?;
        self.check_share(bytes)?;
        if budget.used() + bytes <= budget.limit.bytes { Ok(()) } else { Err(budget.overloaded()) }
    }

    /// Comes before the allocation that it pays for.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.check(bytes)?;
        let Some(budget) = self.budget.as_deref().filter(|_| bytes > 0) else { return Ok(()) };
        let add = |used: usize| Some(used + bytes).filter(|&sum| sum <= budget.limit.bytes);
        budget.used.fetch_update(Relaxed, Relaxed, add).map_err(|_| budget.overloaded())?;
        self.note(bytes);
        Ok(())
    }

    /// Whether three quarters of the budget would still be free with `bytes` more.
    pub fn has_ample_room(&self, bytes: usize) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.used().saturating_add(bytes) <= budget.limit.bytes / 4)
    }

    /// Counts memory that exists already, such as a reply: refusing it would only waste the work.
    pub fn overdraw(&mut self, bytes: usize) {
        if let Some(budget) = &self.budget {
            budget.used.fetch_add(bytes, Relaxed);
            self.note(bytes);
        }
    }

    fn note(&mut self, bytes: usize) {
        self.bytes += bytes;
        if let Some(share) = &self.share {
            share.used.fetch_add(bytes, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let counts =
                self.budget.iter().map(|budget| &budget.used).chain(self.share.iter().map(|share| &share.used));
            counts.for_each(|used| _ = used.fetch_sub(self.bytes, Relaxed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::Code;

    const LIMIT: Limit = Limit { bytes: 1200, option: "the limit" };

    fn take(budget: &Arc<Budget>, share: &Arc<Share>, bytes: usize) -> Result<Lease> {
        let mut lease = budget.lease();
        lease.charge_to(share)?;
        lease.grow(bytes).map(|()| lease)
    }

    fn flood(budget: &Arc<Budget>, share: &Arc<Share>) -> Vec<Lease> {
        std::iter::from_fn(|| take(budget, share, 100).ok()).collect()
    }

    #[test]
    fn the_only_model_may_fill_the_budget() {
        let budget = Budget::new(LIMIT);
        drop(budget.share());
        assert_eq!(flood(&budget, &budget.share()).len(), 12);
    }

    #[test]
    fn flooded_models_leave_room_for_an_idle_one() {
        let budget = Budget::new(LIMIT);
        let [first, second, idle] = [(); 3].map(|()| budget.share());
        let floods = [flood(&budget, &first), flood(&budget, &second)];
        assert_eq!(floods.each_ref().map(Vec::len), [6, 3]);
        assert!(take(&budget, &idle, 300).is_ok());
        drop(floods);
        assert!(take(&budget, &idle, 1200).is_ok());
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn unread_replies_overdraw_the_budget_only_so_far() {
        let budget = Budget::new(LIMIT);
        let mut unread = budget.lease();
        let kept = (0..4096).take_while(|_| budget.check_reply(100 << 20).map(|()| unread.overdraw(100 << 20)).is_ok());
        assert_eq!(kept.count(), 21);
        assert!(budget.check_reply(100).is_ok());
    }

    #[test]
    fn a_call_that_can_never_fit_is_not_told_to_try_again() {
        let budget = Budget::new(LIMIT);
        let mut held = budget.lease();
        held.overdraw(1500);
        assert_eq!(budget.lease().grow(1).unwrap_err().code(), Code::Unavailable);
        assert_eq!(budget.lease().grow(1201).unwrap_err().code(), Code::ResourceExhausted);
    }
}
