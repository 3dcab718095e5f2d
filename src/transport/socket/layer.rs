//! Changes one thing about a socket, and forwards the rest.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;

/// By default, each method changes nothing.
pub trait Layer: Unpin {
    fn poll_read(&mut self, stream: &mut Stream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        Pin::new(stream).poll_read(context, buffer)
    }

    /// May replace the outcome of writing `_len` bytes. A flush counts as a write of none.
    fn after_write(&mut self, _: &mut Context, written: Poll<Result<usize>>, _len: usize) -> Poll<Result<usize>> {
        written
    }

    fn poll_shutdown(&mut self, stream: &mut Stream, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(stream).poll_shutdown(context)
    }
}

/// A socket as seen through a layer.
pub struct Layered<L> {
    stream: Stream,
    pub layer: L,
}

impl<L: Layer> Layered<L> {
    pub fn new(stream: Stream, layer: L) -> Self {
        Self { stream, layer }
    }
}

impl<L: Layer> AsyncRead for Layered<L> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let Self { stream, layer } = self.get_mut();
        layer.poll_read(stream, context, buffer)
    }
}

impl<L: Layer> AsyncWrite for Layered<L> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.layer.after_write(context, written, bytes.len())
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, context: &mut Context, slices: &[IoSlice]) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.layer.after_write(context, written, slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.layer.after_write(context, flushed.map_ok(|()| 0), 0).map_ok(drop)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        let Self { stream, layer } = self.get_mut();
        layer.poll_shutdown(stream, context)
    }
}
