//! One call from its start to its deadline, however often it has to be sent.

use std::sync::Arc;
use std::time::Duration;

use http::header::USER_AGENT;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use tokio::time::{Instant, sleep, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};

use super::body::{Loans, RequestBody};
use super::connection::{ConnectionLease, HttpVersion, SendFailure, explained};
use super::endpoint::Target;
use super::pool::{Pool, backoff};
use crate::transport::{BodySource, Code, Limit, Parts, Result, Status, WINDOW_BYTES, grpc, status};

const AGENT: HeaderValue = HeaderValue::from_static(concat!("tensorwire/", env!("CARGO_PKG_VERSION")));
/// What a server may send ahead of a stream's reader. A connection has one size for all its
/// calls, so streams have connections of their own.
const STREAM_WINDOW: u32 = 256 << 10;
/// A request that was not processed is sent again at once this many times, and then with pauses.
const HASTY_REPEATS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Grpc,
    Http,
}

pub struct Settings {
    pub transport: Transport,
    pub gzip: bool,
    /// For a reply, as sent and as decoded.
    pub limit: Limit,
    /// How often a call that fails with UNAVAILABLE is repeated.
    pub retries: u32,
    pub ping_interval: Duration,
    /// Without this, every gRPC call goes through tonic.
    pub frames_directly: bool,
}

/// What the calls of one client share.
pub struct Channel {
    pub settings: Settings,
    pub(super) unary: Arc<Pool>,
    pub(super) streams: Arc<Pool>,
    retry_budget: TpsBudget,
}

impl Channel {
    pub fn new(targets: Vec<Target>, settings: Settings) -> Self {
        let targets: Vec<_> = targets.into_iter().map(Arc::new).collect();
        let pool = |window| match settings.transport {
            Transport::Grpc => Pool::new(&targets, HttpVersion::Two { window, ping_interval: settings.ping_interval }),
            Transport::Http => Pool::new(&targets, HttpVersion::One),
        };
        // In any ten seconds: twenty retries, and one more for every five calls.
        let retry_budget = TpsBudget::new(Duration::from_secs(10), 2, 0.2);
        Self { unary: pool(WINDOW_BYTES), streams: pool(STREAM_WINDOW), settings, retry_budget }
    }
}

/// Dropping one of its futures cancels what that has sent.
#[derive(Clone)]
pub struct ClientCall {
    pub channel: Arc<Channel>,
    pub headers: HeaderMap,
    pub deadline: Option<Instant>,
    pub wait_for_ready: bool,
    /// False within an attempt that is itself repeated.
    pub may_retry: bool,
    /// Present if the inputs lie in the caller's memory.
    pub loans: Option<Arc<Loans>>,
}

/// A request that can be sent any number of times.
pub(super) struct Repeatable {
    pub method: Method,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Parts,
}

impl ClientCall {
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

    /// Repeats an attempt that fails with UNAVAILABLE, as far as `retries`, the budget and the deadline allow.
    pub async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = (Result<T>, Option<ConnectionLease>)>,
    {
        let Channel { settings, retry_budget, .. } = &*self.channel;
        let allowed = if self.may_retry { settings.retries } else { 0 };
        if allowed > 0 {
            retry_budget.deposit();
        }
        let mut retries = 0;
        loop {
            let (failure, turn) = match attempt().await {
                (Ok(answer), _) => return Ok(answer),
                (Err(failure), turn) => (explained(failure, turn.as_ref()), turn),
            };
            if failure.code() != Code::Unavailable {
                return Err(failure);
            }
            if let Some(turn) = turn {
                turn.disfavour();
            }
            let pause = backoff(Duration::from_millis(25), Duration::from_secs(1), retries);
            let has_time = self.deadline.is_none_or(|deadline| Instant::now() + pause < deadline);
            if retries == allowed || !has_time || !retry_budget.withdraw() {
                return Err(failure);
            }
            sleep(pause).await;
            retries += 1;
        }
    }

    /// Sends a request until a server takes it. `turn` is then the connection that did.
    pub(super) async fn send(
        &self,
        pool: &Arc<Pool>,
        request: &Repeatable,
        turn: &mut Option<ConnectionLease>,
    ) -> Result<Response<BodySource>> {
        let mut repeats: u32 = 0;
        loop {
            let taken = turn.insert(pool.pick(self.wait_for_ready, self.deadline).await?);
            match taken.send(&request.path, self.assemble(request), self.deadline).await {
                Ok(response) => return Ok(response),
                Err(SendFailure::Failed(failure)) => return Err(failure),
                Err(SendFailure::Unprocessed) => *turn = None,
            }
            if let Some(slow_repeats) = repeats.checked_sub(HASTY_REPEATS) {
                sleep(backoff(Duration::from_millis(1), Duration::from_millis(100), slow_repeats)).await;
            }
            repeats = repeats.saturating_add(1);
        }
    }

    fn assemble(&self, repeatable: &Repeatable) -> Request<RequestBody> {
        let mut request = Request::new(RequestBody::new(&repeatable.body, self.loans.as_deref()));
        *request.method_mut() = repeatable.method.clone();
        let headers = request.headers_mut();
        headers.reserve(self.headers.len() + repeatable.headers.len() + 2);
        if let (Some(deadline), Transport::Grpc) = (self.deadline, self.channel.settings.transport) {
            let left = deadline.saturating_duration_since(Instant::now());
            headers.extend(grpc::timeout_header(left).map(|value| (grpc::TIMEOUT, value)));
        }
        for (name, value) in repeatable.headers.iter().chain(&self.headers) {
            headers.append(name, value.clone());
        }
        headers.entry(USER_AGENT).or_insert(AGENT);
        request
    }
}
