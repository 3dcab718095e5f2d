//! A one-way pipe for Python values, between the server and a worker process. A message is one frame on a socket,
//! which costs each side one system call. Its large arrays and strings lie in an arena, if the pipe has one.

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod arena;
#[cfg(target_os = "linux")]
mod forks;
mod values;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::PyEOFError;
use pyo3::prelude::*;

use self::arena::{Arena, Block};
pub use self::values::Received;
use self::values::{Decoder, Encoder};
use super::process::{ThisProcess, adopt};
use crate::python::errors::Failure;

const LENGTH: usize = size_of::<usize>();

/// One end of a pipe. Its methods raise EOFError once either end has been cut or closed.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Pipe(ThisProcess<End>);

struct End {
    /// Any stream socket. This type writes without raising SIGPIPE.
    socket: Arc<TcpStream>,
    /// Its lock keeps each frame whole, in either direction. It is only taken without the GIL.
    reader: Mutex<BufReader<SharedSocket>>,
    arena: Mutex<Option<Arc<Arena>>>,
}

struct SharedSocket(Arc<TcpStream>);

impl Read for SharedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Pipe {
    fn end(&self) -> PyResult<&End> {
        self.0.get("connection between a server and its worker process")
    }
}

#[pymethods]
impl Pipe {
    /// Takes over `socket`. Both ends map `memory`, a file descriptor that stays the caller's.
    #[new]
    fn new(socket: &Bound<'_, PyAny>, memory: Option<i32>) -> PyResult<Self> {
        let socket = Arc::new(TcpStream::from(adopt(socket)?));
        socket.set_nonblocking(false)?;
        let reader = Mutex::new(BufReader::new(SharedSocket(socket.clone())));
        Ok(Self(ThisProcess::new(End { socket, reader, arena: Mutex::new(memory.map(Arena::map).transpose()?) })))
    }

    /// The descriptor of new memory for a pipe, which the caller must close. None except on Linux.
    #[staticmethod]
    fn new_memory(size: u64) -> PyResult<Option<i32>> {
        Ok(Arena::new_file(size)?)
    }

    /// The value is copied before this returns. Nothing is sent if it cannot be written.
    fn send(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let end = self.end()?;
        let arena = end.arena.lock().clone();
        let mut encoder = Encoder { frame: Vec::with_capacity(512), blocks: Vec::new(), arena: arena.as_ref() };
        encoder.frame.resize(LENGTH, 0);
        encoder.value(value, 0).map_err(Failure::while_encoding)?;
        let Encoder { mut frame, blocks, .. } = encoder;
        let len = frame.len() - LENGTH;
        frame[..LENGTH].copy_from_slice(&len.to_ne_bytes());
        blocks.into_iter().for_each(Block::pass_on);
        let write = || {
            let _turn = end.reader.lock();
            (&*end.socket).write_all(&frame)
        };
        value.py().detach(write).map_err(gone)
    }

    fn receive<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let end = self.end()?;
        let frame = loop {
            match py.detach(|| read_frame(&mut *end.reader.lock())) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => py.check_signals()?,
                frame => break frame.map_err(gone)?,
            }
        };
        let arena = end.arena.lock().clone();
        Decoder { frame: &frame, arena: arena.as_ref() }.value(py).map_err(Failure::while_decoding)
    }

    /// For the end that sends: gives back the shared memory that it has not needed since the last trim.
    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        let arena = self.end()?.arena.lock().clone();
        py.detach(|| arena.as_deref().map(Arena::trim));
        Ok(())
    }

    /// Ends every wait at both ends. Closing would not do: a forked child may hold the socket open.
    fn cut(&self) {
        let _ = self.end().map(|end| end.socket.shutdown(Shutdown::Both));
    }

    /// Once nothing more will be received. The memory is unmapped with the last array that lies in it.
    fn release_memory(&self) {
        let _ = self.end().map(|end| end.arena.lock().take());
    }
}

/// Only the wait for a frame's first byte can be interrupted.
fn read_frame(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    reader.fill_buf()?;
    let mut len = [0; LENGTH];
    reader.read_exact(&mut len)?;
    let mut frame = vec![0; usize::from_ne_bytes(len)];
    reader.read_exact(&mut frame)?;
    Ok(frame)
}

fn gone(error: io::Error) -> PyErr {
    PyEOFError::new_err(error.to_string())
}
