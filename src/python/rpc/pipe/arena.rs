//! Memory that two processes share: one writes blocks into it, and the other holds each for as long as it likes.
//!
//! A block starts with a flag, which the writer sets and the reader clears once it is done with the block. So a
//! block is reused without a message, and never while an array still views it.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, slice};

use memmap2::MmapRaw;
use parking_lot::Mutex;

#[cfg(target_os = "linux")]
use super::forks;
use crate::python::rpc::process::process_id;
use crate::tensor;
use crate::wire::Output;

/// The flag's place. It keeps the contents aligned for any dtype.
const HEADER: usize = 64;
/// Blocks start at multiples of the largest page size.
const GRANULE: usize = 64 << 10;
/// Each allocation looks at every block, so a reader that keeps them all gets no more than these.
const MAX_BLOCKS: usize = 256;

pub struct Arena {
    map: MmapRaw,
    pid: u32,
    usage: Mutex<Usage>,
}

/// Only the writer keeps this.
#[derive(Default)]
struct Usage {
    /// In order of address.
    blocks: Vec<Range<usize>>,
    /// The end of the pages that may be resident.
    touched: usize,
    /// The end of the blocks that were written since the last trim.
    recent: usize,
}

#[allow(unsafe_code)]
impl Arena {
    /// A file in memory. It has no name, so it ends with its last user, and the size of /dev/shm does not limit it.
    #[cfg(target_os = "linux")]
    pub fn new_file(len: u64) -> io::Result<Option<i32>> {
        use std::os::fd::{FromRawFd, IntoRawFd};
        // Old C libraries have no wrapper, and so neither have the builds of Python that must run on them.
        // SAFETY: the name ends with a NUL.
        let descriptor = unsafe { libc::syscall(libc::SYS_memfd_create, c"tensorwire".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else has it.
        let file = unsafe { std::fs::File::from_raw_fd(descriptor as i32) };
        file.set_len(len).map(|()| Some(file.into_raw_fd()))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new_file(_: u64) -> io::Result<Option<i32>> {
        Ok(None)
    }

    /// Maps the whole of an open file, which may then be closed.
    #[cfg(target_os = "linux")]
    pub fn map(file: i32) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { map: MmapRaw::map_raw(file)?, pid: process_id(), usage: Mutex::default() }))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn map(_: i32) -> io::Result<Arc<Self>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn address(&self, start: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(start)
    }

    fn is_held(&self, start: usize) -> &AtomicBool {
        assert!(start < self.map.len());
        // SAFETY: the byte lies in the mapping. While it is a flag, both processes store only bools in it, atomically.
        unsafe { AtomicBool::from_ptr(self.address(start).cast()) }
    }

    /// A block for `len` bytes, unless there is no room. The lowest gap is taken, since its pages are warm.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Option<Block> {
        let size = len.checked_add(HEADER)?.checked_next_multiple_of(GRANULE)?;
        let mut usage = self.usage.lock();
        usage.blocks.retain(|block| self.is_held(block.start).load(Acquire));
        let (index, gap) = gaps(&usage.blocks, self.map.len()).enumerate().find(|(_, gap)| gap.len() >= size)?;
        if usage.blocks.len() == MAX_BLOCKS {
            return None;
        }
        let block = gap.start..gap.start + size;
        self.is_held(block.start).store(true, Relaxed);
        (usage.touched, usage.recent) = (usage.touched.max(block.end), usage.recent.max(block.end));
        usage.blocks.insert(index, block);
        Some(Block { arena: Some(self.clone()), start: gap.start, len })
    }

    /// The block that the writer has passed on, if it lies in the arena.
    pub fn adopt(self: &Arc<Self>, start: usize, len: usize) -> Option<Block> {
        let fits = start.is_multiple_of(GRANULE) && start.checked_add(HEADER)?.checked_add(len)? <= self.map.len();
        let block = fits.then(|| Block { arena: Some(self.clone()), start, len })?;
        // SAFETY: the block starts at a page of the mapping, has its last page to itself, and is forgotten as it drops.
        #[cfg(target_os = "linux")]
        unsafe {
            forks::copy_for_children(self.address(start), HEADER + len);
        }
        Some(block)
    }

    /// Gives the system the free pages that no block has needed since the last trim.
    pub fn trim(&self) {
        let mut usage = self.usage.lock();
        usage.blocks.retain(|block| self.is_held(block.start).load(Acquire));
        #[cfg(target_os = "linux")]
        for gap in gaps(&usage.blocks, usage.touched) {
            let unused = gap.start.max(usage.recent)..gap.end;
            if !unused.is_empty() {
                // SAFETY: no block lies in these pages, and none can be allocated meanwhile.
                let _ = unsafe {
                    self.map.unchecked_advise_range(memmap2::UncheckedAdvice::Remove, unused.start, unused.len())
                };
            }
        }
        usage.touched = usage.recent.max(usage.blocks.last().map_or(0, |block| block.end));
        usage.recent = 0;
    }
}

/// The space before each block, and after the last.
fn gaps(blocks: &[Range<usize>], end: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = [0].into_iter().chain(blocks.iter().map(|block| block.end));
    starts.zip(blocks.iter().map(|block| block.start).chain([end])).map(|(start, end)| start..end)
}

/// Dropping it frees its memory for reuse.
pub struct Block {
    /// None once the other process holds the block.
    arena: Option<Arc<Arena>>,
    pub start: usize,
    len: usize,
}

#[allow(unsafe_code)]
impl Block {
    fn contents(&self) -> *mut u8 {
        self.arena.as_ref().expect("the block is ours").address(self.start + HEADER)
    }

    pub fn fill(&mut self, fill: impl FnOnce(&mut Output) -> tensor::Result<()>) -> tensor::Result<()> {
        // SAFETY: the block lies in the mapping, which it keeps alive, and nothing else uses it.
        fill(&mut Output::new(unsafe {
            slice::from_raw_parts_mut(self.contents().cast::<MaybeUninit<u8>>(), self.len)
        }))
    }

    /// Leaves it to the reader to free the block.
    pub fn pass_on(mut self) {
        self.arena = None;
    }
}

impl AsRef<[u8]> for Block {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the block lies in the mapping, which it keeps alive. The writer leaves it alone until it is dropped.
        unsafe { slice::from_raw_parts(self.contents(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // In a forked child, the block is still its parent's.
        if let Some(arena) = self.arena.as_ref().filter(|arena| arena.pid == process_id()) {
            #[cfg(target_os = "linux")]
            forks::forget(arena.address(self.start));
            arena.is_held(self.start).store(false, Release);
        }
    }
}
