//! mimalloc for our own small allocations, most of which one thread makes and another frees.
//!
//! Python, numpy and other libraries keep the process's allocator. So do our large blocks, which it
//! hands back to the system at once, and whose failure under a memory cap is a plain error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::Once;

use mimalloc::MiMalloc;

/// Includes h2's read buffers, which hold up to two frames. glibc would give each back, and fault the next one in.
const SMALL: usize = 260 << 10;
/// mimalloc would begin by taking a gigabyte of address space, which a memory cap counts.
const RESERVE_KIB: std::ffi::c_long = 32 << 10;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

#[inline]
fn small() -> MiMalloc {
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(configure);
    MiMalloc
}

/// Keeps mimalloc from asking for huge pages, each of which would make 2 MiB resident. Had that option been
/// off while mimalloc started, it would have turned them off for the whole process and its children.
#[cold]
#[allow(unsafe_code)]
fn configure() {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, RESERVE_KIB);
    // SAFETY: this may be called at any time, and does nothing once mimalloc has started.
    unsafe { mimalloc::sys::mi_process_init() };
    mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 0);
}

// SAFETY: a block's size alone says which allocator has it, and `realloc` moves a block whose size crosses over.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for BySize {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on.
        unsafe { if layout.size() <= SMALL { small().alloc(layout) } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on.
        unsafe { if layout.size() <= SMALL { small().alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from the allocator that its size picks.
        unsafe { if layout.size() <= SMALL { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from the allocator that its size picks, and the caller vouches for the new size.
        unsafe {
            match (layout.size() <= SMALL, size <= SMALL) {
                (true, true) => MiMalloc.realloc(block, layout, size),
                (false, false) => System.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        ptr::copy_nonoverlapping(block, moved, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
