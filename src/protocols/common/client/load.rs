//! A closed-loop load generator: each caller sends its next request as soon as it has the answer to the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::task::{JoinSet, yield_now};
use tokio::time::Instant;

use super::{Request, Session};
use crate::client::ClientCall;
use crate::tensor::{Arrays, total_size};
use crate::transport::Result;

pub struct Load {
    /// They are sent in turn.
    pub requests: Vec<Request>,
    pub is_stream: bool,
    pub callers: usize,
    /// After this no call starts, and those under way are waited for.
    pub duration: Duration,
    /// Of each call.
    pub timeout: Option<Duration>,
    /// The first answers are kept, up to so many calls and bytes.
    pub keep: (usize, usize),
}

#[derive(Default)]
pub struct Report {
    pub elapsed: Duration,
    /// In seconds, of each call that succeeded.
    pub latencies: Vec<f32>,
    /// For each status code, how many calls failed with it and the text of the first.
    pub failures: BTreeMap<i32, (u64, String)>,
    /// The index of each request, and its replies.
    pub answers: Vec<(usize, Vec<Arrays>)>,
    kept_bytes: usize,
    started_calls: usize,
}

impl Load {
    pub async fn run(self, session: Arc<Session>, call: ClientCall) -> Report {
        let (load, report, started) = (Arc::new(self), Arc::new(Mutex::default()), Instant::now());
        let callers = (0..load.callers).map(|_| {
            let (load, report, session, call) = (load.clone(), report.clone(), session.clone(), call.clone());
            async move { load.repeat(&session, call, started, &report).await }
        });
        callers.collect::<JoinSet<_>>().join_all().await;
        Report { elapsed: started.elapsed(), ..std::mem::take(&mut *report.lock()) }
    }

    async fn repeat(&self, session: &Arc<Session>, mut call: ClientCall, started: Instant, report: &Mutex<Report>) {
        loop {
            let (index, sent) = (report.lock().start_call() % self.requests.len(), Instant::now());
            call.deadline = self.timeout.and_then(|timeout| sent.checked_add(timeout));
            let outcome = self.send(session, &call, self.requests[index].clone()).await;
            let (has_failed, answered) = (outcome.is_err(), Instant::now());
            report.lock().end_call(index, outcome, answered - sent, self.keep);
            if answered - started >= self.duration {
                return;
            }
            // A call may fail without ever waiting.
            if has_failed {
                yield_now().await;
            }
        }
    }

    /// Its replies, if they may be kept.
    async fn send(&self, session: &Arc<Session>, call: &ClientCall, request: Request) -> Result<Vec<Arrays>> {
        let keeps = self.keep.0 > 0;
        if self.is_stream {
            let replies = session.clone().stream(call.clone(), request, Vec::new());
            return replies
                .try_filter_map(|reply| async move { Ok(keeps.then_some(reply.outputs)) })
                .try_collect()
                .await;
        }
        Ok(Vec::from_iter(Some(session.predict(call, request, &[]).await?.outputs).filter(|_| keeps)))
    }
}

impl Report {
    fn start_call(&mut self) -> usize {
        self.started_calls += 1;
        self.started_calls - 1
    }

    fn end_call(&mut self, request: usize, outcome: Result<Vec<Arrays>>, latency: Duration, keep: (usize, usize)) {
        match outcome {
            Ok(replies) => {
                self.latencies.push(latency.as_secs_f32());
                if self.answers.len() < keep.0 && self.kept_bytes < keep.1 {
                    self.kept_bytes += replies.iter().map(|outputs| total_size(outputs)).sum::<usize>();
                    self.answers.push((request, replies));
                }
            }
            Err(failure) => {
                self.failures.entry(failure.code() as i32).or_insert_with(|| (0, failure.message().into())).0 += 1;
            }
        }
    }
}
