//! One call from its start to its deadline, however often it has to be sent.

use std::sync::Arc;
use std::time::Duration;

use http::header::{RETRY_AFTER, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use tokio::time::{Instant, sleep, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};

use super::body::{Loans, RequestBody};
use super::connection::{ConnectionLease, HttpVersion, SendFailure, explained};
use super::endpoint::Target;
use super::pool::{Pool, backoff};
use super::upload::SharedRequests;
use crate::transport::{BodySource, Code, Compression, Limit, Parts, Result, Status, WINDOW_BYTES, grpc, status};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("tensorwire/", env!("CARGO_PKG_VERSION")));
/// What a server may send ahead of a stream's reader. A connection has one size for all its
/// calls, so streams have connections of their own.
const STREAM_WINDOW: u32 = 256 << 10;
/// A request that was not processed is resent at once this many times, and then with backoff.
const IMMEDIATE_RESENDS: u32 = 3;
/// A call is not retried if the server asks it to wait for longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Grpc,
    Http,
}

#[derive(Clone)]
pub struct Settings {
    pub transport: Transport,
    /// For a reply, as sent and as decoded.
    pub limit: Limit,
    /// How often a call that fails with UNAVAILABLE is repeated.
    pub retries: u32,
    pub ping_interval: Duration,
    /// Finds the text in the body of an HTTP failure.
    pub error_text: fn(&[u8]) -> Option<String>,
}

/// What the calls of one client share.
pub struct Channel {
    pub settings: Settings,
    pub(super) unary: Arc<Pool>,
    pub(super) streams: Arc<Pool>,
    retry_budget: TpsBudget,
}

impl Channel {
    pub fn new(targets: &[Arc<Target>], settings: Settings) -> Self {
        let pool = |window| match settings.transport {
            Transport::Grpc => Pool::new(targets, HttpVersion::Two { window, ping_interval: settings.ping_interval }),
            Transport::Http => Pool::new(targets, HttpVersion::One),
        };
        // In any ten seconds: twenty retries, and one more for every five calls.
        let retry_budget = TpsBudget::new(Duration::from_secs(10), 2, 0.2);
        Self { unary: pool(WINDOW_BYTES), streams: pool(STREAM_WINDOW), settings, retry_budget }
    }
}

/// None for a time beyond the clock's range, such as infinity.
pub fn deadline_in(seconds: f64) -> Option<Instant> {
    Instant::now().checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
}

/// The settings of one call. Dropping a future of one of its methods cancels the request.
#[derive(Clone)]
pub struct ClientCall {
    pub channel: Arc<Channel>,
    pub headers: HeaderMap,
    pub deadline: Option<Instant>,
    pub wait_for_ready: bool,
    pub compression: Option<Compression>,
    /// False within an attempt that is itself retried.
    pub may_retry: bool,
    /// Present if the inputs lie in the caller's memory.
    pub loans: Option<Arc<Loans>>,
}

/// A request that can be sent again.
pub(super) struct Replayable {
    pub method: Method,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Parts,
    pub stream: Option<SharedRequests>,
}

impl ClientCall {
    /// `timeout` is in seconds.
    pub fn new(channel: Arc<Channel>, headers: HeaderMap, timeout: Option<f64>, wait_for_ready: bool) -> Self {
        let deadline = timeout.and_then(deadline_in);
        Self { channel, headers, deadline, wait_for_ready, compression: None, may_retry: true, loans: None }
    }

    pub fn limit(&self) -> Limit {
        self.channel.settings.limit
    }

