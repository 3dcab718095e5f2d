//! Looks at a connection's first bytes, which tell its protocol.

use std::io::Result;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::{Layer, Layered, Stream};

/// The first bytes, and a stream that still starts with them.
pub async fn peek<const LEN: usize>(mut stream: Stream) -> Result<([u8; LEN], Stream)> {
    let mut first = [0; LEN];
    stream.read_exact(&mut first).await?;
    Ok((first, Box::new(Layered::new(stream, Replay(first.into())))))
}

struct Replay(Vec<u8>);

impl Layer for Replay {
    fn poll_read(&mut self, stream: &mut Stream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        if self.0.is_empty() {
            return Pin::new(stream).poll_read(context, buffer);
        }
        buffer.put_slice(self.0.drain(..self.0.len().min(buffer.remaining())).as_slice());
        Poll::Ready(Ok(()))
    }
}
