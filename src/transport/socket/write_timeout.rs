//! Fails a socket whose peer has stopped reading, where the kernel cannot be asked to.

use std::io::{ErrorKind, Result};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::Layer;

pub struct WriteTimeout {
    timeout: Duration,
    /// Set while a write is blocked.
    timer: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, timer: None }
    }
}

impl Layer for WriteTimeout {
    fn after_write(&mut self, context: &mut Context, written: Poll<Result<usize>>, len: usize) -> Poll<Result<usize>> {
        if written.is_pending() {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.timeout)));
            return timer.as_mut().poll(context).map(|()| Err(ErrorKind::TimedOut.into()));
        }
        self.timer.take_if(|_| len > 0);
        written
    }
}
