//! Load shedding, against simulated workers and callers.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, advance, timeout};

use super::{Bench, definition, rows, take};
use crate::scheduler::{Batch, Batching, HeaderSet, Listing, Origin, Padding, Workers};
use crate::tensor::Arrays;
use crate::transport::Code;

/// In milliseconds, as all plain numbers of time here.
const TICK: usize = 5;
const TIMEOUT: Duration = Duration::from_millis(500);
const RUN: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Deadline,
    HangsUp,
    Patient,
}

/// What a model's concurrent runs compete for.
#[derive(Clone, Copy, Debug)]
enum Contention {
    None,
    /// Only the oldest makes progress.
    Lock,
    /// As a lock, which a newcomer often takes first.
    UnfairLock,
    /// All progress, at a share of the speed.
    Core,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    workers: usize,
    max_rows: usize,
    contention: Contention,
}

const PLAIN: Setup = Setup { workers: 1, max_rows: 1, contention: Contention::None };
const SETUPS: [Setup; 7] = [
    PLAIN,
    Setup { workers: 4, ..PLAIN },
    Setup { max_rows: 8, ..PLAIN },
    Setup { workers: 2, max_rows: 4, ..PLAIN },
    Setup { workers: 256, contention: Contention::Lock, ..PLAIN },
    Setup { workers: 64, contention: Contention::UnfairLock, ..PLAIN },
    Setup { workers: 64, contention: Contention::Core, ..PLAIN },
];

impl Setup {
    /// Calls a millisecond.
    fn capacity(self) -> f64 {
        let parallel = if matches!(self.contention, Contention::None) { self.workers } else { 1 };
        (parallel * self.max_rows) as f64 / RUN as f64
    }
}

struct Ending {
    caller: Caller,
    began: usize,
    took: usize,
    code: Code,
}

/// `arrivals` gives the callers of each tick, and `run_time` the work of each run by its number.
async fn simulate(
    setup: Setup,
    duration: usize,
    mut arrivals: impl FnMut(usize) -> Vec<Caller>,
    mut run_time: impl FnMut(usize) -> usize,
) -> Vec<Ending> {
    let bench = Bench::new(4096);
    let mut described = definition("m");
    described.workers = Workers { count: setup.workers, ..Workers::default() };
    described.batching = (setup.max_rows > 1).then(|| Batching {
        unjoined: None,
        max_rows: setup.max_rows,
        max_delay: Duration::ZERO,
        allowed_sizes: Vec::new(),
        padding: Padding::default(),
        sees_calls: false,
        equal_headers: HeaderSet::Only(Vec::new()),
    });
    let model = bench.models.add(described, Listing::Unlisted);
    let (mut open, mut running) = (JoinSet::new(), Vec::<(Batch, Arrays, f64)>::new());
    let (mut endings, mut runs) = (Vec::new(), 0);
    for now in (0..).step_by(TICK) {
        endings.extend(std::iter::from_fn(|| open.try_join_next()).map(Result::unwrap));
        if now >= duration && open.is_empty() {
            break;
        }
        for caller in if now < duration { arrivals(now) } else { Vec::new() } {
            let began = Instant::now();
            let deadline = (caller == Caller::Deadline).then_some(began + TIMEOUT);
            let reply = bench.call_from(Origin { deadline, ..Origin::default() }, &model, rows(0, 1, 1));
            open.spawn(async move {
                let code = match timeout(if caller == Caller::Patient { Duration::MAX } else { TIMEOUT }, reply).await {
                    Ok(reply) => reply.map_or_else(|failure| failure.code(), |_| Code::Ok),
                    Err(_) => Code::DeadlineExceeded,
                };
                Ending { caller, began: now, took: began.elapsed().as_millis() as usize, code }
            });
        }
        while running.len() < setup.workers
            && let Ok(mut batch) = take(&model)
        {
            if let Some(inputs) = batch.start() {
                running.push((batch, inputs.unwrap(), run_time(runs) as f64));
                runs += 1;
            }
        }
        advance(Duration::from_millis(TICK as u64)).await;
        let is_lock_free = running.first().is_some_and(|(_, _, work)| *work >= RUN as f64);
        if matches!(setup.contention, Contention::UnfairLock) && is_lock_free && runs % 3 == 0 {
            running.rotate_right(1);
        }
        let count = running.len() as f64;
        for (index, (_, _, work)) in running.iter_mut().enumerate() {
            *work -= TICK as f64
                * match setup.contention {
                    Contention::None => 1.0,
                    Contention::Lock | Contention::UnfairLock => f64::from(index == 0),
                    Contention::Core => 1.0 / count,
                };
        }
        running
            .extract_if(.., |(_, _, work)| *work < 1e-6)
            .for_each(|(mut batch, inputs, _)| batch.finish(inputs).unwrap());
    }
    endings
}

/// Random arrivals, at `rate` a millisecond.
fn poisson(rate: f64, caller: Caller) -> impl FnMut(usize) -> Vec<Caller> {
    let (mut random, mut next) = (fastrand::Rng::with_seed(7), 0.0);
    move |now| {
        let due = std::iter::from_fn(|| (next <= now as f64).then(|| next -= (1.0 - random.f64()).ln() / rate));
        due.map(|()| caller).collect()
    }
}

fn count(endings: &[Ending], is_counted: impl Fn(&Ending) -> bool) -> f64 {
    endings.iter().filter(|&ending| is_counted(ending)).count() as f64
}

