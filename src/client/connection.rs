//! The way to one endpoint that is up: an HTTP/2 connection, or some of HTTP/1.1.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, Uri};
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::body::RequestBody;
use super::endpoint::{CONNECT_TIMEOUT, Endpoint};
use super::http2::{Http2, Upload};
use crate::transport::{BodySource, Status, status};

/// Calls beyond this wait their turn.
const MAX_HTTP1_CONNECTIONS: usize = 128;
/// How long an endpoint that said UNAVAILABLE comes after the others. Failing fast, it would look the least busy.
const DISFAVOUR: Duration = Duration::from_millis(500);
/// One that was silent until a deadline comes after them for this many times as long as it was waited for.
const SILENCE_FACTOR: u32 = 10;
const LONGEST_DISFAVOUR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum HttpVersion {
    One,
    Two { window: u32, ping_interval: Duration },
}

pub struct Connection {
    endpoint: Endpoint,
    sender: Sender,
    is_retired: AtomicBool,
    calls: Arc<AtomicUsize>,
    responses: AtomicU64,
    disfavoured_until: Mutex<Option<Instant>>,
}

enum Sender {
    One { idle: Mutex<Vec<http1::SendRequest<RequestBody>>>, room: Arc<Semaphore> },
    Two(Http2),
}

pub enum SendFailure {
    /// The server provably did not process the request.
    Unprocessed,
    Failed(Status),
}

impl Connection {
    pub async fn open(endpoint: Endpoint, version: HttpVersion) -> Result<Self, Status> {
        let calls = Arc::<AtomicUsize>::default();
        let sender = match version {
            HttpVersion::One => open_http1(&endpoint).await.map(|first| Sender::One {
                idle: Mutex::new(vec![first]),
                room: Arc::new(Semaphore::new(MAX_HTTP1_CONNECTIONS)),
            }),
            HttpVersion::Two { window, ping_interval } => {
                let calls = calls.clone();
                let has_calls = move || calls.load(Relaxed) > 0;
                let open = async { Http2::open(endpoint.open().await?, window, ping_interval, has_calls).await };
                within_connect_timeout(open).await.map(Sender::Two)
            }
        };
        let sender = sender.map_err(|error| Status::unavailable(endpoint.explain(&error, &error.to_string())))?;
        Ok(Self {
            endpoint,
            sender,
            is_retired: false.into(),
            calls,
            responses: 0.into(),
            disfavoured_until: Mutex::default(),
        })
    }

    /// Whether it takes no new calls.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || matches!(&self.sender, Sender::Two(sender) if sender.is_closed())
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    pub fn is_disfavoured(&self) -> bool {
        self.disfavoured_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn disfavour(&self, time: Duration) {
        let mut until = self.disfavoured_until.lock();
        *until = (*until).max(Some(Instant::now() + time));
    }

    fn retire(&self) -> SendFailure {
        self.is_retired.store(true, Relaxed);
        SendFailure::Unprocessed
    }

    fn uri(&self, path: &PathAndQuery) -> http::Result<Uri> {
        let target = &self.endpoint.target;
        let uri = match &*target.prefix {
            "" => Uri::builder().path_and_query(path.clone()),
            prefix => Uri::builder().path_and_query(format!("{prefix}{path}")),
        };
        match self.sender {
            Sender::One { .. } => uri.build(),
            Sender::Two(_) => uri.scheme(target.scheme()).authority(target.authority.clone()).build(),
        }
    }

    fn judge_http1(failed: TrySendError<Request<RequestBody>>, has_begun: bool) -> SendFailure {
        match failed.message().is_some() || (failed.error().is_canceled() && !has_begun) {
            true => SendFailure::Unprocessed,
            false => SendFailure::Failed(status::broken(failed.into_error())),
        }
    }

    fn judge_http2(&self, error: h2::Error, has_begun: bool) -> SendFailure {
        let was_told = |reason| error.is_remote() && error.reason() == Some(reason);
        let is_lost = error.is_io() || error.is_go_away();
        if is_lost {
            self.retire();
        }
        // h2 gives a goodbye as the error only of the streams that it leaves out.
        let is_left_out = error.is_go_away() && was_told(h2::Reason::NO_ERROR);
        match is_left_out || (error.is_reset() && was_told(h2::Reason::REFUSED_STREAM)) || (is_lost && !has_begun) {
            true => SendFailure::Unprocessed,
            false => SendFailure::Failed(status::broken(error)),
        }
    }
}

/// One call's use of a connection, which counts as its load.
pub struct ConnectionLease {
    connection: Arc<Connection>,
    http1: Option<(http1::SendRequest<RequestBody>, OwnedSemaphorePermit)>,
    upload: Option<Upload>,
}

impl ConnectionLease {
    pub fn new(connection: Arc<Connection>) -> Self {
        connection.calls.fetch_add(1, Relaxed);
        Self { connection, http1: None, upload: None }
    }