    /// Holds `work` to the deadline.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.deadline else { return work.await };
        if deadline > Instant::now()
            && let Ok(outcome) = timeout_at(deadline, work).await
            // A server resets a call whose time is up, and its timer may be the quicker.
            && !outcome.as_ref().is_err_and(|failure| failure.code() == Code::Cancelled && deadline <= Instant::now())
        {
            return outcome;
        }
        let expired = status::expired();
        Err(match self.channel.unary.trouble().or_else(|| self.channel.streams.trouble()) {
            Some(trouble) => Status::deadline_exceeded(format!("{}; {}", expired.message(), trouble.message())),
            None => expired,
        })
    }

    /// Retries an attempt that fails with UNAVAILABLE, as far as `retries`, the budget and the deadline allow.
    /// A failure with `retry-after` is a refusal: the call did not run, so another replica may take it regardless.
    pub async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = (Result<T>, Option<ConnectionLease>)>,
    {
        let Channel { settings, retry_budget, .. } = &*self.channel;
        let allowed = if self.may_retry { settings.retries } else { 0 };
        if allowed > 0 {
            retry_budget.deposit();
        }
        let (mut retries, mut refusals) = (0, 0);
        loop {
            let (failure, lease) = match attempt().await {
                (Ok(answer), _) => return Ok(answer),
                (Err(failure), lease) => (explained(failure, lease.as_ref()), lease),
            };
            if failure.code() != Code::Unavailable {
                return Err(failure);
            }
            let has_other_replica = lease.is_some_and(ConnectionLease::penalize);
            let retry_after = retry_after(&failure);
            if retry_after.is_some() && has_other_replica && self.may_retry && refusals < IMMEDIATE_RESENDS {
                refusals += 1;
                continue;
            }
            let pause = backoff(Duration::from_millis(25), Duration::from_secs(1), retries);
            let pause = pause + retry_after.unwrap_or_default();
            let has_time = self.deadline.is_none_or(|deadline| Instant::now() + pause < deadline);
            if retries == allowed || !has_time || retry_after > Some(LONGEST_RETRY_AFTER) || !retry_budget.withdraw() {
                return Err(failure);
            }
            sleep(pause).await;
            retries += 1;
        }
    }

    /// Sends a request until a server takes it. `lease` is then the connection that did.
    pub(super) async fn send(
        &self,
        pool: &Arc<Pool>,
        request: &Replayable,
        lease: &mut Option<ConnectionLease>,
    ) -> Result<Response<BodySource>> {
        let mut resends: u32 = 0;
        loop {
            let taken = lease.insert(pool.pick(self.wait_for_ready, self.deadline).await?);
            match taken.send(&request.path, self.assemble(request), self.deadline).await {
                Ok(response) => return Ok(response),
                Err(SendFailure::Failed(failure)) => return Err(failure),
                Err(SendFailure::Rejected(failure)) if resends >= IMMEDIATE_RESENDS => return Err(failure),
                Err(SendFailure::Unprocessed | SendFailure::Rejected(_)) => *lease = None,
            }
            if let Some(stream) = &request.stream
                && !stream.lock().await.can_replay()
            {
                return Err(Status::unavailable("the server did not take the call, and too much was sent to resend"));
            }
            if let Some(failures) = resends.checked_sub(IMMEDIATE_RESENDS) {
                sleep(backoff(Duration::from_millis(1), Duration::from_millis(100), failures)).await;
            }
            resends = resends.saturating_add(1);
        }
    }

    fn assemble(&self, replayable: &Replayable) -> Request<RequestBody> {
        let mut request =
            Request::new(RequestBody::new(&replayable.body, replayable.stream.clone(), self.loans.as_deref()));
        *request.method_mut() = replayable.method.clone();
        let headers = request.headers_mut();
        headers.reserve(self.headers.len() + replayable.headers.len() + 2);
        if let (Some(deadline), Transport::Grpc) = (self.deadline, self.channel.settings.transport) {
            let left = deadline.saturating_duration_since(Instant::now());
            headers.extend(grpc::timeout_header(left).map(|value| (grpc::TIMEOUT, value)));
        }
        for (name, value) in replayable.headers.iter().chain(&self.headers) {
            headers.append(name, value.clone());
        }
        headers.entry(USER_AGENT).or_insert(AGENT);
        request
    }
}

fn retry_after(failure: &Status) -> Option<Duration> {
    let seconds: u32 = failure.metadata().as_ref().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}
