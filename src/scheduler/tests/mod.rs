//! The queue, batching and the budget together, on a paused clock.

mod deadlines;
mod overload;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http::{HeaderMap, HeaderName};
use tokio::time::{Instant, advance};

use super::*;
use crate::codec::Header;
use crate::tensor::{Array, Arrays, DType, Data};
use crate::transport::{Budget, Code, Limit, Result, Status};

const DELAY: Duration = Duration::from_millis(100);
const PADDING: u8 = 0xff;
const TENANT: HeaderName = HeaderName::from_static("tenant");

type Pending = BoxFuture<'static, Result<Arrays>>;

struct Bench {
    budget: Arc<Budget>,
    models: Models,
}

impl Bench {
    fn new(max_queued_calls: usize) -> Self {
        let budget = Budget::new(Limit { bytes: 1 << 30, option: "the budget" });
        Self { models: Models::new(budget.clone(), max_queued_calls), budget }
    }

    fn add(&self, name: &str, max_rows: Option<usize>, pads: bool) -> Arc<Model> {
        let padding = Padding(pads.then(|| ("x".into(), vec![(DType::UInt8, vec![PADDING])])).into_iter().collect());
        let equal_headers = HeaderSet::Only(vec![TENANT]);
        let batching = max_rows.map(|max_rows| Batching {
            max_rows,
            max_delay: DELAY,
            allowed_sizes: Vec::new(),
            padding,
            sees_calls: true,
            equal_headers,
            unjoined: None,
        });
        self.models
            .add(Definition { batching, ..definition(name) }, Listing::Named { labels: Vec::new(), is_default: false })
    }

    fn call(&self, model: &Arc<Model>, inputs: Arrays) -> Pending {
        self.call_from(Origin::default(), model, inputs)
    }

    /// The call has been queued, or refused, when this returns.
    fn call_from(&self, origin: Origin, model: &Arc<Model>, inputs: Arrays) -> Pending {
        let (model, mut lease) = (model.clone(), self.budget.lease());
        lease.grow(1 + inputs[0].1.size()).unwrap();
        let call = Call::new(Arc::new(origin), "test", None, model.signatures[0].clone(), Header::default());
        let mut pending = async move { model.run(call, inputs, lease).await }.boxed();
        (&mut pending).now_or_never().map_or(pending, |outcome| async { outcome }.boxed())
    }
}

/// Its input and output `x` have a dimension that may be padded, `length`.
fn definition(name: &str) -> Definition {
    let spec = || Spec { name: "x".into(), dim_names: vec![None, Some("length".into())], ..Spec::default() };
    let specs = || Some(Specs::from_iter([("x".into(), spec())]));
    let workers =
        Workers { count: 2, stuck_after: Some(10 * DELAY), stall_timeout: Some(30 * DELAY), ..Workers::default() };
    Definition {
        signatures: vec![Signature { inputs: specs(), outputs: specs(), ..Signature::default() }],
        is_streaming: false,
        ..Definition::of_service(name.into(), workers)
    }
}

/// Each element tells its call and its place, and none is the padding.
fn rows(tag: u8, rows: usize, length: usize) -> Arrays {
    let bytes: Vec<u8> = (0..rows * length).map(|at| ((usize::from(tag) + at) % 251) as u8).collect();
    vec![(
        "x".into(),
        Array { dtype: DType::UInt8, shape: [rows, length][..].into(), data: Data::Numbers(bytes.into()) },
    )]
}

fn contents(arrays: &Arrays) -> (&[usize], &[u8]) {
    let Data::Numbers(bytes) = &arrays[0].1.data else { unreachable!() };
    (&arrays[0].1.shape, bytes)
}

fn take(model: &Model) -> std::result::Result<Batch, NoBatch> {
    Batch::take(&model.queue, Waker::noop())
}

