//! The connection to one replica: a socket that speaks HTTP/2, or a pool of sockets that speak HTTP/1.1.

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
use super::http2::Http2;
use super::pool::Pool;
use super::upload::Upload;
use crate::transport::{BodySource, Status, status};

/// Calls beyond this wait their turn.
const MAX_HTTP1_CONNECTIONS: usize = 128;
/// How long a replica that said UNAVAILABLE is passed over. It fails fast, so it would look the least busy.
const PENALTY: Duration = Duration::from_millis(500);
/// A replica that was silent until a deadline is passed over for this many times the length of that wait.
const SILENCE_FACTOR: u32 = 10;
const LONGEST_PENALTY: Duration = Duration::from_secs(60);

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
    penalized_until: Mutex<Option<Instant>>,
}

enum Sender {
    One { idle: Mutex<Vec<http1::SendRequest<RequestBody>>>, room: Arc<Semaphore> },
    Two(Http2),
}

pub enum SendFailure {
    /// The server provably did not process the request.
    Unprocessed,
    /// The same, but the server reported an error, which the request may cause again.
    Rejected(Status),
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
                let open = async { Http2::open(endpoint.open(version).await?, window, ping_interval, has_calls).await };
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
            penalized_until: Mutex::default(),
        })
    }

    /// Whether it takes no new calls.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || matches!(&self.sender, Sender::Two(sender) if sender.is_closed())
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Relaxed)
    }

    pub fn is_penalized(&self) -> bool {
        self.penalized_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn penalize(&self, time: Duration) {
        let mut until = self.penalized_until.lock();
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

    fn classify_http1(failed: TrySendError<Request<RequestBody>>, has_begun: bool) -> SendFailure {
        match failed.message().is_some() || (failed.error().is_canceled() && !has_begun) {
            true => SendFailure::Unprocessed,
            false => SendFailure::Failed(status::broken(failed.into_error())),
        }
    }

    fn classify_http2(&self, error: h2::Error, has_begun: bool) -> SendFailure {
        let is_lost = error.is_io() || error.is_go_away();
        if is_lost {
            self.retire();
        }
        match error.reason().filter(|_| error.is_remote()) {
            // h2 gives the server's GOAWAY as the error only of the streams that it leaves out.
            Some(h2::Reason::NO_ERROR) if error.is_go_away() => SendFailure::Unprocessed,
            Some(_) if error.is_go_away() => SendFailure::Rejected(status::broken(error)),
            Some(h2::Reason::REFUSED_STREAM) => SendFailure::Unprocessed,
            _ if is_lost && !has_begun => SendFailure::Unprocessed,
            _ => SendFailure::Failed(status::broken(error)),
        }
    }
}

/// One call's use of a connection, which counts as its load.
pub struct ConnectionLease {
    pool: Arc<Pool>,
    connection: Arc<Connection>,
    http1: Option<(http1::SendRequest<RequestBody>, OwnedSemaphorePermit)>,
    upload: Option<Upload>,
}

impl ConnectionLease {
    pub fn new(pool: Arc<Pool>, connection: Arc<Connection>) -> Self {
        connection.calls.fetch_add(1, Relaxed);
        Self { pool, connection, http1: None, upload: None }
    }

    pub async fn send(
        &mut self,
        path: &PathAndQuery,
        mut request: Request<RequestBody>,
        deadline: Option<Instant>,
    ) -> Result<Response<BodySource>, SendFailure> {
        let connection = &self.connection;
        let responses = connection.responses.load(Relaxed);
        let _check = deadline.map(|deadline| SilenceCheck { connection, responses, began: Instant::now(), deadline });
        let unusable = |error: http::Error| SendFailure::Failed(Status::invalid_argument(format!("{path}: {error}")));
        *request.uri_mut() = connection.uri(path).map_err(unusable)?;
        let response = match &connection.sender {
            Sender::Two(sender) => {
                let sent = sender.send(request).await.ok_or_else(|| connection.retire())?;
                let (response, upload) = sent.map_err(|error| connection.classify_http2(error, false))?;
                let upload = self.upload.insert(upload);
                response
                    .await
                    .map_err(|error| connection.classify_http2(error, upload.has_begun()))?
                    .map(BodySource::H2)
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
                sent.map_err(|failed| Connection::classify_http1(failed, has_begun.load(Relaxed)))?
                    .map(BodySource::Hyper)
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

    /// Has calls pass over this replica for a while. Says whether another is up that is not passed over.
    pub fn penalize(self) -> bool {
        self.connection.penalize(PENALTY);
        self.pool.has_unpenalized()
    }
}

impl Drop for ConnectionLease {
    fn drop(&mut self) {
        self.connection.calls.fetch_sub(1, Relaxed);
    }
}

/// Names the endpoint, if the failure is the connection's and not the server's answer.
pub fn explained(failure: Status, lease: Option<&ConnectionLease>) -> Status {
    let cause = failure.source().filter(|cause| cause.is::<hyper::Error>() || cause.is::<h2::Error>());
    let Some((lease, cause)) = lease.zip(cause) else { return failure };
    let text = match &lease.connection.sender {
        Sender::Two(sender) if sender.has_missed_ping() => "the server did not answer a keep-alive ping",
        _ => failure.message(),
    };
    let text = lease.connection.endpoint.explain(cause, text);
    Status::with_metadata(failure.code(), text, failure.metadata().clone())
}

/// Penalizes a frozen server: one that answered no call at all while this one waited until its deadline.
struct SilenceCheck<'a> {
    connection: &'a Connection,
    /// The connection's count of them when the wait began.
    responses: u64,
    began: Instant,
    deadline: Instant,
}

impl Drop for SilenceCheck<'_> {
    fn drop(&mut self) {
        if self.connection.responses.load(Relaxed) == self.responses && self.deadline <= Instant::now() {
            self.connection.penalize((self.began.elapsed() * SILENCE_FACTOR).min(LONGEST_PENALTY));
        }
    }
}

async fn within_connect_timeout<T>(open: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, open).await.map_err(|_| io::ErrorKind::TimedOut)?
}

async fn open_http1(endpoint: &Endpoint) -> io::Result<http1::SendRequest<RequestBody>> {
    let stream = within_connect_timeout(endpoint.open(HttpVersion::One)).await?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}