    pub async fn send(
        &mut self,
        path: &PathAndQuery,
        mut request: Request<RequestBody>,
        deadline: Option<Instant>,
    ) -> Result<Response<BodySource>, SendFailure> {
        let connection = &self.connection;
        let responses = connection.responses.load(Relaxed);
        let _wait = deadline.map(|deadline| Wait { connection, responses, began: Instant::now(), deadline });
        let unusable = |error: http::Error| SendFailure::Failed(Status::invalid_argument(format!("{path}: {error}")));
        *request.uri_mut() = connection.uri(path).map_err(unusable)?;
        let response = match &connection.sender {
            Sender::Two(sender) => {
                let sent = sender.send(request).await.ok_or_else(|| connection.retire())?;
                let (response, upload) = sent.map_err(|error| connection.judge_http2(error, false))?;
                let upload = self.upload.insert(upload);
                response.await.map_err(|error| connection.judge_http2(error, upload.has_begun()))?.map(BodySource::H2)
            }
            Sender::One { idle, room } => {
                let permit = room.clone().acquire_owned().await.expect("the semaphore is never closed");
                let sender = loop {
                    let Some(mut sender) = idle.lock().pop() else {
                        // The pool will find out why, and whether another endpoint can take the call.
                        break open_http1(&connection.endpoint).await.map_err(|_| connection.retire())?;
                    };
                    if sender.ready().await.is_ok() {
                        break sender;
                    }
                };
                let host = HeaderValue::from_str(connection.endpoint.target.authority.as_str());
                request.headers_mut().insert(HOST, host.expect("an authority is ASCII"));
                let has_begun = request.body().has_begun.clone();
                let sent = self.http1.insert((sender, permit)).0.try_send_request(request).await;
                sent.map_err(|failed| Connection::judge_http1(failed, has_begun.load(Relaxed)))?.map(BodySource::Hyper)
            }
        };
        connection.responses.fetch_add(1, Relaxed);
        Ok(response)
    }

    /// The whole request has been sent and the whole reply read, so the socket can take another.
    pub fn finish(&mut self) {
        if let (Some((sender, _permit)), Sender::One { idle, .. }) = (self.http1.take(), &self.connection.sender) {
            idle.lock().push(sender);
        }
    }

    pub fn disfavour(&self) {
        self.connection.disfavour(DISFAVOUR);
    }
}

impl Drop for ConnectionLease {
    fn drop(&mut self) {
        self.connection.calls.fetch_sub(1, Relaxed);
    }
}

/// Names the endpoint, if the failure is the connection's and not the server's answer.
pub fn explained(failure: Status, turn: Option<&ConnectionLease>) -> Status {
    let cause = failure.source().filter(|cause| cause.is::<hyper::Error>() || cause.is::<h2::Error>());
    let Some((turn, cause)) = turn.zip(cause) else { return failure };
    let text = match &turn.connection.sender {
        Sender::Two(sender) if sender.has_missed_ping() => "the server did not answer a keep-alive ping",
        _ => failure.message(),
    };
    let text = turn.connection.endpoint.explain(cause, text);
    Status::with_metadata(failure.code(), text, failure.metadata().clone())
}

/// Finds a frozen server, whose socket stays open and which has no calls but those that wait in vain.
struct Wait<'a> {
    connection: &'a Connection,
    /// As the wait began.
    responses: u64,
    began: Instant,
    deadline: Instant,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.connection.responses.load(Relaxed) == self.responses && self.deadline <= Instant::now() {
            self.connection.disfavour((self.began.elapsed() * SILENCE_FACTOR).min(LONGEST_DISFAVOUR));
        }
    }
}

async fn within_connect_timeout<T>(open: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, open).await.map_err(|_| io::ErrorKind::TimedOut)?
}

async fn open_http1(endpoint: &Endpoint) -> io::Result<http1::SendRequest<RequestBody>> {
    let stream = within_connect_timeout(endpoint.open()).await?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}
