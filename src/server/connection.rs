//! Accepts connections, hands each to HTTP/1.1 or HTTP/2, and ends them without losing a call.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, Version};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::browsers::Cors;
use super::router::Router;
use super::{http1, http2};
use crate::transport::tls::Acceptor;
use crate::transport::{Body, Layered, Lease, Lingering, Listener, Peer, Reader, Stream, after_others, grpc, peek};

const MAX_CONNECTIONS: usize = 10_000;
pub const MAX_HEADER_BYTES: usize = 64 << 10;
/// Longer than proxies keep an idle connection, so that they close it first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// An idle grpcio channel never answers a GOAWAY, so a stopping server waits only this long for
/// a call that is already on its way.
const IDLE_LINGER: Duration = Duration::from_millis(100);
/// After a reply, the peer gets this long to read it, and to hang up or send another request.
const REPLY_LINGER: Duration = Duration::from_secs(1);
/// A reply of this size may still be on its way for a while after it has been written.
const LARGE_REPLY: usize = 16 << 10;

/// What all connections share.
pub struct ServerState {
    pub router: Router,
    /// Every listener and connection holds a receiver, so the server has drained when none is left.
    pub stopping: watch::Sender<bool>,
}

pub async fn accept_all(
    listener: Listener,
    tls: Option<Arc<Acceptor>>,
    state: Arc<ServerState>,
    mut stopping: watch::Receiver<bool>,
) {
    loop {
        let accepted = tokio::select! {
            // Connections that wait in the backlog have been promised an answer.
            biased;
            accepted = listener.accept(state.router.host.config.stall_timeout) => accepted,
            _ = stopping.wait_for(|&stopping| stopping) => return,
        };
        match accepted {
            Ok((stream, peer)) if state.stopping.receiver_count() <= MAX_CONNECTIONS => {
                tokio::spawn(serve(stream, peer, tls.clone(), state.clone(), stopping.clone()));
            }
            Ok((_, peer)) => log::warn!("turned away {peer}: the server has {MAX_CONNECTIONS} connections"),
            Err(_) if *stopping.borrow() => return,
            // Most likely there is no file descriptor left, until some connection closes.
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(
    stream: Stream,
    mut peer: Peer,
    tls: Option<Arc<Acceptor>>,
    state: Arc<ServerState>,
    mut stopping: watch::Receiver<bool>,
) {
    let activity = Arc::new(Activity::default());
    let serving = async {
        let stream = match tls {
            None => stream,
            Some(tls) => {
                let handshake = timeout(state.router.host.config.stall_timeout, Box::pin(tls.accept(stream))).await;
                match handshake.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
                    Ok(secured) => {
                        let chain = secured.get_ref().1.peer_certificates().unwrap_or_default();
                        (peer.is_secure, peer.certificate) = (true, chain.first().map(|first| first.to_vec()));
                        Box::new(secured)
                    }
                    Err(error) if is_hang_up(&error) => return,
                    Err(error) => return log::warn!("the TLS handshake with {peer} failed: {error}"),
                }
            }
        };
        let Ok((first, stream)) = peek(stream).await else { return };
        let stream = Box::new(Layered::new(stream, Lingering::default()));
        let connection = Connection { state, peer: Arc::new(peer), activity: activity.clone() };
        let served = match &first {
            b"PRI" => Box::pin(http2::serve(stream, &connection)).await,
            _ => Box::pin(http1::serve(stream, &connection)).await,
        };
        if let Some(error) = served.err().filter(|error| !is_hang_up(error)) {
            log::warn!("the connection from {} failed: {error}", connection.peer);
        }
    };
    let serving = pin!(serving);
    tokio::select! {
        biased;
        () = after_others(serving) => {}
        () = activity.until_done(&mut stopping) => {}
    }
}

/// Callers that give up and load balancers' checks do this all day, so it is not logged.
fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof)
}

/// What a call needs of its connection. Each call has a clone.
#[derive(Clone)]
pub struct Connection {
    pub state: Arc<ServerState>,
    pub peer: Arc<Peer>,
    activity: Arc<Activity>,
}

impl Connection {
    /// At least as many as are under way.
    pub fn calls(&self) -> usize {
        self.activity.calls()
    }

    /// Whether it is time to tell the peer to go elsewhere.
    pub fn is_closing(&self) -> bool {
        self.activity.is_closing.load(Relaxed)
    }

