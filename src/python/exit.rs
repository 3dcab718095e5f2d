//! Keeps a daemon thread from aborting the process when the interpreter exits.
//!
//! Before 3.14, CPython ends a thread that wants the GIL during finalization with `pthread_exit`.
//! glibc then unwinds the stack, and aborts on meeting a Rust frame. Such a frame can lie under any
//! Python code that we call, and under a finalizer that an allocation starts. So the thread is
//! parked before the unwinding begins, as CPython 3.14 parks it. Other C libraries do not unwind.

/// Protects the calling thread for the rest of its life. Every entry from Python that can run
/// Python code calls this first; after the first time it costs one thread-local load.
#[inline]
pub fn protect_thread() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // This fails only while the thread's storage is being destroyed, when it runs no more Python.
    let _ = glibc::HANDLER.try_with(|_| ());
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::{mem, ptr, thread};

    /// Room for a `struct _pthread_cleanup_buffer`.
    type Buffer = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(buffer: *mut Buffer, routine: extern "C" fn(*mut c_void), argument: *mut c_void);
        fn _pthread_cleanup_pop(buffer: *mut Buffer, execute: c_int);
    }

    thread_local! {
        pub static HANDLER: CleanupHandler = CleanupHandler::push();
    }

    /// glibc runs a handler once the unwinding has left its buffer behind. This buffer is on the
    /// heap, which counts as left behind before the first frame.
    pub struct CleanupHandler(*mut Buffer);

    impl CleanupHandler {
        fn push() -> Self {
            let buffer = Box::into_raw(Box::default());
            // SAFETY: the buffer stays in place until this thread pops it.
            unsafe { _pthread_cleanup_push(buffer, park_if_finalizing, ptr::null_mut()) };
            Self(buffer)
        }
    }

    impl Drop for CleanupHandler {
        fn drop(&mut self) {
            // SAFETY: this thread pushed the buffer, which came from a box, and is now ending.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                drop(Box::from_raw(self.0));
            }
        }
    }

    /// A thread that ends for any other reason goes on ending.
    extern "C" fn park_if_finalizing(_: *mut c_void) {
        // The stable ABI has the function only from 3.13 on.
        let is_finalizing = [c"Py_IsFinalizing", c"_Py_IsFinalizing"].iter().any(|name| {
            // SAFETY: where CPython exports either name, it is this function, which needs no GIL.
            unsafe {
                let function: Option<extern "C" fn() -> c_int> =
                    mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
                function.is_some_and(|function| function() != 0)
            }
        });
        if is_finalizing {
            loop {
                thread::park();
            }
        }
    }
}
