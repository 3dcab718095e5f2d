//! Reads a busy socket in large pieces. h2 asks for 8 KiB at a time and rustls for 4, each a system call.
//!
//! Unlike a `BufReader`, it holds no memory for a connection that is idle or has only small calls.
//! It yields after a run of reads, so that calls take their frames before h2 has buffered a whole window of them.

use std::io::Result;
use std::mem::take;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::{Layer, Stream};

const PIECE_BYTES: usize = 64 << 10;
/// A read of this size goes straight to its buffer, since a copy would cost more than it saves.
const DIRECT_FROM: usize = PIECE_BYTES / 2;
const RUN_BYTES: usize = 2 * PIECE_BYTES;

#[derive(Default)]
pub struct ReadAhead {
    ahead: BytesMut,
    /// The last read got all that it asked for.
    is_busy: bool,
    /// Bytes given out since the reader last had to wait.
    run: usize,
}

impl ReadAhead {
    fn poll_fill(&mut self, stream: &mut Stream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let Self { ahead, is_busy, .. } = self;
        if ahead.is_empty() {
            if !*is_busy || buffer.remaining() >= DIRECT_FROM {
                ready!(Pin::new(stream).poll_read(context, buffer))?;
                *is_busy = buffer.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            let mut piece = BytesMut::with_capacity(PIECE_BYTES);
            ready!(pin!(stream.read_buf(&mut piece)).poll(context))?;
            *is_busy = piece.len() >= buffer.remaining();
            *ahead = piece;
        }
        let len = buffer.remaining().min(ahead.len());
        buffer.put_slice(&ahead[..len]);
        ahead.advance(len);
        if ahead.is_empty() {
            *ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl Layer for ReadAhead {
    fn poll_read(&mut self, stream: &mut Stream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let (run, room) = (take(&mut self.run), buffer.remaining());
        if run >= RUN_BYTES {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.poll_fill(stream, context, buffer))?;
        self.run = run + (room - buffer.remaining());
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;
    use crate::transport::Layered;

    #[test]
    fn an_endless_sender_does_not_keep_the_task() {
        let endless = tokio::io::join(tokio::io::repeat(1), tokio::io::sink());
        let (mut reader, mut buffer) = (Layered::new(Box::new(endless), ReadAhead::default()), [0; PIECE_BYTES]);
        let is_ready = [(); 6].map(|()| reader.read(&mut buffer).now_or_never().is_some());
        assert_eq!(is_ready, [true, true, false, true, true, false]);
    }

    #[tokio::test]
    async fn any_writes_and_reads_give_the_same_bytes_and_leave_no_memory() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = |random: &mut fastrand::Rng| 1 + (random.usize(..2 * PIECE_BYTES) >> random.u32(..10));
            let mut sent = vec![0; 1 << 20];
            random.fill(&mut sent);
            let (mut writer, reader) = duplex(size(&mut random));
            let (mut reader, mut received, piece) =
                (Layered::new(Box::new(reader), ReadAhead::default()), Vec::new(), size(&mut random));
            let write = async {
                for piece in sent.chunks(piece) {
                    writer.write_all(piece).await.unwrap();
                    tokio::task::yield_now().await;
                }
                writer.shutdown().await.unwrap();
            };
            let read = async {
                loop {
                    let mut buffer = vec![0; size(&mut random)];
                    match reader.read(&mut buffer).await.unwrap() {
                        0 => return,
                        len => received.extend_from_slice(&buffer[..len]),
                    }
                }
            };
            tokio::join!(write, read);
            assert!(received == sent, "seed {seed}");
            assert_eq!(reader.layer.ahead.capacity(), 0);
        }
    }
}