    pub async fn answer(&self, request: Request<Reader>) -> Response<Body> {
        self.activity.has_been_used.store(true, Relaxed);
        let (router, peer, is_http1) = (&self.state.router, self.peer.clone(), request.version() < Version::HTTP_2);
        let cors = Cors::new(&router.host.config.cors, request.headers());
        // A server of grpcio's has no list of origins. It fails every preflight, without which no page can send gRPC.
        let settled = if router.serves_only_servicers() { None } else { cors.screen(&request) };
        let is_grpc = request.headers().get(CONTENT_TYPE).is_some_and(grpc::is_content_type);
        let (mut response, mut lease) = match settled {
            None if is_grpc => super::grpc::answer(request, router, peer).await,
            Some(Err(refusal)) if is_grpc => (grpc::respond(Err(refusal)), Lease::default()),
            settled => Box::pin(super::http::answer(request, settled, router, peer)).await,
        };
        cors.label(response.headers_mut());
        // HTTP/1 has no GOAWAY. Closing between two requests would lose the one that is on its way.
        if is_http1 && *self.state.stopping.borrow() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let size = response.body().size();
        lease.overdraw(size);
        let (activity, needs_linger) = (self.activity.clone(), is_http1 || size >= LARGE_REPLY);
        response.body_mut().hold(Writing { activity, needs_linger, _lease: lease });
        response
    }
}

/// Each call holds a reference until its reply has been written.
#[derive(Default)]
struct Activity {
    has_been_used: AtomicBool,
    is_closing: AtomicBool,
    lingers_until: Mutex<Option<Instant>>,
}

impl Activity {
    /// Two references are the connection's own.
    fn calls(self: &Arc<Self>) -> usize {
        Arc::strong_count(self).saturating_sub(2)
    }

    /// Ends when the connection may be dropped: it has sent no request in time, or the server is
    /// stopping and its calls are over.
    async fn until_done(self: &Arc<Self>, stopping: &mut watch::Receiver<bool>) {
        let is_unused = || !self.has_been_used.load(Relaxed);
        tokio::select! {
            _ = stopping.wait_for(|&stopping| stopping) => {}
            () = async { sleep(IDLE_TIMEOUT).await; if !is_unused() { pending().await } } => return,
        }
        // A client that has only just connected is about to send its request.
        if is_unused() {
            sleep(IDLE_LINGER).await;
        }
        // The yield has the connection polled, so that it sees the flag.
        self.is_closing.store(true, Relaxed);
        tokio::task::yield_now().await;
        let mut give_up = Instant::now() + IDLE_LINGER;
        loop {
            if self.calls() > 0 {
                give_up = Instant::now() + REPLY_LINGER;
            }
            if Instant::now() > self.lingers_until.lock().map_or(give_up, |until| give_up.max(until)) {
                return;
            }
            sleep(IDLE_LINGER / 4).await;
        }
    }
}

/// Lives until a reply has been written.
struct Writing {
    activity: Arc<Activity>,
    needs_linger: bool,
    _lease: Lease,
}

impl Drop for Writing {
    fn drop(&mut self) {
        if self.needs_linger {
            *self.activity.lingers_until.lock() = Some(Instant::now() + REPLY_LINGER);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use crate::protocols::common::{Config, Host};

    const PROBE: &[u8] = b"GET /v2/health/live HTTP/1.1\r\n\r\n";

    fn connect() -> (DuplexStream, Arc<ServerState>) {
        let router = Router::new(Arc::new(Host::new(Config::default()).unwrap()));
        let state = Arc::new(ServerState { router, stopping: watch::Sender::new(false) });
        let (ours, theirs) = duplex(4096);
        tokio::spawn(serve(Box::new(theirs), Peer::default(), None, state.clone(), state.stopping.subscribe()));
        (ours, state)
    }

    async fn ask(peer: &mut DuplexStream) -> String {
        let mut reply = Vec::with_capacity(4096);
        peer.write_all(PROBE).await.unwrap();
        peer.read_buf(&mut reply).await.unwrap();
        String::from_utf8(reply).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_sends_no_request_is_closed_after_two_minutes() {
        for opening in [b"", b"POST /score HTTP/1.1\r\n".as_slice(), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", PROBE] {
            let ((mut peer, _state), began) = (connect(), Instant::now());
            peer.write_all(opening).await.unwrap();
            timeout(Duration::from_secs(1000), peer.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
            assert_eq!(began.elapsed().as_secs(), 120, "{opening:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stopping_server_answers_a_busy_connection_once_more_and_says_that_it_closes() {
        for pause in [0, 20, 900] {
            let (mut peer, state) = connect();
            assert!(!ask(&mut peer).await.contains("connection: close"));
            state.stopping.send_replace(true);
            sleep(Duration::from_millis(pause)).await;
            let reply = ask(&mut peer).await;
            assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("connection: close"), "{pause} {reply}");
            assert_eq!(peer.read(&mut [0]).await.unwrap(), 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_does_not_hold_up_a_stopping_server() {
        let (mut peer, state) = connect();
        ask(&mut peer).await;
        sleep(Duration::from_secs(5)).await;
        state.stopping.send_replace(true);
        timeout(Duration::from_millis(500), state.stopping.closed()).await.unwrap();
    }
}
