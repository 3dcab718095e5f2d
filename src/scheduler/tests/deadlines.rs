//! What becomes of a call whose deadline passes after a worker has taken it.

use tokio::time::{Instant, advance};

use super::{Bench, DELAY, contents, rows, take};
use crate::scheduler::{Batch, Origin};
use crate::tensor::Arrays;
use crate::transport::{Code, Status};

#[tokio::test(start_paused = true)]
async fn a_call_that_expires_on_its_way_to_the_handler_leaves_its_worker_free() {
    let bench = Bench::new(8);
    let model = bench.add("m", None, false);
    let origin = || Origin { deadline: Some(Instant::now() + DELAY), ..Origin::default() };
    let _calls = [(); 2].map(|()| bench.call_from(origin(), &model, rows(0, 1, 1)));
    let mut batches = [(); 2].map(|()| take(&model).unwrap());
    advance(20 * DELAY).await;
    assert!(batches.iter_mut().all(|batch| batch.start().is_none()) && bench.models.is_ready());
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_handler_gives_after_the_deadline_is_an_answer() {
    let endings: [fn(&mut Batch, Arrays); 5] = [
        |batch, outputs| batch.finish(outputs).unwrap(),
        |batch, outputs| batch.send_last(outputs).unwrap(),
        |batch, outputs| batch.send(outputs).map(|()| batch.end()).unwrap(),
        |batch, _| batch.end(),
        |batch, _| assert!(batch.fail(Status::internal("gave up"))),
    ];
    for end in endings {
        let bench = Bench::new(10);
        let model = bench.add("m", None, false);
        let origin = Origin { deadline: Some(Instant::now() + DELAY), ..Origin::default() };
        let call = bench.call_from(origin, &model, rows(0, 1, 1));
        let mut batch = take(&model).unwrap();
        let inputs = batch.start().unwrap().unwrap();
        advance(DELAY).await;
        end(&mut batch, inputs);
        assert_eq!(call.await.err().map(|failure| failure.code()), Some(Code::DeadlineExceeded));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_passes_in_a_batch_fails_only_its_own_call() {
    let bench = Bench::new(10);
    let model = bench.add("m", Some(2), false);
    let origin = Origin { deadline: Some(Instant::now() + 3 * DELAY), ..Origin::default() };
    let (late, patient) = (bench.call_from(origin, &model, rows(1, 1, 1)), bench.call(&model, rows(2, 1, 1)));
    let mut batch = take(&model).unwrap();
    let inputs = batch.start().unwrap().unwrap();
    advance(3 * DELAY).await;
    batch.finish(inputs).unwrap();
    assert_eq!(late.await.err().map(|failure| failure.code()), Some(Code::DeadlineExceeded));
    assert_eq!(contents(&patient.await.unwrap()), contents(&rows(2, 1, 1)));
}
