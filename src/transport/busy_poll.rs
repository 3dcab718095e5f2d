//! Lets a thread sit out short waits awake, since waking a core can take longer than a tiny call does.
//!
//! A thread does so only while its work comes back to back, and only while no other thread wants its core.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

const SHORT_WAIT: Duration = Duration::from_micros(250);
/// Work that comes at once or after a short wait scores a point. A thread stays awake from this score on.
const AWAKE_FROM: u32 = 16;
const TOP_SCORE: u32 = 2 * AWAKE_FROM;
const LONG_WAIT_COST: u32 = 8;
/// A yield that takes this long has lost the core to a busy thread, from which a sleeper would have taken it back.
const CROWDED_YIELD: Duration = Duration::from_millis(1);
/// The thread then sleeps in all its waits for this many times as long.
const CROWDED_PAUSE: u32 = 20;

#[derive(Default)]
struct Waits {
    idle_since: Option<Instant>,
    score: u32,
    crowded_until: Option<Instant>,
}

impl Waits {
    fn expects_work(&mut self, now: Instant) -> bool {
        now - *self.idle_since.get_or_insert(now) < SHORT_WAIT
            && self.score >= AWAKE_FROM
            && self.crowded_until.is_none_or(|until| until <= now)
    }

    fn note_yield(&mut self, began: Instant, ended: Instant) {
        if ended - began >= CROWDED_YIELD {
            self.crowded_until = Some(ended + (ended - began) * CROWDED_PAUSE);
        }
    }

    fn note_work(&mut self, now: impl FnOnce() -> Instant) {
        self.score = match self.idle_since.take() {
            Some(since) if now() - since >= SHORT_WAIT => self.score.saturating_sub(LONG_WAIT_COST),
            _ => TOP_SCORE.min(self.score + 1),
        };
    }
}

thread_local! {
    static WAITS: RefCell<Waits> = RefCell::default();
}

/// For a thread that has nothing to do: whether to look for work again rather than sleep.
pub fn looks_again() -> bool {
    // This counts a container's quota too.
    static HAS_CORE_TO_SPARE: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    WAITS.with_borrow_mut(|waits| {
        let now = Instant::now();
        let looks_again = waits.expects_work(now) && *HAS_CORE_TO_SPARE;
        if looks_again {
            thread::yield_now();
            waits.note_yield(now, Instant::now());
        }
        looks_again
    })
}

/// For each piece of work. It ends this thread's wait, if there is one.
pub fn note_work() {
    WAITS.with_borrow_mut(|waits| waits.note_work(Instant::now));
}

/// For tokio's `on_thread_park`. A task that yields has the runtime poll its sockets without sleeping.
pub fn before_parking() {
    if looks_again() {
        tokio::spawn(tokio::task::yield_now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the thread began each of these waits, in microseconds, awake.
    fn awake_for(waits: &mut Waits, now: &mut Instant, lengths: &[u64]) -> Vec<bool> {
        let wait = |&micros| {
            let is_awake = waits.expects_work(*now);
            *now += Duration::from_micros(micros);
            waits.note_work(|| *now);
            is_awake
        };
        lengths.iter().map(wait).collect()
    }

    #[test]
    fn only_work_that_comes_back_to_back_keeps_a_thread_awake_and_not_for_long() {
        let (mut waits, mut now) = (Waits::default(), Instant::now());
        assert!(!awake_for(&mut waits, &mut now, &[20, 5000].repeat(10)).contains(&true));
        assert_eq!(awake_for(&mut waits, &mut now, &[20; 18])[15..], [false, true, true]);
        assert!(waits.expects_work(now) && !waits.expects_work(now + SHORT_WAIT));
    }

    #[test]
    fn a_thread_that_lost_its_core_sleeps_for_a_while() {
        let (mut waits, mut now) = (Waits::default(), Instant::now());
        waits.note_yield(now - CROWDED_YIELD, now);
        assert!(!awake_for(&mut waits, &mut now, &[20; 100]).contains(&true));
        now += CROWDED_YIELD * CROWDED_PAUSE;
        assert!(waits.expects_work(now));
    }
}