/// Answers the next batch with its own inputs, and returns those.
fn echo(model: &Model) -> Arrays {
    let mut batch = take(model).unwrap();
    let inputs = batch.start().unwrap().unwrap();
    batch.finish(inputs.clone()).unwrap();
    inputs
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_others_until_it_is_due() {
    let bench = Bench::new(10);
    let (model, due) = (bench.add("m", Some(4), false), Instant::now() + DELAY);
    let first = bench.call(&model, rows(1, 1, 2));
    advance(DELAY / 2).await;
    let second = bench.call(&model, rows(9, 2, 2));
    assert_eq!(take(&model).err(), Some(NoBatch::Yet(Some(due))));
    advance(DELAY / 2).await;
    assert_eq!(contents(&echo(&model)), (&[3, 2][..], &[1, 2, 9, 10, 11, 12][..]));
    assert_eq!(contents(&first.await.unwrap()), contents(&rows(1, 1, 2)));
    assert_eq!(contents(&second.await.unwrap()), contents(&rows(9, 2, 2)));
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_passes_an_older_call_and_draining_ends_the_wait() {
    let bench = Bench::new(10);
    let model = bench.add("m", Some(2), false);
    let _calls = [rows(0, 1, 5), rows(0, 1, 3), rows(0, 1, 3)].map(|inputs| bench.call(&model, inputs));
    assert_eq!(contents(&echo(&model)).0, [2, 3]);
    let wakes = Arc::new(Wakes::default());
    assert!(Batch::take(&model.queue, &wakes.clone().into()).is_err());
    bench.models.enter(Phase::Draining);
    assert_eq!(wakes.0.load(Relaxed), 1);
    assert_eq!(contents(&echo(&model)).0, [1, 5]);
}

#[tokio::test(start_paused = true)]
async fn padding_joins_like_lengths_and_the_oldest_goes_first() {
    let bench = Bench::new(10);
    let model = bench.add("m", Some(3), true);
    let _calls = [200, 1, 40, 3, 190, 2].map(|length| bench.call(&model, rows(7, 1, length)));
    assert_eq!(contents(&echo(&model)).0, [2, 200]);
    assert_eq!(contents(&echo(&model)), (&[3, 3][..], &[7, PADDING, PADDING, 7, 8, 9, 7, 8, PADDING][..]));
    assert_eq!(contents(&echo(&model)).0, [1, 40]);
}

#[tokio::test(start_paused = true)]
async fn callers_are_separated_by_their_headers() {
    let bench = Bench::new(10);
    let model = bench.add("m", Some(3), false);
    let from = |tenant: &'static str| {
        let headers = HeaderMap::from_iter([(TENANT, tenant.try_into().unwrap())]);
        bench.call_from(Origin { headers, ..Origin::default() }, &model, rows(0, 1, 1))
    };
    let _calls = ["a", "b", "a"].map(from);
    advance(DELAY).await;
    assert_eq!([echo(&model), echo(&model)].map(|inputs| contents(&inputs).0[0]), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_flooded_queue_leaves_the_others_their_part() {
    let bench = Bench::new(8);
    let [flooded, idle] = ["flooded", "idle"].map(|name| bench.add(name, None, false));
    let mut queued = Vec::new();
    for (model, places) in [(&flooded, 8), (&idle, 4)] {
        queued.extend((0..places).map(|_| bench.call(model, rows(0, 1, 1))));
        assert_eq!(bench.call(model, rows(0, 1, 1)).await.unwrap_err().code(), Code::Unavailable);
    }
    assert!(queued.iter_mut().all(|call| call.now_or_never().is_none()));
}

#[tokio::test(start_paused = true)]
async fn only_a_call_of_which_nothing_has_run_is_told_to_retry() {
    let bench = Bench::new(1);
    let model = bench.add("m", Some(1), false);
    let split = bench.call(&model, rows(0, 3, 1));
    let whole = bench.call(&model, rows(0, 1, 1)).await.unwrap_err();
    echo(&model);
    let split = split.await.unwrap_err();
    let told = [whole, split].map(|refusal| (refusal.code(), refusal.metadata().contains_key("retry-after")));
    assert_eq!(told, [(Code::Unavailable, true), (Code::Unavailable, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_model_is_stuck_only_while_all_its_workers_are() {
    let bench = Bench::new(8);
    let model = bench.add("m", None, false);
    let _calls = [(); 2].map(|()| bench.call(&model, rows(0, 1, 1)));
    let first = take(&model);
    advance(20 * DELAY).await;
    let _second = take(&model);
    assert!(bench.models.is_ready());
    advance(11 * DELAY).await;
    assert!(!bench.models.is_ready());
    drop(first);
    assert!(bench.models.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_stream_waits_for_its_reader_and_stops_without_one() {
    let bench = Bench::new(8);
    let (model, wakes) = (bench.add("m", None, false), Arc::new(Wakes::default()));
    let call = Call::new(Arc::default(), "test", None, model.signatures[0].clone(), Header::default());
    let mut replies = model.stream(call, rows(0, 1, 1), bench.budget.lease()).unwrap();
    let (mut batch, waker) = (take(&model).unwrap(), Waker::from(wakes.clone()));
    let call = batch.calls().next().unwrap().0.clone();
    let mut run_ahead = || {
        let mut sent = 0;
        while call.flow(&waker) == Flow::Go {
            batch.send(rows(sent, 1, 100_000)).unwrap();
            sent += 1;
        }
        sent
    };
    for lead in [1, 2, 4, 8] {
        assert_eq!(run_ahead(), lead);
        for tag in 0..lead {
            assert_eq!(contents(&replies.next().await.unwrap().unwrap()).1[0], tag);
        }
    }
    assert_eq!(wakes.0.swap(0, Relaxed), 4);
    // The reply that was read last keeps its budget while it is written out.
    assert_eq!((run_ahead(), bench.budget.used()), (11, 1_200_000));
    for tag in 0..6 {
        assert_eq!(wakes.0.load(Relaxed), 0);
        assert_eq!(contents(&replies.next().await.unwrap().unwrap()).1[0], tag);
    }
    assert_eq!((wakes.0.load(Relaxed), call.flow(&waker)), (1, Flow::Go));
    drop(replies);
    assert_eq!((wakes.0.load(Relaxed), call.flow(&waker), bench.budget.used()), (2, Flow::Stop, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_stream_gives_up_its_worker_to_a_call_that_waits() {
    let bench = Bench::new(8);
    let model = bench.add("m", None, false);
    let call = Call::new(Arc::default(), "test", None, model.signatures[0].clone(), Header::default());
    let mut replies = model.stream(call, rows(0, 1, 1), bench.budget.lease()).unwrap();
    let mut batch = take(&model).unwrap();
    (0..20).for_each(|_| batch.send(rows(0, 1, 1)).unwrap());
    for _ in 0..3 {
        assert_eq!(batch.flow(Waker::noop()), (Flow::Wait, Some(Instant::now() + 30 * DELAY)));
        advance(20 * DELAY).await;
        replies.next().await.unwrap().unwrap();
    }
    advance(30 * DELAY).await;
    assert_eq!(batch.flow(Waker::noop()).0, Flow::Wait);
    let _other = bench.call(&model, rows(0, 1, 1));
    assert_eq!(batch.flow(Waker::noop()).0, Flow::Stop);
    assert_eq!(replies.skip(17).next().await.unwrap().unwrap_err().code(), Code::DeadlineExceeded);
}

/// Callers come, leave and expire, while workers answer, fail and die.
#[tokio::test(start_paused = true)]
async fn every_call_ends_once_with_its_own_rows_and_gives_back_its_budget() {
    let (mut answered, mut merged) = (0, 0);
    for seed in 0..200 {
        let (mut random, bench) = (fastrand::Rng::with_seed(seed), Bench::new(24));
        let models =
            [bench.add("plain", None, false), bench.add("batched", Some(6), false), bench.add("padded", Some(6), true)];
        let (mut open, mut running) = (Vec::<(Arrays, Pending)>::new(), Vec::<(Batch, Arrays)>::new());
        for step in 0..2000 {
            let is_winding_down = step >= 300;
            if is_winding_down && open.is_empty() {
                break;
            }
            let model = &models[random.usize(..models.len())];
            match random.u8(if is_winding_down { 4..10 } else { 0..11 }) {
                0..4 => {
                    let inputs = rows(random.u8(..), random.usize(0..9), [1, 2, 3, 50][random.usize(..4)]);
                    let deadline = random.bool().then(|| Instant::now() + DELAY * random.u32(1..9));
                    let headers = HeaderMap::from_iter([(TENANT, random.u16(..2).into())]);
                    let origin = Origin { headers, deadline, ..Origin::default() };
                    open.push((inputs.clone(), bench.call_from(origin, model, inputs)));
                }
                4..7 => running.extend(
                    take(model).ok().and_then(|mut batch| batch.start().map(|inputs| (batch, inputs.unwrap()))),
                ),
                7..=8 if !running.is_empty() => {
                    let (mut batch, inputs) = running.swap_remove(random.usize(..running.len()));
                    merged += usize::from(batch.calls().count() > 1);
                    match random.u8(..10) {
                        0 => _ = batch.fail(Status::aborted("")),
                        1 => {}
                        _ => batch.finish(inputs).unwrap(),
                    }
                }
                10 if !open.is_empty() => drop(open.swap_remove(random.usize(..open.len()))),
                _ => advance(DELAY / 3).await,
            }
            open.retain_mut(|(inputs, pending)| match pending.now_or_never() {
                None => true,
                Some(Ok(outputs)) => {
                    assert_eq!(contents(&outputs), contents(inputs), "seed {seed}");
                    answered += 1;
                    false
                }
                Some(Err(failure)) => {
                    assert!(
                        matches!(failure.code(), Code::Aborted | Code::Unavailable | Code::DeadlineExceeded),
                        "seed {seed}: {failure}"
                    );
                    false
                }
            });
        }
        assert!(open.is_empty(), "seed {seed}");
        drop(running);
        for model in &models {
            assert_eq!(
                (take(model).err(), model.queue.metrics.queue_depth.get()),
                (Some(NoBatch::Yet(None)), 0),
                "seed {seed}"
            );
        }
        assert_eq!(bench.budget.used(), 0, "seed {seed}");
    }
    assert!(answered > 5000 && merged > 500, "{answered} answered, {merged} merged");
}
