//! The body of a request, which may lie in memory that the caller has only lent.

use std::cell::UnsafeCell;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use http_body::Frame;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::upload::SharedRequests;
use crate::transport::{Parts, SENT_IN_PLACE_FROM};

/// The large parts of one call's requests. A connection cannot drop a frame that it has begun to
/// write, so it may still hold some when the call has ended.
#[derive(Default)]
pub struct Loans(Mutex<Vec<Arc<Loan>>>);

struct Loan(UnsafeCell<Bytes>);

// SAFETY: only `Loans::recall` writes to the cell, and its caller rules out readers.
#[allow(unsafe_code)]
unsafe impl Sync for Loan {}

impl Loans {
    /// Lets go of the parts that no connection holds, and says whether any are left.
    pub(super) fn are_outstanding(&self) -> bool {
        let mut loans = self.0.lock();
        loans.retain(|loan| Arc::strong_count(loan) > 1);
        !loans.is_empty()
    }

    /// Leaves the connections copies in place of the caller's memory.
    ///
    /// # Safety
    /// No connection that was given these parts is being polled.
    #[allow(unsafe_code)]
    pub(super) unsafe fn recall(&self) {
        for loan in self.0.lock().drain(..) {
            // SAFETY: a connection borrows the bytes only while it is polled.
            let bytes = unsafe { &mut *loan.0.get() };
            *bytes = Bytes::copy_from_slice(bytes);
        }
    }
}

pub struct Piece {
    memory: Memory,
    start: usize,
    end: usize,
    /// Set when a connection first reads the bytes.
    has_begun: Arc<AtomicBool>,
}

enum Memory {
    Owned(Bytes),
    Lent(Arc<Loan>),
}

impl From<Bytes> for Piece {
    fn from(bytes: Bytes) -> Self {
        Self { start: 0, end: bytes.len(), memory: Memory::Owned(bytes), has_begun: Arc::default() }
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.end - self.start
    }

    #[allow(unsafe_code)]
    fn chunk(&self) -> &[u8] {
        self.has_begun.store(true, Relaxed);
        let bytes = match &self.memory {
            Memory::Owned(bytes) => bytes,
            // SAFETY: only a connection that is being polled calls this, so `recall` is not running.
            Memory::Lent(loan) => unsafe { &*loan.0.get() },
        };
        &bytes[self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.start += count;
    }
}

pub struct RequestBody {
    pieces: smallvec::IntoIter<[Piece; 3]>,
    /// While this is false, the server has nothing that it could process.
    pub has_begun: Arc<AtomicBool>,
    /// Takes the place of the pieces, if the request is a stream.
    pub stream: Option<SharedRequests>,
}

impl RequestBody {
    pub fn new(parts: &Parts, stream: Option<SharedRequests>, loans: Option<&Loans>) -> Self {
        let has_begun = Arc::new(AtomicBool::new(parts.iter().all(Bytes::is_empty)));
        let piece = |part: &Bytes| {
            let memory = match loans.filter(|_| part.len() >= SENT_IN_PLACE_FROM) {
                None => Memory::Owned(part.clone()),
                Some(loans) => {
                    let loan = Arc::new(Loan(part.clone().into()));
                    loans.0.lock().push(loan.clone());
                    Memory::Lent(loan)
                }
            };
            Piece { memory, start: 0, end: part.len(), has_begun: has_begun.clone() }
        };
        let pieces: SmallVec<[Piece; 3]> = parts.iter().filter(|part| !part.is_empty()).map(piece).collect();
        Self { has_begun, pieces: pieces.into_iter(), stream }
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        self.pieces.next()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.len() == 0 && self.stream.is_none()
    }
}

impl http_body::Body for RequestBody {
    type Data = Piece;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Piece>, Infallible>>> {
        Poll::Ready(self.next_piece().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty()
    }
}
