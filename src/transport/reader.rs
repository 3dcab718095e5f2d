//! Reads an incoming HTTP body into one buffer, within limits.

use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::RecvStream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::{Buffer, Lease, Limit, Result, Status, status};

pub enum BodySource {
    Hyper(Incoming),
    H2(RecvStream),
}

impl From<Incoming> for BodySource {
    fn from(body: Incoming) -> Self {
        Self::Hyper(body)
    }
}

impl BodySource {
    async fn frame(&mut self) -> Result<Option<Frame<Bytes>>> {
        match self {
            Self::Hyper(body) => body.frame().await.transpose().map_err(status::broken),
            Self::H2(body) => match body.data().await.transpose().map_err(status::broken)? {
                Some(data) => {
                    // This fails only for more than was received.
                    let _ = body.flow_control().release_capacity(data.len());
                    Ok(Some(Frame::data(data)))
                }
                None => Ok(body.trailers().await.map_err(status::broken)?.map(Frame::trailers)),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Hyper(body) => body.is_end_stream(),
            Self::H2(body) => body.is_end_stream(),
        }
    }
}

pub struct Reader {
    body: BodySource,
    /// Received, but not yet consumed.
    pending: Bytes,
    begun: bool,
    ended: bool,
    stall_timeout: Option<Duration>,
    pub trailers: Option<HeaderMap>,
}

impl Reader {
    pub fn new(body: impl Into<BodySource>, stall_timeout: Option<Duration>) -> Self {
        let body = body.into();
        Self { begun: false, ended: body.is_end_stream(), body, pending: Bytes::new(), stall_timeout, trailers: None }
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        self.receive_within(self.stall_timeout).await
    }

    async fn receive_within(&mut self, timeout: Option<Duration>) -> Result<Option<Bytes>> {
        self.begun = true;
        while !self.ended {
            let frame = match timeout {
                None => self.body.frame().await,
                Some(timeout) => tokio::time::timeout(timeout, self.body.frame()).await.map_err(|_| {
                    self.ended = true;
                    Status::deadline_exceeded(format!("no more of the body came within stall_timeout ({timeout:?})"))
                })?,
            };
            self.ended = !matches!(frame, Ok(Some(_))) || self.body.is_end_stream();
            match frame?.map(Frame::into_data) {
                Some(Ok(data)) if !data.is_empty() => return Ok(Some(data)),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The next bytes, which stay unread: at least `len` of them, unless the body ends.
    pub async fn peek(&mut self, len: usize) -> Result<&[u8]> {
        while self.pending.len() < len
            && let Some(more) = self.receive().await?
        {
            self.pending = if self.pending.is_empty() { more } else { [&self.pending[..], &more].concat().into() };
        }
        Ok(&self.pending)
    }

    /// Waits for more of the body, for as long as it takes: a stream may rest between its messages.
    pub async fn rest(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            self.pending = self.receive_within(None).await?.unwrap_or_default();
        }
        Ok(())
    }

    /// The next bytes, at most `len`, and none once the body has ended.
    pub async fn up_to(&mut self, len: usize) -> Result<Bytes> {
        let available = self.peek(1).await?.len();
        Ok(self.pending.split_to(len.min(available)))
    }

    /// Passes over bytes that [`Self::peek`] has shown.
    pub fn skip(&mut self, len: usize) {
        self.pending.advance(len);
    }

    /// The next `len` bytes, placed so that the one at `aligned_at` is aligned; none if the body ends first.
    pub async fn exactly(&mut self, len: usize, aligned_at: usize) -> Result<Option<Bytes>> {
        let mut buffer = Buffer::aligned_at(aligned_at, len)?;
        let mut missing = len;
        loop {
            let available = missing.min(self.pending.len());
            buffer.extend(&self.pending[..available]);
            missing -= available;
            if available == self.pending.len() {
                // Lets the connection reuse its read buffer.
                self.pending = Bytes::new();
            } else {
                self.pending.advance(available);
            }
            if missing == 0 {
                return Ok(Some(buffer.freeze()));
            }
            let Some(more) = self.receive().await? else { return Ok(None) };
            self.pending = more;
        }
    }

    /// The whole body, whether or not its length was declared.
    pub async fn whole(&mut self, aligned_at: usize, limit: Limit, lease: &mut Lease) -> Result<Bytes> {
        if let BodySource::Hyper(body) = &self.body
            && let Some(len) = body.size_hint().exact()
        {
            let len = len as usize + self.pending.len();
            limit.check("the body", len)?;
            lease.grow(len)?;
            let cut_short = || Status::invalid_argument("the body ends before its stated length");
            return self.exactly(len, aligned_at).await?.ok_or_else(cut_short);
        }
        let mut all = Vec::from(mem::take(&mut self.pending));
        while let Some(more) = self.receive().await? {
            limit.check("the body", all.len() + more.len())?;
            lease.grow(more.len())?;
            all.extend_from_slice(&more);
        }
        Ok(all.into())
    }

    pub async fn discard(mut self) {
        while let Ok(Some(_)) = self.receive().await {}
    }
}
