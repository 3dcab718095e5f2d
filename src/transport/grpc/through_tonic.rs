//! The server's end of a call on tonic, and the codec that gives both ends messages as bytes.

use std::future::ready;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tonic::codec::{BufferSettings, Codec, CompressionEncoding, EncodeBody, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::server::StreamingService;
use tonic::{Extensions, Streaming};

use super::headers::{ACCEPT_ENCODING, CONTENT_TYPE, ENCODING};
use super::inbound::{Inbound, MeteredDecoder, ReadLimits};
use super::large::{Bypass, LARGE_MESSAGE};
use super::message::{Framed, Message, PREFIX_BYTES};
use crate::transport::{Body, Compression, Reader, Result, Status, compression, status, unblocking};

/// The answer to a call. An item that is a status, even OK, ends it and gives its trailers.
pub struct Outbound {
    pub headers: HeaderMap,
    pub messages: BoxStream<'static, Result<Framed>>,
    /// Of the largest message, as far as that is known.
    pub size: usize,
    /// Whether there may be more than one message.
    pub is_stream: bool,
}

impl Outbound {
    /// A failure is one frame, unless there are headers to send before it.
    pub fn unary(headers: HeaderMap, reply: Result<Framed>) -> Result<Self> {
        match reply {
            Err(failure) if headers.is_empty() => Err(failure),
            reply => {
                let size = reply.as_ref().map_or(0, Framed::size);
                Ok(Self { headers, messages: stream::iter([reply]).boxed(), size, is_stream: false })
            }
        }
    }

    /// Takes the large messages out of tonic's way, unless it is to compress them.
    fn bypass(&mut self, may_be_compressed: bool) -> Option<Bypass> {
        let bypass = (!may_be_compressed && (self.is_stream || self.size >= LARGE_MESSAGE)).then(Bypass::default)?;
        self.messages = bypass.clone().divert(mem::replace(&mut self.messages, stream::empty().boxed()));
        Some(bypass)
    }
}

/// Answers a call. `headers` need only hold those that name encodings.
pub async fn serve<F: Future<Output = Result<Outbound>>>(
    headers: &HeaderMap,
    reader: Reader,
    limits: ReadLimits,
    answer: impl FnOnce(Inbound) -> F + Send,
) -> http::Response<Body> {
    let (decoder, compression) = (MeteredDecoder::new(limits.limit), compression_in(headers));
    let mut request = http::Request::new(decoder.meter(reader, compression, limits));
    for name in [ENCODING, ACCEPT_ENCODING] {
        request.headers_mut().extend(headers.get(&name).map(|value| (name, value.clone())));
    }
    let mut grpc = tonic::server::Grpc::new(RawCodec(decoder))
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(usize::MAX);
    // A client that compresses has judged the link slow enough for that to pay.
    if compression == Some(Compression::Gzip) {
        grpc = grpc.send_compressed(CompressionEncoding::Gzip);
    }
    let (mut size, mut is_stream, mut bypass) = (0, false, None);
    let service = Once(Some(|request: tonic::Request<Streaming<Message>>| async {
        let mut outbound = answer(Inbound(request.into_inner())).await.map_err(status::shortened)?;
        (size, is_stream) = (outbound.size, outbound.is_stream);
        bypass = outbound.bypass(compression == Some(Compression::Gzip));
        let messages = Sending(outbound.messages);
        Ok(tonic::Response::from_parts(MetadataMap::from_headers(outbound.headers), messages, Extensions::new()))
    }));
    let response = grpc.streaming(service, request).await;
    let is_compressed = response.headers().contains_key(ENCODING);
    response.map(|body| reply_body(finished(body, bypass, is_compressed, size), size, is_stream))
}

/// Answers a call that is refused, or whose handler has chosen the compression: the headers name it, and it
/// holds for the messages that have their flag set. A status's text is sent whole.
pub fn respond(outbound: Result<Outbound>) -> http::Response<Body> {
    let mut outbound = match outbound {
        Ok(outbound) => outbound,
        Err(status) => return status.into_http(),
    };
    let compression = compression_in(&outbound.headers);
    let bypass = outbound.bypass(compression.is_some());
    let Outbound { mut headers, messages, size, is_stream } = outbound;
    let messages = messages.try_filter(|message| ready(!message.0.is_empty()));
    let body = match compression {
        None => finished(encoded(messages, None), bypass, false, size),
        // An encoder of tonic's compresses all of its messages or none, so each message gets its own.
        Some(compression) => {
            let frames = messages.flat_map(move |item| {
                let (is_flagged, size) = item.as_ref().map_or((false, 0), |each| (each.is_flagged(), each.size()));
                let body = encoded(stream::iter([item]), is_flagged.then_some(compression));
                BodyStream::new(finished(body, None, is_flagged, size)).take(1)
            });
            tonic::body::Body::new(StreamBody::new(frames))
        }
    };
    headers.insert(http::header::CONTENT_TYPE, CONTENT_TYPE);
    let mut response = http::Response::new(reply_body(body, size, is_stream));
    *response.headers_mut() = headers;
    response
}

fn encoded(
    messages: impl Stream<Item = Result<Framed>> + Send + 'static,
    compression: Option<Compression>,
) -> tonic::body::Body {
    let encoding = compression.map(|compression| match compression {
        Compression::Gzip => CompressionEncoding::Gzip,
        Compression::Deflate => CompressionEncoding::Deflate,
    });
    tonic::body::Body::new(EncodeBody::new_server(RawEncoder, messages, encoding, Default::default(), None))
}

/// tonic's body with the large messages put back, or else kept from blocking its thread while it encodes them.
fn finished(body: tonic::body::Body, bypass: Option<Bypass>, is_compressed: bool, size: usize) -> tonic::body::Body {
    let cost = if is_compressed { size * compression::COST } else { size };
    match bypass {
        Some(bypass) => bypass.rejoin(body),
        None if cost < LARGE_MESSAGE => body,
        None => tonic::body::Body::new(Unblocking { body, cost }),
    }
}

fn reply_body(body: tonic::body::Body, size: usize, is_stream: bool) -> Body {
    let mut body = Body::stream(body, size);
    body.is_stream = is_stream;
    body
}

/// tonic refuses the encodings that this does not know.
pub(super) fn compression_in(headers: &HeaderMap) -> Option<Compression> {
    Compression::named(headers.get(ENCODING)).ok().flatten()
}

pub(super) struct RawCodec(pub MeteredDecoder);

impl Codec for RawCodec {
    type Encode = Framed;
    type Decode = Message;
    type Encoder = RawEncoder;
    type Decoder = MeteredDecoder;

    fn encoder(&mut self) -> RawEncoder {
        RawEncoder
    }

    fn decoder(&mut self) -> MeteredDecoder {
        self.0.clone()
    }
}

pub(super) struct RawEncoder;

impl Encoder for RawEncoder {
    type Item = Framed;
    type Error = Status;

    fn encode(&mut self, message: Framed, buffer: &mut EncodeBuf<'_>) -> Result<()> {
        buffer.reserve(message.size() - PREFIX_BYTES);
        for (index, part) in message.0.iter().enumerate() {
            buffer.put_slice(if index == 0 { &part[PREFIX_BYTES..] } else { part });
        }
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(1024, 32 << 10)
    }
}

pub(super) struct Sending(BoxStream<'static, Result<Framed>>);

impl Stream for Sending {
    type Item = Result<Framed>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context).map_err(status::shortened)
    }
}

/// A function as the service of a single call.
pub(super) struct Once<F>(pub Option<F>);

impl<F> Once<F> {
    pub fn take(&mut self) -> F {
        self.0.take().expect("tonic calls a service once for each call")
    }
}

impl<F, Answer> StreamingService<Message> for Once<F>
where
    F: FnOnce(tonic::Request<Streaming<Message>>) -> Answer,
    Answer: Future<Output = Result<tonic::Response<Sending>>>,
{
    type Response = Framed;
    type ResponseStream = Sending;
    type Future = Answer;

    fn call(&mut self, request: tonic::Request<Streaming<Message>>) -> Answer {
        self.take()(request)
    }
}

/// tonic copies and compresses a message while its body is polled.
pub(super) struct Unblocking {
    pub body: tonic::body::Body,
    pub cost: usize,
}

impl http_body::Body for Unblocking {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        unblocking(mem::take(&mut self.cost), || Pin::new(&mut self.body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
