//! Keeps a daemon thread from aborting the process when the interpreter exits.
//!
//! Before 3.14, CPython ends a thread that wants the GIL during finalization with `pthread_exit`.
//! glibc then unwinds the stack by force, which aborts the process if it has to pass Rust code. Our
//! code can lie under any Python code: a conversion of an argument, a callback or a finalizer.
//!
//! The unwinder asks a *personality routine* what to do at each Rust frame that has cleanup to run.
//! Ours parks the thread there, as CPython 3.14 parks it. That holds for every entry and every
//! thread, costs a call nothing, and keeps no state that a `longjmp` could drop. It affects this
//! library's frames alone. Other C libraries do not unwind.

/// Called once, before anything else in the module can run.
pub fn park_threads_that_python_ends() {
    #[cfg(all(target_os = "linux", target_env = "gnu", not(target_arch = "arm")))]
    glibc::replace_personality();
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_arch = "arm")))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::thread;

    /// As the Itanium C++ ABI defines it. 32-bit Arm has an ABI of its own.
    type Personality = unsafe extern "C" fn(c_int, c_int, u64, *mut c_void, *mut c_void) -> c_int;
    const UA_FORCE_UNWIND: c_int = 8;

    unsafe extern "C" {
        /// The pointer through which this library's unwind tables name their routine. The compiler makes
        /// it writable and hidden, so each library has its own. Should it be renamed, linking fails.
        #[link_name = "DW.ref.rust_eh_personality"]
        static mut PERSONALITY: Personality;
    }

    static RUST_PERSONALITY: OnceLock<Personality> = OnceLock::new();

    pub fn replace_personality() {
        let slot = &raw mut PERSONALITY;
        // SAFETY: only the unwinder reads the pointer, and only for a thread that is in our code. No
        // other thread is when the module is first imported, which is the one time that this runs.
        RUST_PERSONALITY.get_or_init(|| unsafe { slot.replace(park_if_forced) });
    }

    /// A panic goes on to Rust's own routine.
    unsafe extern "C" fn park_if_forced(
        version: c_int,
        actions: c_int,
        class: u64,
        exception: *mut c_void,
        context: *mut c_void,
    ) -> c_int {
        if actions & UA_FORCE_UNWIND != 0 {
            loop {
                thread::park();
            }
        }
        // SAFETY: these are the unwinder's arguments, for a frame that the routine was compiled for.
        unsafe { RUST_PERSONALITY.wait()(version, actions, class, exception, context) }
    }
}
