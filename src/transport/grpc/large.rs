//! Takes large messages around tonic's buffers.
//!
//! tonic runs every call, but it cannot align a payload, reuse a buffer or send an array from where it lies.
//! So the bytes of a large message are read and written here, while its headers and status are still tonic's.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http_body::Frame;
use parking_lot::Mutex;

use super::inbound::ReadLimits;
use super::message::{Framed, Message};
use crate::transport::{Reader, Result, Status};
use crate::wire::open_field_offset;

/// Below this size, going around tonic gains less than a tenth.
pub const LARGE_MESSAGE: usize = 64 << 10;
/// How far into a message to look for its model, and for the start of a large tensor.
const HEAD_BYTES: usize = 1024;

/// Reads the `len` bytes after a message's prefix, so that its first large tensor is aligned.
pub(super) async fn read(reader: &mut Reader, len: usize, is_plain: bool, limits: &mut ReadLimits) -> Result<Message> {
    let head = reader.peek(HEAD_BYTES).await?.get(..HEAD_BYTES).filter(|_| is_plain).unwrap_or_default();
    let (aligned_at, mut lease) = (open_field_offset(head, limits.payload_depth), limits.lease.sibling());
    if let Some(share) = limits.find_share.as_mut().filter(|_| !head.is_empty()).and_then(|find| find(head)) {
        lease.charge_to(&share)?;
    }
    let bytes = reader.exactly(len, aligned_at.unwrap_or(0), &mut lease).await?;
    Ok(Message { bytes: bytes.ok_or_else(|| Status::internal("the body ends within a message"))?, lease })
}

/// The parts of a large message that is next in a reply.
#[derive(Clone, Default)]
pub(super) struct Bypass(Arc<Mutex<VecDeque<Bytes>>>);

impl Bypass {
    /// The messages that are left for tonic. At a large one this is pending, so that tonic hands over
    /// those before it. It needs no waker, since [`Self::rejoin`] then has a frame to give.
    pub fn divert(self, mut messages: BoxStream<'static, Result<Framed>>) -> BoxStream<'static, Result<Framed>> {
        let small = stream::poll_fn(move |context| match ready!(messages.poll_next_unpin(context)) {
            Some(Ok(message)) if message.size() >= LARGE_MESSAGE && !message.is_flagged() => {
                self.0.lock().extend(message.0);
                Poll::Pending
            }
            other => Poll::Ready(other),
        });
        small.boxed()
    }

    /// The frames of `body`, which encodes what [`Self::divert`] left, with the large messages in their places.
    pub fn rejoin(self, mut body: tonic::body::Body) -> tonic::body::Body {
        let next_part = move || self.0.lock().pop_front().map(|part| Poll::Ready(Some(Ok(Frame::data(part)))));
        let frames = stream::poll_fn(move |context| {
            next_part().unwrap_or_else(|| match http_body::Body::poll_frame(Pin::new(&mut body), context) {
                Poll::Pending => next_part().unwrap_or(Poll::Pending),
                ready => ready,
            })
        });
        tonic::body::Body::new(http_body_util::StreamBody::new(frames))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::super::{Outbound, prefix, respond};
    use super::*;

    #[tokio::test]
    async fn small_and_large_messages_keep_their_order_and_large_ones_are_not_copied() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut payload = |fill| Bytes::from(vec![fill; random.usize(..4 * LARGE_MESSAGE) >> random.u32(..4)]);
            let payloads: Vec<_> = (0..10).map(&mut payload).collect();
            let frame = |payload: &Bytes| Framed([prefix(payload.len()).to_vec().into(), payload.clone()][..].into());
            let sent: Vec<_> = payloads.iter().map(frame).collect();
            let messages = stream::iter(sent.clone()).map(Ok).boxed();
            let outbound = Outbound { headers: Default::default(), messages, size: 0, is_stream: true };
            let (mut body, mut chunks) = (respond(Ok(outbound)).into_body(), Vec::new());
            while let Ok(chunk) = body.frame().await.unwrap().unwrap().into_data() {
                chunks.push((bytes::Buf::chunk(&chunk).as_ptr(), bytes::Buf::chunk(&chunk).to_vec()));
            }
            let received: Vec<_> = chunks.iter().map(|(_, bytes)| &bytes[..]).collect();
            assert!(received.concat() == sent.iter().map(|message| message.0.concat()).collect::<Vec<_>>().concat());
            let mut large = payloads.iter().filter(|payload| payload.len() >= LARGE_MESSAGE);
            assert!(large.all(|payload| chunks.iter().any(|(start, _)| *start == payload.as_ptr())), "seed {seed}");
        }
    }
}
