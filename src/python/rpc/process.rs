//! What belongs to this process alone: its threads and its sockets.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{mem, process};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use socket2::Socket;

/// `getpid` is a system call, and a client's call would make five.
#[allow(unsafe_code)]
pub fn process_id() -> u32 {
    static KNOWN: AtomicU32 = AtomicU32::new(0);
    #[cfg(unix)]
    extern "C" fn refresh() {
        KNOWN.store(process::id(), Relaxed);
    }
    if KNOWN.load(Relaxed) == 0 {
        // SAFETY: `refresh` takes no lock, and an extension module is never unloaded.
        #[cfg(unix)]
        if unsafe { libc::pthread_atfork(None, None, Some(refresh)) } != 0 {
            return process::id();
        }
        KNOWN.store(process::id(), Relaxed);
    }
    KNOWN.load(Relaxed)
}

/// A value that relies on threads. A forked child has none of them, and may have inherited their
/// locks held, so there the value is neither used nor dropped.
pub struct ThisProcess<T> {
    value: Option<T>,
    pid: u32,
}

impl<T> ThisProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), pid: process_id() }
    }

    pub fn get(&self, what: &str) -> PyResult<&T> {
        if self.pid != process_id() {
            return Err(PyRuntimeError::new_err(format!("this {what} was inherited through fork; make a new one")));
        }
        self.value.as_ref().ok_or_else(|| PyRuntimeError::new_err(format!("the {what} is closed")))
    }

    pub fn take(&mut self) -> Option<T> {
        self.value.take_if(|_| self.pid == process_id())
    }
}

impl<T> Drop for ThisProcess<T> {
    fn drop(&mut self) {
        drop(self.take());
        mem::forget(self.value.take());
    }
}

/// Takes over a `socket.socket`, which is left closed.
#[allow(unsafe_code)]
pub fn adopt(socket: &Bound<'_, PyAny>) -> PyResult<Socket> {
    let detached = socket.call_method0("detach")?;
    let raw = detached.extract::<u32>().map_err(|_| PyValueError::new_err("the socket is closed"))?;
    // SAFETY: `detach` gives up an open socket, which Python then neither uses nor closes.
    Ok(unsafe {
        #[cfg(unix)]
        let socket = std::os::fd::FromRawFd::from_raw_fd(raw as _);
        #[cfg(windows)]
        let socket = std::os::windows::io::FromRawSocket::from_raw_socket(raw.into());
        socket
    })
}
