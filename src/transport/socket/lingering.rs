//! Lingering close: lets the peer hang up first.
//!
//! A closed socket answers whatever still arrives, such as a window update, with a reset. That
//! throws away the end of a reply that the peer has yet to read.

use std::io::Result;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::{Layer, Stream};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Lingering {
    /// Set once our side has been shut down.
    give_up: Option<Pin<Box<Sleep>>>,
}

impl Layer for Lingering {
    fn poll_shutdown(&mut self, stream: &mut Stream, context: &mut Context) -> Poll<Result<()>> {
        if self.give_up.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let give_up = self.give_up.get_or_insert_with(|| Box::pin(sleep(LONGEST_WAIT)));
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
