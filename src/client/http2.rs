//! An HTTP/2 connection, on h2 itself. hyper's client would add a channel and two tasks to each call.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Ping, PingPong};
use http::Request;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::body::{Piece, RequestBody};
use super::greeting::{self, LastRead};
use super::upload::Upload;
use crate::transport::{FRAME_BYTES, Stream, after_others};

const LONGEST_PING_WAIT: Duration = Duration::from_secs(20);
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// Each call's own window bounds its memory. With this one out of the way, no call can stall the
/// others, and h2's allowance for small DATA frames, which is half of it, lasts for any slow reader.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

pub struct Http2 {
    /// Calls beyond the server's limit on streams wait for this lock, so one that gives up has sent nothing.
    sender: Mutex<SendRequest<Piece>>,
    has_missed_ping: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Http2 {
    /// While there are calls, it pings a server that has been silent for `ping_interval`.
    pub async fn open(
        stream: Stream,
        window: u32,
        ping_interval: Duration,
        has_calls: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let (stream, last_read, greeting) = greeting::watch(stream);
        let mut builder = Builder::new();
        builder
            // Until the server has said how many it allows; grpcio resets those past its limit.
            .initial_max_send_streams(1)
            .initial_window_size(window)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false);
        let opened = builder.handshake(stream).await.map_err(io::Error::other).map(|(sender, mut connection)| {
            let pings = connection.ping_pong().expect("it is asked for once");
            let has_missed_ping = Arc::<AtomicBool>::default();
            let missed = has_missed_ping.clone();
            let task = tokio::spawn(async move {
                let run = async {
                    tokio::select! {
                        biased;
                        _ = &mut connection => {}
                        () = missed_ping(pings, last_read, ping_interval, has_calls) => missed.store(true, Relaxed),
                    }
                };
                after_others(pin!(run)).await;
            });
            Self { sender: Mutex::new(sender), has_missed_ping, task }
        });
        greeting.await.and(opened)
    }

    pub fn is_closed(&self) -> bool {
        self.task.is_finished()
    }

    pub fn has_missed_ping(&self) -> bool {
        self.has_missed_ping.load(Relaxed)
    }

    /// None if the connection takes no more calls, and has sent nothing that a server could process.
    pub async fn send(&self, request: Request<RequestBody>) -> Option<Result<(ResponseFuture, Upload), h2::Error>> {
        let (head, body) = request.into_parts();
        let mut sender = self.sender.lock().await;
        poll_fn(|context| sender.poll_ready(context)).await.ok()?;
        let (response, stream) = match sender.send_request(Request::from_parts(head, ()), body.is_empty()) {
            Ok(opened) => opened,
            Err(error) => return Some(Err(error)),
        };
        // The sender holds on to a stream that waits for room, and would keep h2 from cancelling it.
        poll_fn(|context| sender.poll_ready(context)).await.ok()?;
        drop(sender);
        Some(Ok((response, Upload::start(stream, body))))
    }
}

/// Ends when a ping goes unanswered.
async fn missed_ping(mut pings: PingPong, last_read: LastRead, interval: Duration, has_calls: impl Fn() -> bool) {
    loop {
        let silence = last_read.lock().elapsed();
        if silence < interval {
            sleep(interval - silence).await;
        } else if !has_calls() {
            sleep(interval).await;
        } else {
            match timeout(interval.min(LONGEST_PING_WAIT), pings.ping(Ping::opaque())).await {
                Ok(Ok(_)) => {}
                // The connection is ending by itself.
                Ok(Err(_)) => std::future::pending().await,
                Err(_) => return,
            }
        }
    }
}
