//! Keeps each tree of messages to one thread at a time.
//!
//! With the GIL that takes nothing. Without it, each tree has one of a fixed number of locks, which
//! is held as a critical section: CPython lets it go while the thread blocks, as it would the GIL.
//! So the same rules hold on both builds, and no order of locking can deadlock.

pub use implementation::{both_locked, locked, new_lock_id};

#[cfg(not(Py_GIL_DISABLED))]
mod implementation {
    use pyo3::Python;

    use crate::message::LockId;

    pub fn new_lock_id() -> LockId {
        LockId::default()
    }

    pub fn locked<R>(_: Python<'_>, _: LockId, work: impl FnOnce() -> R) -> R {
        work()
    }

    pub fn both_locked<R>(_: Python<'_>, _: [LockId; 2], work: impl FnOnce() -> R) -> R {
        work()
    }
}

#[cfg(Py_GIL_DISABLED)]
#[allow(unsafe_code)]
mod implementation {
    use std::cell::Cell;
    use std::mem;
    use std::sync::atomic::{AtomicU8, AtomicU16, Ordering};

    use pyo3::{Python, ffi};

    use crate::message::LockId;

    const LOCKS: usize = 1024;

    /// A `PyMutex`, which is one byte and zero when free, on a cache line of its own.
    #[repr(align(64))]
    struct Lock(AtomicU8);

    fn mutex(lock_id: LockId) -> *mut ffi::PyMutex {
        const { assert!(size_of::<ffi::PyMutex>() == 1) };
        static ALL: [Lock; LOCKS] = [const { Lock(AtomicU8::new(0)) }; LOCKS];
        ALL[usize::from(lock_id.0) % LOCKS].0.as_ptr().cast()
    }

    /// Each thread goes round the locks from a start of its own.
    pub fn new_lock_id() -> LockId {
        static START: AtomicU16 = AtomicU16::new(0);
        thread_local! {
            static NEXT: Cell<u16> = Cell::new(START.fetch_add(633, Ordering::Relaxed));
        }
        LockId(NEXT.replace(NEXT.get().wrapping_add(1)))
    }

    /// Ends a critical section, which must not move before then, on return or on unwinding.
    struct End<S>(*mut S, unsafe extern "C" fn(*mut S));

    impl<S> Drop for End<S> {
        fn drop(&mut self) {
            // SAFETY: this thread began the section, and has ended all that it began later.
            unsafe { self.1(self.0) }
        }
    }

    /// This may let go of a lock that the caller holds, until it returns.
    pub fn locked<R>(_: Python<'_>, lock_id: LockId, work: impl FnOnce() -> R) -> R {
        // SAFETY: the thread is attached, the mutex is static, and the section stays in this frame.
        unsafe {
            let mut section = mem::zeroed();
            let section = &raw mut section;
            ffi::PyCriticalSection_BeginMutex(section, mutex(lock_id));
            let _end = End(section, ffi::PyCriticalSection_End);
            work()
        }
    }

    pub fn both_locked<R>(_: Python<'_>, [a, b]: [LockId; 2], work: impl FnOnce() -> R) -> R {
        // SAFETY: as in `locked`. The two may be the same.
        unsafe {
            let mut section = mem::zeroed();
            let section = &raw mut section;
            ffi::PyCriticalSection2_BeginMutex(section, mutex(a), mutex(b));
            let _end = End(section, ffi::PyCriticalSection2_End);
            work()
        }
    }
}
