//! When to let other Python threads run.

use pyo3::marker::Ungil;
use pyo3::prelude::*;

/// Getting the GIL back can take 5 ms, so work on fewer bytes than this keeps it.
const LARGE_WORK: usize = 2 << 20;

/// Runs `work`, which touches about `bytes` bytes, without the GIL if that is worth it.
pub fn detach_if_large<T: Ungil>(py: Python<'_>, bytes: usize, work: impl Ungil + FnOnce() -> T) -> T {
    if bytes < LARGE_WORK { work() } else { detach(py, work) }
}

#[inline(never)]
fn detach<T: Ungil>(py: Python<'_>, work: impl Ungil + FnOnce() -> T) -> T {
    py.detach(work)
}
