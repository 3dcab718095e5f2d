//! HTTP bodies: [`Body`] goes out, and [`Reader`] takes one in.

mod backlog;
pub mod compression;
mod pace;
mod reader;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use smallvec::SmallVec;

pub use self::compression::Compression;
pub use self::pace::Pace;
pub use self::reader::{BodySource, Reader};
use crate::transport::Status;

/// The pieces of a message, in order.
pub type Parts = SmallVec<[Bytes; 3]>;

type Held = Option<Arc<dyn Send + Sync>>;

pub struct Body {
    content: Content,
    held: Held,
    /// Whether it is a series of replies, which its reader may take at its leisure.
    pub is_stream: bool,
}

enum Content {
    Whole(smallvec::IntoIter<[Bytes; 3]>),
    Stream { body: tonic::body::Body, size: usize },
}

impl Body {
    pub fn new(parts: impl IntoIterator<Item = Bytes>) -> Self {
        let parts: Parts = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Self { content: Content::Whole(parts.into_iter()), held: None, is_stream: false }
    }

    /// `size` is that of what exists of it already.
    pub fn stream(body: impl http_body::Body<Data = Bytes, Error = Status> + Send + 'static, size: usize) -> Self {
        Self { content: Content::Stream { body: tonic::body::Body::new(body), size }, held: None, is_stream: true }
    }

    /// The bytes that are known to be left.
    pub fn size(&self) -> usize {
        match &self.content {
            Content::Whole(parts) => parts.as_slice().iter().map(Bytes::len).sum(),
            Content::Stream { size, .. } => *size,
        }
    }

    /// Keeps `value` until the last byte has gone to the socket.
    pub fn hold(&mut self, value: impl Send + Sync + 'static) {
        self.held = Some(Arc::new(value));
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::new([])
    }
}

impl http_body::Body for Body {
    type Data = Chunk;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Chunk>, Status>>> {
        let Self { content, held, .. } = self.get_mut();
        match content {
            Content::Stream { body, .. } => Pin::new(body)
                .poll_frame(context)
                .map_ok(|frame| frame.map_data(|bytes| Chunk { bytes, _held: held.clone() })),
            Content::Whole(parts) => Poll::Ready(
                parts.next().map(|bytes| Ok(Frame::data(Chunk { bytes, _held: held.take_if(|_| parts.len() == 0) }))),
            ),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole(parts) => parts.len() == 0,
            Content::Stream { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.content {
            Content::Whole(_) => SizeHint::with_exact(self.size() as u64),
            _ => SizeHint::default(),
        }
    }
}

/// A piece of a body. It keeps what the body holds, since a body is dropped once its pieces are queued.
#[derive(Default)]
pub struct Chunk {
    bytes: Bytes,
    _held: Held,
}

impl Chunk {
    pub fn split_to(&mut self, len: usize) -> Self {
        Self { bytes: self.bytes.split_to(len), _held: self._held.clone() }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
