//! A socket that lets its peer hang up first.
//!
//! A closed socket answers whatever still arrives, such as a window update, with a reset. That
//! throws away the end of a reply that the peer has yet to read.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::Stream;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Lingering {
    stream: Stream,
    /// Set once our side has been shut down.
    give_up: Option<Pin<Box<Sleep>>>,
}

impl Lingering {
    pub fn new(stream: Stream) -> Self {
        Self { stream, give_up: None }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { stream, give_up } = &mut *self;
        if give_up.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let give_up = give_up.get_or_insert_with(|| Box::pin(sleep(LONGEST_WAIT)));
        let mut scratch = [0; 4096];
        while give_up.as_mut().poll(context).is_pending() {
            let mut unwanted = ReadBuf::new(&mut scratch);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut unwanted))?;
            if unwanted.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
