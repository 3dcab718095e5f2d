//! Busy polling: a thread sits out a short wait awake, since waking a core can take longer than a tiny call.
//!
//! Polling is paid for with credit, which is CPU time. A wait that ends while its thread polls earns what the
//! sleep would have cost, as measured here. All other work earns a small share of its own time. So polling
//! goes on for as long as it is about as cheap as sleeping, and otherwise adds no more than that share.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// No thread polls for longer than this at a time.
const SHORT_WAIT: Duration = Duration::from_micros(250);
/// A short wait scores a point, and a long one loses several. A thread polls from this score on.
const POLLS_FROM: u32 = 16;
const LONG_WAIT_PENALTY: u32 = 8;
/// A yield that takes this long has lost the core to a busy thread, from which a sleeper would have taken it back.
const CROWDED_YIELD: Duration = Duration::from_millis(1);
/// The thread then sleeps in all its waits for this many times as long.
const CROWDED_PAUSE: u32 = 20;

/// What polling may add to the CPU time.
const EXTRA_PERCENT: i64 = 8;
/// Polling resumes with this much credit, in nanoseconds. Waits get short only once all threads of a call poll.
const BURST: i64 = 2_000_000;
/// A sleep that seems to cost more nanoseconds than this has included other work.
const MAX_SLEEP_COST: i64 = 25_000;

/// The threads of a process share one account, since each makes the others' waits short.
static ACCOUNT: Account = Account::new();
static VETOES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static WAITS: RefCell<Waits> = RefCell::default();
}

/// For a thread that has nothing to do: whether to look for work again rather than sleep.
pub fn looks_again() -> bool {
    // This counts a container's quota too.
    static HAS_CORE_TO_SPARE: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    if VETOES.load(Relaxed) > 0 || !*HAS_CORE_TO_SPARE {
        return false;
    }
    WAITS.with_borrow_mut(|waits| {
        let now = Instant::now();
        let looks_again = waits.looks_again(&ACCOUNT, now, cpu_time);
        if looks_again {
            thread::yield_now();
            waits.note_yield(now, Instant::now());
        }
        looks_again
    })
}

/// For each piece of work. It ends this thread's wait, if there is one.
pub fn note_work() {
    WAITS.with_borrow_mut(|waits| waits.note_work(&ACCOUNT, Instant::now, cpu_time));
}

/// For tokio's `on_thread_park`. A task that yields has the runtime poll its sockets without sleeping.
pub fn before_parking() {
    if looks_again() {
        tokio::spawn(tokio::task::yield_now());
    }
}

/// While one exists, no thread of the process polls.
pub struct Veto(());

