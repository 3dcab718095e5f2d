//! What a peer has sent on an HTTP/2 stream that may go unread for a long time.
//!
//! Left in h2, those frames would count toward no budget, and many small ones would make it close the
//! connection. So a task takes them out as they come. The peer gets its window back only as they are read.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use h2::{FlowControl, RecvStream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::transport::{Lease, Result, status};

/// Smaller frames are joined up to this size.
const BLOCK_BYTES: usize = 16 << 10;

pub struct Backlog {
    shared: Arc<Shared>,
    window: FlowControl,
    filler: AbortHandle,
}

#[derive(Default)]
struct Shared {
    unread: Mutex<Unread>,
    changed: Notify,
}

#[derive(Default)]
struct Unread {
    blocks: VecDeque<(Vec<u8>, Lease)>,
    end: Option<Result<()>>,
}

impl Backlog {
    /// Siblings of `lease` pay for the unread bytes. If they cannot, the stream fails.
    pub fn start(mut stream: RecvStream, lease: Lease) -> Self {
        let (shared, window) = (Arc::new(Shared::default()), stream.flow_control().clone());
        let own = shared.clone();
        let filler = tokio::spawn(async move {
            let end = own.fill(stream, lease).await;
            let mut unread = own.unread.lock();
            unread.blocks.retain(|_| end.is_ok());
            unread.end = Some(end);
            own.changed.notify_one();
        });
        Self { shared, window, filler: filler.abort_handle() }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            {
                let mut unread = self.shared.unread.lock();
                if let Some((block, _)) = unread.blocks.pop_front() {
                    // This fails only for more than was received.
                    let _ = self.window.release_capacity(block.len());
                    return Ok(Some(block.into()));
                }
                if let Some(end) = unread.end.clone() {
                    return end.map(|()| None);
                }
            }
            self.shared.changed.notified().await;
        }
    }
}

impl Shared {
    async fn fill(&self, mut stream: RecvStream, lease: Lease) -> Result<()> {
        while let Some(data) = stream.data().await.transpose().map_err(status::broken)? {
            let blocks = &mut self.unread.lock().blocks;
            let last = blocks.pop_back_if(|(last, _)| last.len() + data.len() <= BLOCK_BYTES);
            let (mut block, mut paid) = last.unwrap_or_else(|| (Vec::new(), lease.sibling()));
            paid.grow(data.len())?;
            block.extend_from_slice(&data);
            blocks.push_back((block, paid));
            self.changed.notify_one();
        }
        Ok(())
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.filler.abort();
    }
}
