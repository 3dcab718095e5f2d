//! Accepts connections, serves HTTP/1.1 or HTTP/2 on each, and ends them gracefully.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::router::Router;
use crate::transport::tls::Acceptor;
use crate::transport::{
    Body, FRAME_BYTES, Lease, Lingering, Listener, Peer, Stream, WINDOW_BYTES, after_others, busy_poll, grpc,
};

const MAX_CONNECTIONS: usize = 10_000;
const MAX_STREAMS: u32 = 1024;
/// Where streams may go unread, each has a window to itself, or a few could stop their whole connection.
const SEPARATE_WINDOW_BYTES: u32 = 1 << 20;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// Longer than proxies keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// An idle grpcio channel never answers a goodbye, so a stopping server waits only this long for
/// a call that is already on its way.
const IDLE_LINGER: Duration = Duration::from_millis(100);
/// After a reply, the peer gets this long to read it and hang up.
const REPLY_LINGER: Duration = Duration::from_secs(1);
/// A reply of this size may still be on its way for a while after it has been written.
const LARGE_REPLY: usize = 16 << 10;

/// What all connections share.
pub struct ServerState {
    pub router: Router,
    pub tls: Option<Acceptor>,
    /// Every listener and connection holds a receiver, so the server has drained when none is left.
    pub stopping: watch::Sender<bool>,
}

pub async fn accept_all(listener: Listener, state: Arc<ServerState>, mut stopping: watch::Receiver<bool>) {
    loop {
        let accepted = tokio::select! {
            // Connections that wait in the backlog have been promised an answer.
            biased;
            accepted = listener.accept() => accepted,
            _ = stopping.wait_for(|&stopping| stopping) => return,
        };
        match accepted {
            Ok((stream, peer)) if state.stopping.receiver_count() <= MAX_CONNECTIONS => {
                tokio::spawn(serve(stream, peer, state.clone(), stopping.clone()));
            }
            Ok(_) => {}
            Err(_) if *stopping.borrow() => return,
            // Most likely there is no file descriptor left, until some connection closes.
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Each call holds a reference until its reply has been written.
#[derive(Default)]
struct Activity {
    has_been_used: AtomicBool,
    last_large_reply: Mutex<Option<Instant>>,
}

/// Lives until a reply has been written.
struct Writing {
    activity: Arc<Activity>,
    is_large: bool,
    _lease: Lease,
}

impl Drop for Writing {
    fn drop(&mut self) {
        if self.is_large {
            *self.activity.last_large_reply.lock() = Some(Instant::now());
        }
    }
}

async fn serve(mut stream: Stream, mut peer: Peer, state: Arc<ServerState>, mut stopping: watch::Receiver<bool>) {
    if let Some(acceptor) = &state.tls {
        let handshake = timeout(state.router.host.config.stall_timeout, acceptor.accept(stream));
        stream = tokio::select! {
            secured = handshake => match secured {
                Ok(Ok(secured)) => {
                    let chain = secured.get_ref().1.peer_certificates().unwrap_or_default();
                    (peer.is_secure, peer.certificate) = (true, chain.first().map(|first| first.to_vec()));
                    Box::new(secured)
                }
                _ => return,
            },
            () = linger_after(&mut stopping) => return,
        };
    }
    let (activity, peer) = (Arc::new(Activity::default()), Arc::new(peer));
    let service = service_fn(|request| {
        activity.has_been_used.store(true, Relaxed);
        busy_poll::note_work();
        // Boxed, or hyper and tokio would copy the whole future several times.
        Box::pin(answer(request, state.clone(), peer.clone(), activity.clone()))
    });
    let builder = builder(&state.router);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Lingering::new(stream)), service));
    let is_unused = || !activity.has_been_used.load(Relaxed);
    let mut never_used = pin!(sleep(IDLE_TIMEOUT));
    tokio::select! {
        biased;
        _ = after_others(connection.as_mut()) => return,
        _ = stopping.wait_for(|&stopping| stopping) => {}
        () = async { (&mut never_used).await; if !is_unused() { std::future::pending().await } } => {}
    }
    // A client that has only just connected is about to send its request.
    if is_unused() && timeout(IDLE_LINGER, &mut connection).await.is_ok() {
        return;
    }
    connection.as_mut().graceful_shutdown();
    let mut give_up = Instant::now() + IDLE_LINGER;
    loop {
        if Arc::strong_count(&activity) > 1 {
            give_up = Instant::now() + REPLY_LINGER;
        }
        give_up = activity.last_large_reply.lock().map_or(give_up, |written| give_up.max(written + REPLY_LINGER));
        if Instant::now() > give_up || timeout(IDLE_LINGER / 4, &mut connection).await.is_ok() {
            return;
        }
    }
}

async fn linger_after(stopping: &mut watch::Receiver<bool>) {
    drop(stopping.wait_for(|&stopping| stopping).await);
    sleep(IDLE_LINGER).await;
}

fn builder(router: &Router) -> Builder<TokioExecutor> {
    let (stream_window, connection_window) = match router.may_leave_requests_unread() {
        true => (SEPARATE_WINDOW_BYTES, SEPARATE_WINDOW_BYTES * MAX_STREAMS),
        false => (WINDOW_BYTES, WINDOW_BYTES),
    };
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_TIMEOUT)
        .auto_date_header(false)
        .initial_stream_window_size(stream_window)
        .initial_connection_window_size(connection_window)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        // A burst of cancellations is ordinary when many deadlines pass together.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize);
    builder
}

async fn answer(
    request: http::Request<Incoming>,
    state: Arc<ServerState>,
    peer: Arc<Peer>,
    activity: Arc<Activity>,
) -> Result<http::Response<Body>, Infallible> {
    let header_bytes =
        || request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
    // hyper holds HTTP/1's headers only to the size of its read buffer.
    if request.version() < http::Version::HTTP_2 && header_bytes() > MAX_HEADER_BYTES as usize {
        let mut refusal = http::Response::new(Body::default());
        *refusal.status_mut() = http::StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        return Ok(refusal);
    }
    let (mut response, mut lease) = if request.headers().get(CONTENT_TYPE).is_some_and(grpc::is_content_type) {
        super::grpc::answer(request, &state.router, peer).await
    } else {
        Box::pin(super::http::answer(request, &state.router, peer)).await
    };
    let size = response.body().size();
    lease.overdraw(size);
    response.body_mut().hold(Writing { activity, is_large: size >= LARGE_REPLY, _lease: lease });
    Ok(response)
}
