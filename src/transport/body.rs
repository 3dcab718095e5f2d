//! An outgoing HTTP body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use smallvec::SmallVec;

use super::Status;

/// The pieces of a message, in order.
pub type Parts = SmallVec<[Bytes; 3]>;

type Held = Option<Arc<dyn Send + Sync>>;

pub struct Body {
    content: Content,
    held: Held,
}

enum Content {
    Whole { parts: smallvec::IntoIter<[Bytes; 3]>, trailers: Option<HeaderMap> },
    Stream { body: tonic::body::Body, size: usize },
}

impl Body {
    pub fn new(parts: impl IntoIterator<Item = Bytes>) -> Self {
        Self::with_trailers(parts.into_iter().filter(|part| !part.is_empty()).collect(), None)
    }

    pub fn with_trailers(parts: Parts, trailers: Option<HeaderMap>) -> Self {
        Self { content: Content::Whole { parts: parts.into_iter(), trailers }, held: None }
    }

    /// `size` is that of what exists of it already.
    pub fn stream(body: impl http_body::Body<Data = Bytes, Error = Status> + Send + 'static, size: usize) -> Self {
        Self { content: Content::Stream { body: tonic::body::Body::new(body), size }, held: None }
    }

    /// The bytes that are known to be left.
    pub fn size(&self) -> usize {
        match &self.content {
            Content::Whole { parts, .. } => parts.as_slice().iter().map(Bytes::len).sum(),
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
        let Self { content, held } = self.get_mut();
        match content {
            Content::Stream { body, .. } => Pin::new(body)
                .poll_frame(context)
                .map_ok(|frame| frame.map_data(|bytes| Chunk { bytes, _held: held.clone() })),
            Content::Whole { parts, trailers } => Poll::Ready(match parts.next() {
                Some(bytes) => Some(Ok(Frame::data(Chunk { bytes, _held: held.take_if(|_| parts.len() == 0) }))),
                None => trailers.take().map(|trailers| Ok(Frame::trailers(trailers))),
            }),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole { parts, trailers } => parts.len() == 0 && trailers.is_none(),
            Content::Stream { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.content {
            Content::Whole { trailers: None, .. } => SizeHint::with_exact(self.size() as u64),
            _ => SizeHint::default(),
        }
    }
}

/// hyper drops a body as soon as it has queued its chunks, so they do the holding.
pub struct Chunk {
    bytes: Bytes,
    _held: Held,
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
