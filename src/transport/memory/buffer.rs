//! Aligned buffers. Large ones are reused, since a copy into fresh pages costs many warm ones.

use std::mem;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use crate::tensor::{self, Error, ErrorKind};
use crate::transport::{Lease, Status};
use crate::wire::Output;

const ALIGNMENT: usize = 64;
/// The allocator reuses smaller buffers well enough.
const REUSED_FROM: usize = 64 << 10;
/// While calls come, the allocator may keep the pages of a smaller buffer for the next.
const RETURNED_FROM: usize = 4 << 20;
const MAX_SPARES: usize = 64;
const SPARE_LIFETIME: Duration = Duration::from_secs(2);

/// The free list, oldest first. Nothing ever waits for this lock: a fork may have left it held.
static SPARES: Mutex<Vec<(Instant, Vec<u8>)>> = Mutex::new(Vec::new());

pub struct Buffer {
    pub(super) memory: Vec<u8>,
    start: usize,
    /// If not, its memory goes back to the system when it is dropped.
    pub is_reusable: bool,
}

impl Buffer {
    pub fn new(capacity: usize) -> tensor::Result<Self> {
        Self::aligned_at(0, capacity)
    }

    /// A buffer whose byte at `offset` will be aligned for any dtype.
    pub fn aligned_at(offset: usize, capacity: usize) -> tensor::Result<Self> {
        Self::within(take_spare(capacity + ALIGNMENT, true).unwrap_or_default(), offset, capacity)
    }

    /// As [`Self::aligned_at`], for bytes that have yet to arrive; and whether `lease` has paid for them all.
    ///
    /// Fresh pages take memory only as they are filled. Reused ones are paid for at once, so they are taken
    /// only while the budget has ample room: uploads that never come cannot fill it.
    pub fn for_upload(offset: usize, capacity: usize, lease: &mut Lease) -> Result<(Self, bool), Status> {
        let spare = take_spare(capacity + ALIGNMENT, lease.has_ample_room(capacity));
        let is_paid = spare.is_some();
        lease.grow(if is_paid { capacity } else { 0 })?;
        Ok((Self::within(spare.unwrap_or_default(), offset, capacity)?, is_paid))
    }

    fn within(mut memory: Vec<u8>, offset: usize, capacity: usize) -> tensor::Result<Self> {
        memory
            .try_reserve_exact(capacity + ALIGNMENT)
            .map_err(|_| Error::new(ErrorKind::TooLarge, format_args!("there is no memory for {capacity} bytes")))?;
        let start = (memory.as_ptr().addr() + offset).wrapping_neg() % ALIGNMENT;
        memory.resize(start, 0);
        Ok(Self { memory, start, is_reusable: true })
    }

    /// `len` aligned bytes, as `fill` writes them.
    pub fn filled(len: usize, fill: impl FnOnce(&mut Output) -> tensor::Result<()>) -> tensor::Result<Bytes> {
        let mut buffer = Self::new(len)?;
        buffer.append(len, fill)?;
        Ok(buffer.freeze())
    }

    pub fn append<T>(&mut self, len: usize, fill: impl FnOnce(&mut Output) -> T) -> T {
        Output::append_to(&mut self.memory, len, fill)
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.memory.extend_from_slice(bytes);
    }

    pub fn freeze(mut self) -> Bytes {
        if self.memory.capacity() >= REUSED_FROM {
            return Bytes::from_owner(self);
        }
        let mut bytes = Bytes::from(mem::take(&mut self.memory));
        bytes.advance(self.start);
        bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !self.is_reusable {
            free(mem::take(&mut self.memory), RETURNED_FROM);
        } else if self.memory.capacity() >= REUSED_FROM
            && let Some(mut spares) = SPARES.try_lock().filter(|spares| spares.len() < MAX_SPARES)
        {
            self.memory.clear();
            spares.push((Instant::now(), mem::take(&mut self.memory)));
        }
    }
}

fn take_spare(capacity: usize, may_reuse: bool) -> Option<Vec<u8>> {
    if capacity < REUSED_FROM {
        return None;
    }
    let mut spares = SPARES.try_lock()?;
    let fitting = capacity..capacity + capacity / 8;
    if let Some(index) = spares.iter().rposition(|(_, spare)| may_reuse && fitting.contains(&spare.capacity())) {
        return Some(spares.remove(index).1);
    }
    // Free as much as is about to be allocated, so that spares never raise the peak.
    let mut freed = 0;
    let surplus = spares.iter().take_while(|(_, spare)| {
        freed += spare.capacity();
        freed - spare.capacity() < capacity
    });
    let surplus = surplus.count();
    let surplus: Vec<_> = spares.drain(..surplus).collect();
    drop(spares);
    surplus.into_iter().for_each(|(_, spare)| free(spare, RETURNED_FROM));
    None
}

pub async fn free_unused_spares() {
    loop {
        tokio::time::sleep(SPARE_LIFETIME).await;
        let unused: Option<Vec<_>> = SPARES
            .try_lock()
            .map(|mut spares| spares.extract_if(.., |(since, _)| since.elapsed() > SPARE_LIFETIME).collect());
        unused.into_iter().flatten().for_each(|(_, spare)| free(spare, REUSED_FROM));
    }
}

/// glibc keeps a freed block's pages in its thread's arena, where blocks of many sizes and threads would add up
/// past the budget. So those of a block of at least `returned_from` bytes go back to the system first.
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), allow(unused))]
fn free(mut spare: Vec<u8>, returned_from: usize) {
    #[cfg(target_os = "linux")]
    if spare.capacity() >= returned_from {
        const LARGEST_PAGE: usize = 64 << 10;
        let skipped = spare.as_ptr().align_offset(LARGEST_PAGE).min(spare.capacity());
        let len = (spare.capacity() - skipped) / LARGEST_PAGE * LARGEST_PAGE;
        // SAFETY: these whole pages lie within the vector's memory, which is not read again.
        unsafe { libc::madvise(spare.as_mut_ptr().add(skipped).cast(), len, libc::MADV_DONTNEED) };
    }
}