#[tokio::test(start_paused = true)]
async fn most_of_the_capacity_is_answered_in_time_at_any_overload() {
    for (setup, caller) in SETUPS.into_iter().flat_map(|setup| [(setup, Caller::Deadline), (setup, Caller::HangsUp)]) {
        // Runs that have started cannot be taken back, so a hidden queue takes a while to clear.
        let settled = if matches!(setup.contention, Contention::None) { 1000 } else { 9000 };
        for load in [2.0, 4.0, 10.0] {
            let mut random = fastrand::Rng::with_seed(1);
            let arrivals = poisson(load * setup.capacity(), caller);
            let mut endings = simulate(setup, settled + 4000, arrivals, |_| RUN - 10 + TICK * random.usize(..5)).await;
            endings.retain(|ending| (settled..settled + 4000).contains(&(ending.began + ending.took)));
            let share = count(&endings, |ending| ending.code == Code::Ok) / (4000.0 * setup.capacity());
            assert!(share >= 0.9, "{share:.2} of capacity for {caller:?} at {load}x on {setup:?}");
            let failed = count(&endings, |ending| ending.code != Code::Ok);
            let refused = count(&endings, |ending| ending.code == Code::Unavailable && ending.took <= TICK) / failed;
            let is_right = if caller == Caller::Deadline { refused > 0.9 } else { refused == 0.0 };
            assert!(
                is_right,
                "{refused:.2} of the failures were refused at once for {caller:?} at {load}x on {setup:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_refused_below_capacity_whatever_the_first_run_or_an_outlier_took() {
    for setup in SETUPS {
        let run_time = |run| if run == 0 || run == 60 { 7 * RUN } else { RUN };
        let endings = simulate(setup, 8000, poisson(0.4 * setup.capacity(), Caller::Deadline), run_time).await;
        assert!(endings.len() > 50);
        assert_eq!(count(&endings, |ending| ending.code == Code::Unavailable), 0.0, "{setup:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_cut_where_the_deadline_ends() {
    let arrivals = |now| {
        vec![
            Caller::Deadline;
            [(0, 1), (3000, 1), (3100, 1), (3200, 1), (4000, 30)].iter().find(|at| at.0 == now).map_or(0, |at| at.1)
        ]
    };
    let mut endings = simulate(PLAIN, 5000, arrivals, |run| if run == 0 { 2000 } else { RUN + TICK }).await;
    endings.retain(|ending| ending.began == 4000);
    assert_eq!(count(&endings, |ending| ending.code == Code::Ok), 9.0);
    assert_eq!(count(&endings, |ending| ending.code == Code::Unavailable && ending.took <= TICK), 21.0);
}

#[tokio::test(start_paused = true)]
async fn a_patient_caller_is_answered_during_any_flood() {
    for (setup, caller) in SETUPS.into_iter().flat_map(|setup| [(setup, Caller::Deadline), (setup, Caller::HangsUp)]) {
        let mut flood = poisson(4.0 * setup.capacity(), caller);
        let arrivals = |now| [flood(now), vec![Caller::Patient; usize::from(now % 500 == 0)]].concat();
        let mut endings = simulate(setup, 12_000, arrivals, |_| RUN).await;
        endings.retain(|ending| ending.caller == Caller::Patient);
        assert!(endings.iter().all(|ending| ending.code == Code::Ok));
        let longest = endings.iter().filter(|ending| ending.began >= 8000).map(|ending| ending.took).max().unwrap();
        assert!(longest < 2500, "{longest} ms among {caller:?} on {setup:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_does_not_cost_a_parallel_model_its_concurrency() {
    let setup = Setup { workers: 256, ..PLAIN };
    let run_time = |run| if (1000..1030).contains(&run) { 1000 } else { 6 * RUN };
    let endings = simulate(setup, 8000, poisson(0.3, Caller::Deadline), run_time).await;
    assert_eq!(count(&endings, |ending| ending.code != Code::Ok), 30.0);
}

#[tokio::test(start_paused = true)]
async fn a_parallel_model_whose_runs_are_often_too_long_keeps_its_concurrency() {
    let (setup, mut random) = (Setup { workers: 256, ..PLAIN }, fastrand::Rng::with_seed(3));
    let mut endings =
        simulate(setup, 50_000, poisson(0.1, Caller::Deadline), |_| [RUN, 16 * RUN][random.usize(..2)]).await;
    // A cold start looks like contention, until the limit turns out not to help.
    endings.retain(|ending| ending.began > 10_000);
    let share = count(&endings, |ending| ending.code == Code::Ok) / endings.len() as f64;
    assert!(share > 0.45, "{share}");
}

#[tokio::test(start_paused = true)]
async fn callers_with_deadlines_and_callers_that_hang_up_share_the_capacity() {
    for setup in &SETUPS[..4] {
        let (mut flood, mut random) = (poisson(4.0 * setup.capacity(), Caller::Deadline), fastrand::Rng::with_seed(2));
        let mut either = |_| [Caller::Deadline, Caller::HangsUp][random.usize(..2)];
        let mut endings =
            simulate(*setup, 6000, |now| flood(now).into_iter().map(&mut either).collect(), |_| RUN).await;
        endings.retain(|ending| ending.code == Code::Ok && (2000..6000).contains(&(ending.began + ending.took)));
        let [first, second] = [Caller::Deadline, Caller::HangsUp]
            .map(|caller| count(&endings, |ending| ending.caller == caller) / (4000.0 * setup.capacity()));
        assert!(first.min(second) > 0.2 && first + second > 0.85, "{first:.2} and {second:.2} on {setup:?}");
    }
}
