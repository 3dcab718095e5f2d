//! Holds the messages that tonic reads to a limit and a budget.
//!
//! tonic reserves a message's stated length, and expands a compressed one, before a decoder hears
//! of it. So its body is metered first, and it is handed compressed messages as plain bytes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tonic::Streaming;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder};

use super::headers::ENCODING;
use super::large::{self, LARGE_MESSAGE};
use super::message::{Message, PREFIX_BYTES, prefix};
use crate::transport::{Code, Compression, Lease, Limit, Reader, Result, Share, Status, status};

/// The share of the budget that a message counts toward, if its first bytes tell.
pub type FindShare = Box<dyn FnMut(&[u8]) -> Option<Arc<Share>> + Send>;

/// What the messages of a call must keep to, and what is known of their contents.
pub struct ReadLimits {
    pub limit: Limit,
    /// Each message is paid for by a sibling of this.
    pub lease: Lease,
    /// Whether any time may pass between messages.
    pub is_stream: bool,
    /// How many length-delimited fields enclose the bytes of a large message that should be aligned.
    pub payload_depth: usize,
    /// With it, a flooded model's large messages are refused before they take memory that others need.
    pub find_share: Option<FindShare>,
}

impl ReadLimits {
    pub fn new(limit: Limit, lease: Lease) -> Self {
        Self { limit, lease, is_stream: false, payload_depth: 0, find_share: None }
    }
}

/// What the meter tells the decoder of the one message that is between them.
#[derive(Default)]
struct Receipt {
    lease: Lease,
    compression: Option<Compression>,
    /// A large message's bytes. tonic is given an empty message in its place.
    large: Option<Bytes>,
}

struct Meter {
    reader: Reader,
    limits: ReadLimits,
    compression: Option<Compression>,
    /// The bytes of the current message that tonic has yet to get.
    missing: usize,
    /// The same, without its prefix.
    unpaid: usize,
    receipt: Arc<Mutex<Receipt>>,
}

impl Meter {
    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>> {
        if self.missing == 0 {
            if self.limits.is_stream {
                self.reader.rest().await?;
            }
            let stand_in = match self.reader.peek(PREFIX_BYTES).await?.first_chunk::<PREFIX_BYTES>() {
                Some(&[flag, len @ ..]) if flag == 0 || flag == 1 && self.compression.is_some() => {
                    self.begin(u32::from_be_bytes(len) as usize, self.compression.filter(|_| flag == 1)).await?
                }
                // tonic has the status for a prefix that is damaged or cut short.
                _ => {
                    self.missing = PREFIX_BYTES;
                    None
                }
            };
            if let Some(prefix) = stand_in {
                return Ok(Some(Frame::data(Bytes::copy_from_slice(&prefix))));
            }
        }
        let chunk = self.reader.up_to(self.missing).await?;
        self.missing -= chunk.len();
        let arrived = self.unpaid.saturating_sub(self.missing);
        self.receipt.lock().lease.grow(arrived)?;
        self.unpaid -= arrived;
        Ok(if chunk.is_empty() { self.reader.trailers.take().map(Frame::trailers) } else { Some(Frame::data(chunk)) })
    }

    /// Starts on a message. Gives the prefix that tonic must see, if that is not the message's own.
    async fn begin(&mut self, len: usize, compression: Option<Compression>) -> Result<Option<[u8; PREFIX_BYTES]>> {
        self.limits.limit.check("the message", len)?;
        if len >= LARGE_MESSAGE {
            self.reader.skip(PREFIX_BYTES);
            let reading = large::read(&mut self.reader, len, compression.is_none(), &mut self.limits);
            let Message { bytes, lease } = Box::pin(reading).await?;
            *self.receipt.lock() = Receipt { lease, compression, large: Some(bytes) };
            return Ok(Some(prefix(0)));
        }
        *self.receipt.lock() = Receipt { lease: self.limits.lease.sibling(), compression, large: None };
        let skipped = compression.map_or(0, |_| PREFIX_BYTES);
        self.reader.skip(skipped);
        (self.missing, self.unpaid) = (PREFIX_BYTES + len - skipped, len);
        Ok(compression.map(|_| prefix(len)))
    }
}

#[derive(Clone)]
pub(super) struct MeteredDecoder {
    limit: Limit,
    /// Turns the failure of a damaged request into that of this side.
    blame: fn(Status) -> Status,
    receipt: Arc<Mutex<Receipt>>,
}

impl MeteredDecoder {
    pub(super) fn new(limit: Limit) -> Self {
        Self { limit, blame: |failure| failure, receipt: Arc::default() }
    }

    pub(super) fn of_replies(limit: Limit) -> Self {
        Self { blame: status::unreadable, ..Self::new(limit) }
    }

    /// The body for tonic to read, if this is its decoder.
    pub(super) fn meter(
        &self,
        reader: Reader,
        compression: Option<Compression>,
        limits: ReadLimits,
    ) -> tonic::body::Body {
        let meter = Meter { reader, limits, compression, missing: 0, unpaid: 0, receipt: self.receipt.clone() };
        let frames = stream::try_unfold(meter, |mut meter| async {
            // tonic would take a cancelled request for one that has ended. And a stream may have run in part,
            // so its refusal must not say that it is safe to send again.
            let frame = meter.next_frame().await.map_err(|failure| match failure.code() {
                Code::Cancelled | Code::Unavailable if meter.limits.is_stream => Status::unavailable(failure.message()),
                _ => failure,
            })?;
            Ok::<_, Status>(frame.map(|frame| (frame, meter)))
        });
        tonic::body::Body::new(StreamBody::new(futures_util::StreamExt::fuse(frames)))
    }
}

impl Decoder for MeteredDecoder {
    type Item = Message;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Message>> {
        let Receipt { mut lease, compression, large } = std::mem::take(&mut *self.receipt.lock());
        let mut bytes = large.unwrap_or_else(|| buffer.copy_to_bytes(buffer.remaining()));
        if let Some(compression) = compression {
            bytes = compression.expand(&bytes, self.limit, &mut lease).map_err(self.blame)?;
        }
        Ok(Some(Message { bytes, lease }))
    }

    /// A handler may keep a view of a message, and with it the buffer that the message lay in.
    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(1024, 32 << 10)
    }
}

/// The messages of a request or a reply.
pub struct Inbound(pub Streaming<Message>);

impl Inbound {
    pub fn of_request(headers: &HeaderMap, reader: Reader, limits: ReadLimits) -> Result<Self> {
        let decoder = MeteredDecoder::new(limits.limit);
        let body = decoder.meter(reader, Compression::named(headers.get(ENCODING))?, limits);
        Ok(Self(Streaming::new_request(decoder, body, None, Some(usize::MAX))))
    }

    /// The message of a side that must have exactly one.
    pub async fn only(&mut self) -> Result<Message> {
        let message = self.0.message().await?.ok_or_else(|| Status::internal("the call lacks its message"))?;
        match self.0.message().await? {
            None => Ok(message),
            Some(_) => Err(more_than_one()),
        }
    }
}

fn more_than_one() -> Status {
    Status::internal("the call is unary, but its body holds more than one message")
}

impl Stream for Inbound {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.0).poll_next(context)
    }
}
