//! A minimum data rate, so that a peer cannot hold memory by sending or reading a byte now and then.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

const MIN_BYTES_PER_SECOND: f64 = 1024.0;
/// Stands for no timeout, and cannot overflow an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1 << 30);

/// Within each `timeout`, a transfer must end or move as many bytes as the minimum rate would.
pub struct Pace {
    pub timeout: Duration,
    /// The end of the period, which begins with its first wait.
    due: Option<Instant>,
    moved: usize,
}

impl Pace {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, due: None, moved: 0 }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.timeout);
    }

    pub fn note(&mut self, bytes: usize) {
        self.moved += bytes;
        if self.moved as f64 >= self.timeout.as_secs_f64() * MIN_BYTES_PER_SECOND {
            self.restart();
        }
    }

    /// The outcome of `step`, or none if the transfer has stalled.
    pub async fn wait<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let due = *self.due.get_or_insert_with(|| Instant::now() + self.timeout.min(LONGEST_TIMEOUT));
        timeout_at(due, step).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_until_stalled(bytes_per_second: usize) -> Option<u32> {
        let mut pace = Pace::new(Duration::from_millis(30_500));
        for second in 0..1000 {
            if pace.wait(tokio::time::sleep(Duration::from_secs(1))).await.is_none() {
                return Some(second);
            }
            pace.note(bytes_per_second);
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn a_drip_stalls_in_its_first_period_and_a_slow_link_never_does() {
        assert_eq!(seconds_until_stalled(0).await, Some(30));
        assert_eq!(seconds_until_stalled(100).await, Some(30));
        assert_eq!(seconds_until_stalled(2000).await, None);
    }
}
