//! Reads an incoming HTTP body into one buffer, within limits.

use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::RecvStream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::Pace;
use super::backlog::Backlog;
use crate::transport::{Buffer, Lease, Limit, Result, Status, status};

/// Address space for a longer message is reserved only once [`PROOF_BYTES`] of it have been paid for.
const RESERVED_ON_TRUST: usize = 4 << 20;
const PROOF_BYTES: usize = 32 << 10;

pub enum BodySource {
    Hyper(Incoming),
    H2(RecvStream),
    Backlog(Backlog),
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
            Self::Backlog(backlog) => Ok(backlog.next().await?.map(Frame::data)),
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
            Self::Backlog(_) => false,
        }
    }
}

pub struct Reader {
    body: BodySource,
    /// Received, but not yet consumed.
    pending: Bytes,
    begun: bool,
    ended: bool,
    pace: Option<Pace>,
    /// The length that the body states for itself.
    pub stated_len: Option<usize>,
    pub trailers: Option<HeaderMap>,
}

impl Reader {
    pub fn new(body: impl Into<BodySource>, stall_timeout: Option<Duration>) -> Self {
        let (body, pace) = (body.into(), stall_timeout.map(Pace::new));
        let stated_len = match &body {
            BodySource::Hyper(body) => body.size_hint().exact().map(|len| len as usize),
            _ => None,
        };
        Self {
            begun: false,
            ended: body.is_end_stream(),
            body,
            pending: Bytes::new(),
            pace,
            stated_len,
            trailers: None,
        }
    }

    /// For a body that may go unread for a long time: what arrives meanwhile is paid for by siblings of `lease`.
    pub fn with_backlog(mut self, lease: Lease) -> Self {
        self.body = match self.body {
            BodySource::H2(body) if !body.is_end_stream() => BodySource::Backlog(Backlog::start(body, lease)),
            other => other,
        };
        self
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        self.receive_at(true).await
    }

    async fn receive_at(&mut self, must_keep_pace: bool) -> Result<Option<Bytes>> {
        self.begun = true;
        while !self.ended {
            let frame = match self.pace.as_mut().filter(|_| must_keep_pace) {
                None => self.body.frame().await,
                Some(pace) => pace.wait(self.body.frame()).await.unwrap_or_else(|| {
                    let cause = format!("too little of the body came within stall_timeout ({:?})", pace.timeout);
                    Err(Status::deadline_exceeded(cause))
                }),
            };
            self.ended = !matches!(frame, Ok(Some(_))) || self.body.is_end_stream();
            match frame?.map(Frame::into_data) {
                Some(Ok(data)) if !data.is_empty() => {
                    self.pace.iter_mut().for_each(|pace| pace.note(data.len()));
                    return Ok(Some(data));
                }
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
            self.pending = self.receive_at(false).await?.unwrap_or_default();
        }
        self.restart_pace();
        Ok(())
    }

    /// After a pause that does not count against the peer.
    pub fn restart_pace(&mut self) {
        self.pace.iter_mut().for_each(Pace::restart);
    }

    /// The next bytes, at most `len`, and none once the body has ended.
    pub async fn up_to(&mut self, len: usize) -> Result<Bytes> {
        let available = self.peek(1).await?.len();
        // An empty rest would keep the connection from reusing its read buffer.
        Ok(if len < available { self.pending.split_to(len) } else { mem::take(&mut self.pending) })
    }

    /// Passes over bytes that [`Self::peek`] has shown.
    pub fn skip(&mut self, len: usize) {
        self.pending.advance(len);
    }

    /// The next `len` bytes, placed so that the one at `aligned_at` is aligned; none if the body ends first.
    /// `lease` pays for them as they come, since anyone can state a length.
    pub async fn exactly(&mut self, len: usize, aligned_at: usize, lease: &mut Lease) -> Result<Option<Bytes>> {
        lease.check(len)?;
        let mut start = Vec::new();
        if len > RESERVED_ON_TRUST && !self.pour(PROOF_BYTES, lease, |bytes| start.extend_from_slice(bytes)).await? {
            return Ok(None);
        }
        let missing = len - start.len();
        let (mut buffer, is_paid) = Buffer::for_upload(aligned_at, len, lease)?;
        buffer.extend(&start);
        // While the budget is short, other uploads grow into what this one gives back, so its memory must go too.
        buffer.is_reusable = false;
        let payer = if is_paid { &mut Lease::default() } else { &mut *lease };
        let is_whole = self.pour(missing, payer, |bytes| buffer.extend(bytes)).await?;
        buffer.is_reusable = is_whole && lease.has_ample_room(0);
        Ok(is_whole.then(|| buffer.freeze()))
    }

    /// Pays for the next `len` bytes and gives them to `sink`. False if the body ends first.
    async fn pour(&mut self, mut len: usize, lease: &mut Lease, mut sink: impl FnMut(&[u8])) -> Result<bool> {
        while len > 0 {
            let piece = self.up_to(len).await?;
            if piece.is_empty() {
                return Ok(false);
            }
            lease.grow(piece.len())?;
            sink(&piece);
            len -= piece.len();
        }
        Ok(true)
    }

    /// The whole body, whether or not its length was stated.
    pub async fn whole(&mut self, aligned_at: usize, limit: Limit, lease: &mut Lease) -> Result<Bytes> {
        if let Some(len) = self.stated_len {
            limit.check("the body", len)?;
            let cut_short = || Status::invalid_argument("the body ends before its stated length");
            return self.exactly(len, aligned_at, lease).await?.ok_or_else(cut_short);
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
