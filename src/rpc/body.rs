//! An outgoing HTTP body.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use smallvec::SmallVec;

use super::{Status, status};

/// The pieces of a message, in order.
pub type Parts = SmallVec<[Bytes; 3]>;

type Held = Option<Box<dyn Send + Sync>>;

pub struct Body(Kind);

enum Kind {
    Whole {
        parts: smallvec::IntoIter<[Bytes; 3]>,
        status: Option<Result<(), Status>>,
        held: Held,
    },
    /// From one of tonic's own services.
    Stream(tonic::body::Body),
}

impl Body {
    pub fn new(parts: impl IntoIterator<Item = Bytes>) -> Self {
        Self::whole(parts.into_iter().filter(|part| !part.is_empty()).collect(), None)
    }

    /// A framed gRPC message and the status OK, or another status alone.
    pub fn with_status(reply: Result<Parts, Status>) -> Self {
        match reply {
            Ok(parts) => Self::whole(parts, Some(Ok(()))),
            Err(failure) => Self::whole(Parts::new(), Some(Err(failure))),
        }
    }

    fn whole(parts: Parts, status: Option<Result<(), Status>>) -> Self {
        Self(Kind::Whole { parts: parts.into_iter(), status, held: None })
    }

    pub fn stream(body: tonic::body::Body) -> Self {
        Self(Kind::Stream(body))
    }

    /// The bytes that are known to be left.
    pub fn size(&self) -> usize {
        match &self.0 {
            Kind::Whole { parts, .. } => parts.as_slice().iter().map(Bytes::len).sum(),
            Kind::Stream(_) => 0,
        }
    }

    /// Keeps `value` until the last byte has gone to the socket. A stream may never end, so it keeps nothing.
    pub fn hold(&mut self, value: impl Send + Sync + 'static) {
        if let Kind::Whole { held, .. } = &mut self.0 {
            *held = Some(Box::new(value));
        }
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
        match &mut self.get_mut().0 {
            Kind::Stream(body) => {
                Pin::new(body).poll_frame(context).map_ok(|frame| frame.map_data(|bytes| Chunk { bytes, _held: None }))
            }
            Kind::Whole { parts, status, held } => Poll::Ready(match parts.next() {
                Some(bytes) => Some(Ok(Frame::data(Chunk { bytes, _held: held.take_if(|_| parts.len() == 0) }))),
                None => status.take().map(|status| Ok(Frame::trailers(trailers(status)))),
            }),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole { parts, status, .. } => parts.len() == 0 && status.is_none(),
            Kind::Stream(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.0 {
            Kind::Whole { status: None, .. } => SizeHint::with_exact(self.size() as u64),
            _ => SizeHint::default(),
        }
    }
}

fn trailers(outcome: Result<(), Status>) -> HeaderMap {
    let mut trailers = HeaderMap::from_iter([status::OK]);
    if let Err(failure) = outcome {
        status::write(&failure, &mut trailers);
    }
    trailers
}

/// hyper drops a body as soon as it has queued its chunks, so the last chunk does the holding.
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
