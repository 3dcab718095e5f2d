//! Replies whose messages are sent as they were framed. A servicer chooses for each message whether
//! it is compressed, which tonic cannot do.

use std::collections::VecDeque;
use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body::Frame;

use super::headers::{self, ACCEPT_ENCODING, ENCODING};
use super::message::{Framed, PREFIX_BYTES, prefix};
use super::through_tonic::Outbound;
pub use crate::transport::compression::COST as COMPRESSION_COST;
use crate::transport::{Body, Compression, Parts, Result, SENT_IN_PLACE_FROM, Status};

/// Small messages that are ready together go in one frame, up to this size.
const JOINED_BYTES: usize = 32 << 10;

/// The reply's header for `compression`, if the request with these headers accepts that.
pub fn announce(compression: Compression, request: &HeaderMap) -> Option<HeaderMap> {
    let name = if compression == Compression::Gzip { "gzip" } else { "deflate" };
    let lists = request.get_all(ACCEPT_ENCODING).into_iter().filter_map(|list| list.to_str().ok());
    let is_accepted = lists.flat_map(|list| list.split(',')).any(|accepted| accepted.trim() == name);
    is_accepted.then(|| HeaderMap::from_iter([(ENCODING, HeaderValue::from_static(name))]))
}

pub fn compressed(message: &[u8], compression: Compression) -> Framed {
    let (mut bytes, level) = (vec![0; PREFIX_BYTES], flate2::Compression::default());
    let written = match compression {
        Compression::Gzip => GzEncoder::new(message, level).read_to_end(&mut bytes),
        Compression::Deflate => ZlibEncoder::new(message, level).read_to_end(&mut bytes),
    };
    bytes[..PREFIX_BYTES].copy_from_slice(&prefix(written.expect("a slice can be read")));
    bytes[0] = 1;
    Framed(Parts::from_iter([bytes.into()]))
}

/// A status's text is sent whole: its length is the servicer's choice.
pub fn respond(outbound: Result<Outbound>) -> Response<Body> {
    let Outbound { mut headers, messages, size } = match outbound {
        Ok(outbound) => outbound,
        Err(status) => return status.into_http(),
    };
    headers.insert(CONTENT_TYPE, headers::CONTENT_TYPE);
    let frames = Frames { messages: Some(messages), ready: VecDeque::new(), trailers: None };
    let mut response = Response::new(Body::stream(frames, size));
    *response.headers_mut() = headers;
    response
}

struct Frames {
    messages: Option<BoxStream<'static, Result<Framed>>>,
    ready: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
}

impl Frames {
    fn gather(&mut self, context: &mut Context<'_>) {
        let mut joined = Vec::new();
        while joined.len() < JOINED_BYTES
            && self.ready.is_empty()
            && let Some(Poll::Ready(next)) = self.messages.as_mut().map(|messages| messages.poll_next_unpin(context))
        {
            match next.unwrap_or_else(|| Err(Status::ok(""))) {
                Ok(message) if message.size() >= SENT_IN_PLACE_FROM => self.ready.extend(message.0),
                Ok(message) => message.0.iter().for_each(|part| joined.extend_from_slice(part)),
                Err(status) => {
                    status.add_header(self.trailers.insert(HeaderMap::new())).expect("a status's text is escaped");
                    self.messages = None;
                }
            }
        }
        if !joined.is_empty() {
            self.ready.push_front(joined.into());
        }
    }
}

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        self.gather(context);
        match self.ready.pop_front() {
            Some(bytes) => Poll::Ready(Some(Ok(Frame::data(bytes)))),
            None if self.messages.is_some() => Poll::Pending,
            None => Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
        }
    }
}
