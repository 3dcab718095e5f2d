//! Sends a request's body over HTTP/2: all at once, or message by message as the caller writes them.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body_util::BodyExt;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tonic::body::Body;

use super::body::{Piece, RequestBody};

/// A stream that the server did not process can be sent again, as long as it has been no longer than this.
const REPLAY_BYTES: usize = 256 << 10;

/// Each attempt at the call locks it in turn.
pub type SharedRequests = Arc<Mutex<Requests>>;

/// The body of a call whose requests are a stream.
pub struct Requests {
    unsent: Option<Body>,
    sent: Vec<Bytes>,
    sent_bytes: usize,
}

impl Requests {
    pub fn share(body: Body) -> SharedRequests {
        Arc::new(Mutex::new(Self { unsent: Some(body), sent: Vec::new(), sent_bytes: 0 }))
    }

    pub fn can_replay(&self) -> bool {
        self.sent_bytes <= REPLAY_BYTES
    }

    async fn send_to(&mut self, stream: &mut SendStream<Piece>) -> Option<()> {
        for chunk in &self.sent {
            stream.send_data(chunk.clone().into(), false).ok()?;
        }
        while let Some(body) = &mut self.unsent {
            // h2 would buffer any amount, so take the next chunk only when the server has room.
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
            }
            let Some(frame) = body.frame().await else { break };
            let chunk = frame.ok()?.into_data().ok()?;
            self.sent_bytes = self.sent_bytes.saturating_add(chunk.len());
            if self.sent_bytes <= REPLAY_BYTES {
                self.sent.push(chunk.clone())
            } else {
                self.sent.clear()
            }
            stream.send_data(chunk.into(), false).ok()?;
        }
        self.unsent = None;
        stream.send_data(Bytes::new().into(), true).ok()
    }
}

/// Dropping this cancels what is not yet written. h2 would go on sending it after the server has answered.
pub enum Upload {
    /// Each piece holds a clone of `has_begun` until it has been written.
    Whole {
        stream: SendStream<Piece>,
        has_begun: Arc<AtomicBool>,
    },
    Stream(AbortHandle),
}

impl Upload {
    pub fn start(mut stream: SendStream<Piece>, mut body: RequestBody) -> Self {
        if let Some(requests) = body.stream {
            let send = async move {
                if requests.lock().await.send_to(&mut stream).await.is_none() {
                    stream.send_reset(Reason::CANCEL);
                }
            };
            return Self::Stream(tokio::spawn(send).abort_handle());
        }
        // h2 copies no piece, and sends each as the server's window allows. If it refuses one, the response says why.
        while let Some(piece) = body.next_piece() {
            if stream.send_data(piece, body.is_empty()).is_err() {
                stream.send_reset(Reason::CANCEL);
            }
        }
        Self::Whole { stream, has_begun: body.has_begun }
    }

    /// Whether the server may have enough to act on. For a stream, the headers are enough.
    pub fn has_begun(&self) -> bool {
        !matches!(self, Self::Whole { has_begun, .. } if !has_begun.load(Relaxed))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        match self {
            Self::Whole { stream, has_begun } if Arc::strong_count(has_begun) > 1 => stream.send_reset(Reason::CANCEL),
            Self::Whole { .. } => {}
            Self::Stream(task) => task.abort(),
        }
    }
}