impl Veto {
    pub fn cast() -> Self {
        VETOES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Veto {
    fn drop(&mut self) {
        VETOES.fetch_sub(1, Relaxed);
    }
}

/// In nanoseconds of CPU time. A race between threads only blurs an estimate.
struct Account {
    credit: AtomicI64,
    is_open: AtomicBool,
    /// A moving average, of the sleeper's part alone.
    sleep_cost: AtomicI64,
}

impl Account {
    const fn new() -> Self {
        Self { credit: AtomicI64::new(0), is_open: AtomicBool::new(false), sleep_cost: AtomicI64::new(0) }
    }

    fn add(&self, amount: i64) {
        let add = |credit: i64| Some((credit + amount).clamp(-BURST, 2 * BURST));
        let credit = self.credit.fetch_update(Relaxed, Relaxed, add).unwrap_or_default() + amount;
        if !(0..BURST).contains(&credit) {
            self.is_open.store(credit > 0, Relaxed);
        }
    }

    fn note_sleep(&self, cost: i64) {
        let average = self.sleep_cost.load(Relaxed);
        self.sleep_cost.store(average + (cost.clamp(0, MAX_SLEEP_COST) - average) / 16, Relaxed);
    }

    /// Whoever wakes a sleeper pays about half as much again.
    fn note_spared_sleep(&self) {
        self.add(self.sleep_cost.load(Relaxed) * 3 / 2);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Working,
    Polling,
    Sleeping,
}

/// One thread's.
#[derive(Default)]
struct Waits {
    idle_since: Option<Instant>,
    score: u32,
    crowded_until: Option<Instant>,
    /// With the CPU time at its start. None while work is too rare to be worth reading that clock.
    activity: Option<(Activity, i64)>,
}

impl Waits {
    fn looks_again(&mut self, account: &Account, now: Instant, cpu_time: impl FnOnce() -> i64) -> bool {
        let is_short = now - *self.idle_since.get_or_insert(now) < SHORT_WAIT;
        if self.score < POLLS_FROM || self.crowded_until.is_some_and(|until| now < until) {
            self.activity = None;
            return false;
        }
        let polls = is_short && account.is_open.load(Relaxed);
        self.begin(if polls { Activity::Polling } else { Activity::Sleeping }, account, cpu_time());
        polls
    }

    fn note_yield(&mut self, began: Instant, ended: Instant) {
        if ended - began >= CROWDED_YIELD {
            self.crowded_until = Some(ended + (ended - began) * CROWDED_PAUSE);
        }
    }

    fn note_work(&mut self, account: &Account, now: impl FnOnce() -> Instant, cpu_time: impl FnOnce() -> i64) {
        let idle_since = self.idle_since.take();
        self.score = match idle_since {
            Some(since) if now() - since >= SHORT_WAIT => self.score.saturating_sub(LONG_WAIT_PENALTY),
            _ => (2 * POLLS_FROM).min(self.score + 1),
        };
        if idle_since.is_some() && self.activity.is_some() {
            self.begin(Activity::Working, account, cpu_time());
        }
    }

    /// Accounts for the activity that ends.
    fn begin(&mut self, next: Activity, account: &Account, cpu_time: i64) {
        let Some((last, began)) = self.activity.replace((next, cpu_time)) else { return };
        let spent = cpu_time - began;
        account.add(if last == Activity::Polling { -spent } else { spent * EXTRA_PERCENT / 100 });
        match (last, next) {
            (Activity::Polling, Activity::Working) => account.note_spared_sleep(),
            (Activity::Sleeping, Activity::Working) => account.note_sleep(spent),
            _ => {}
        }
    }
}

/// This thread's, in nanoseconds.
#[cfg(unix)]
#[allow(unsafe_code)]
fn cpu_time() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Without that clock no credit is earned, and nothing polls.
#[cfg(not(unix))]
fn cpu_time() -> i64 {
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLS: i64 = 20_000;

    /// The CPU time of a thread whose work and sleeps have these costs, and how often it slept. In microseconds.
    fn simulate(waits: &mut Waits, wait: i64, work: i64, sleep: i64) -> (i64, i64) {
        let (account, mut now, mut cpu, mut sleeps) = (Account::new(), Instant::now(), 0, 0);
        for _ in 0..CALLS {
            let mut left = wait;
            while left > 0 && waits.looks_again(&account, now, || cpu * 1000) {
                (left, cpu, now) = (left - 1, cpu + 1, now + Duration::from_micros(1));
            }
            if left > 0 {
                (sleeps, cpu, now) = (sleeps + 1, cpu + sleep, now + Duration::from_micros(left as u64));
            }
            waits.note_work(&account, || now, || cpu * 1000);
            cpu += work;
        }
        // The waker's part.
        (cpu + sleeps * sleep / 2, sleeps)
    }

    #[test]
    fn polling_adds_little_cpu_time_at_any_rate_whatever_a_sleep_costs() {
        for (work, sleep) in [(2, 2), (5, 14), (100, 4)] {
            for wait in [1, 5, 15, 30, 60, 120, 240, 1000] {
                let (cpu, _) = simulate(&mut Waits::default(), wait, work, sleep);
                assert!(cpu * 10 <= CALLS * (work + sleep * 3 / 2) * 13, "{wait} {work} {sleep}");
            }
        }
    }

    #[test]
    fn waits_that_cost_no_more_than_a_sleep_are_polled() {
        assert!(simulate(&mut Waits::default(), 15, 10, 12).1 < CALLS / 10);
    }

    #[test]
    fn a_thread_that_lost_its_core_sleeps_for_a_while() {
        let (mut waits, now) = (Waits::default(), Instant::now());
        waits.note_yield(now, now + Duration::from_secs(60));
        assert_eq!(simulate(&mut waits, 15, 10, 12).1, CALLS);
    }
}
