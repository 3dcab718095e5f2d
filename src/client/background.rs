//! A gRPC call that runs as a task, while any thread writes to it, reads from it, watches it or cancels it.

use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::call::ClientCall;
use super::grpc::{GrpcMethod, ReplyStream};
use crate::transport::grpc::{Framed, Request};
use crate::transport::{Result, Status};

/// What may wait in each direction, beside HTTP/2's window.
const QUEUE_BYTES: u32 = 256 << 10;
/// What a message takes of that, beside its length.
const MESSAGE_OVERHEAD: usize = 128;

/// What is known of a call so far.
#[derive(Clone, Default)]
pub struct Progress {
    pub headers: Option<HeaderMap>,
    /// If the replies are no stream.
    pub reply: Option<Bytes>,
    /// Once the call has ended. Its metadata are the trailers.
    pub status: Option<Status>,
    /// Whether this side ended it.
    is_cancelled: bool,
}

impl Progress {
    /// Makes a unary call in the caller's own task.
    pub async fn of_unary(
        call: ClientCall,
        method: GrpcMethod,
        request: Framed,
        closed: watch::Receiver<bool>,
    ) -> Self {
        let mut progress = Self::default();
        let work = call.within(async {
            let mut replies = call.open(&method, Request::One(request)).await?;
            progress.headers = replies.initial_metadata();
            progress.reply = Some(replies.only().await?);
            replies.status().await
        });
        let status = unless_closed(closed, work).await.unwrap_or_else(|failure| failure);
        Self { status: Some(status), ..progress }
    }
}

/// Cancels `work` when its channel is closed.
async fn unless_closed<T>(mut closed: watch::Receiver<bool>, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        true = async { closed.wait_for(|&closed| closed).await.is_ok() } => Err(Status::cancelled("Channel closed!")),
    }
}

pub struct BackgroundCall {
    /// None ends the requests.
    requests: Queue<Option<Framed>>,
    replies: Mutex<UnboundedReceiver<Queued<Bytes>>>,
    progress: watch::Sender<Progress>,
    has_stream: bool,
}

impl BackgroundCall {
    /// Without a `request`, the requests are those that are written. Without a `method`, the call only waits for a
    /// connection. Nothing is sent before `credentials` has given its headers.
    pub fn spawn(
        mut call: ClientCall,
        method: Option<GrpcMethod>,
        request: Option<Framed>,
        credentials: Option<oneshot::Receiver<HeaderMap>>,
        closed: watch::Receiver<bool>,
    ) -> Self {
        let ((requests, written), (replies, received)) = (Queue::new(), Queue::new());
        let has_stream = request.is_none() || method.as_ref().is_some_and(|method| method.streams_replies);
        let (progress, mut changes) = watch::channel(Progress::default());
        let task = Task { progress: progress.clone(), replies };
        tokio::spawn(async move {
            let limits = ClientCall { headers: HeaderMap::new(), ..call.clone() };
            let work = limits.within(async {
                if let Some(credentials) = credentials {
                    let headers = credentials.await.map_err(|_| Status::cancelled("the call was dropped"))?;
                    headers.iter().for_each(|(name, value)| _ = call.headers.append(name, value.clone()));
                }
                let Some(method) = method else { return call.connect().await.map(|()| Status::ok("")) };
                let request = request.map_or_else(|| request_stream(written), Request::One);
                task.receive(call.open(&method, request).await?, method.streams_replies).await
            });
            tokio::select! {
                biased;
                _ = changes.wait_for(|progress| progress.is_cancelled) => {}
                status = unless_closed(closed, work) => {
                    end(&task.progress, status.unwrap_or_else(|failure| failure), false);
                }
            }
        });
        Self { requests, replies: Mutex::new(received), progress, has_stream }
    }

    /// Waits for room, and says whether the call still takes requests. None ends them.
    pub async fn write(&self, request: Option<Framed>) -> bool {
        let size = request.as_ref().map_or(0, Framed::size);
        !self.is_done() && self.requests.push(request, size).await
    }

    /// The next of a stream of replies. After the last, the call has its status.
    pub async fn read(&self) -> Option<Bytes> {
        let (reply, _room) = self.replies.lock().await.recv().await?;
        (!self.progress.borrow().is_cancelled).then_some(reply)
    }

    /// Waits for the headers, or with `to_the_end` for the status.
    pub async fn progress(&self, to_the_end: bool) -> Progress {
        let mut changes = self.progress.subscribe();
        let reached = changes.wait_for(|now| now.status.is_some() || (!to_the_end && now.headers.is_some())).await;
        reached.expect("this holds the sender").clone()
    }

    pub fn is_done(&self) -> bool {
        self.progress.borrow().status.is_some()
    }

    /// Says whether the call had yet to end.
    pub fn cancel(&self, status: Status) -> bool {
        end(&self.progress, status, true)
    }
}

impl Drop for BackgroundCall {
    /// A unary call needs nobody to finish it.
    fn drop(&mut self) {
        if self.has_stream {
            self.cancel(Status::cancelled("the call was dropped"));
        }
    }
}

fn end(progress: &watch::Sender<Progress>, status: Status, is_cancelled: bool) -> bool {
    progress.send_if_modified(|progress| {
        let is_first = progress.status.is_none();
        if is_first {
            (progress.status, progress.is_cancelled) = (Some(status), is_cancelled);
        }
        is_first
    })
}

fn request_stream(written: UnboundedReceiver<Queued<Option<Framed>>>) -> Request {
    let requests = stream::unfold(written, |mut written| async {
        match written.recv().await {
            Some((request, _room)) => Some((request?, written)),
            // The call was dropped, and is being cancelled. The server must not take the requests so far for all.
            None => pending().await,
        }
    });
    Request::Many(requests.fuse().boxed())
}

struct Task {
    progress: watch::Sender<Progress>,
    replies: Queue<Bytes>,
}

impl Task {
    async fn receive(&self, mut replies: ReplyStream, is_stream: bool) -> Result<Status> {
        self.progress.send_modify(|progress| progress.headers = replies.initial_metadata());
        if !is_stream {
            let reply = replies.only().await?;
            self.progress.send_modify(|progress| progress.reply = Some(reply));
            return replies.status().await;
        }
        while let Some(reply) = replies.next().await? {
            let size = reply.len();
            self.replies.push(reply, size).await;
        }
        let status = replies.status().await;
        // As in grpcio, a stream has succeeded only once it has been read, and until then it can be cancelled.
        drop(self.replies.room.acquire_many(QUEUE_BYTES).await);
        status
    }
}

impl Drop for Task {
    /// Even a panic leaves nobody waiting.
    fn drop(&mut self) {
        if self.progress.borrow().status.is_none() {
            end(&self.progress, Status::internal("cannot read the reply"), false);
        }
    }
}

type Queued<T> = (T, OwnedSemaphorePermit);

/// A channel that is bounded in bytes.
struct Queue<T> {
    items: UnboundedSender<Queued<T>>,
    room: Arc<Semaphore>,
}

impl<T> Queue<T> {
    fn new() -> (Self, UnboundedReceiver<Queued<T>>) {
        let (items, receiver) = unbounded_channel();
        (Self { items, room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)) }, receiver)
    }

    /// Says whether there is still a receiver. One that is dropped frees all the room.
    async fn push(&self, item: T, size: usize) -> bool {
        let cost = (size + MESSAGE_OVERHEAD).min(QUEUE_BYTES as usize) as u32;
        let room = self.room.clone().acquire_many_owned(cost).await.expect("the semaphore is never closed");
        self.items.send((item, room)).is_ok()
    }
}
