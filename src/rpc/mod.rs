//! What the server and the client share: owned arrays, bodies, gRPC framing, sockets and TLS.

mod array;
mod body;
mod budget;
mod buffer;
mod compression;
pub mod grpc;
mod protocol;
mod reader;
mod socket;
pub mod status;
pub mod tls;
#[cfg(unix)]
mod unix_authority;

use std::io;

pub use array::{
    Array, Arrays, Data, Received, SENT_IN_PLACE_FROM, STRING_OVERHEAD, Strings, decode_arrays, encode_arrays,
    own_arrays, serialize,
};
pub use body::{Body, Parts};
pub use budget::{Budget, Lease, Limit};
pub use buffer::Buffer;
pub use compression::Compression;
pub use protocol::Protocol;
pub use reader::Reader;
pub use socket::{Listener, Stream, connect};
pub use tonic::{Code, Status};

pub type Result<T> = std::result::Result<T, Status>;

/// HTTP/2's defaults, 64 KiB windows and 16 KiB frames, would throttle a single image.
pub const WINDOW_BYTES: u32 = 16 << 20;
pub const FRAME_BYTES: u32 = 256 << 10;

/// Work on more bytes than this would keep the other connections of its thread waiting.
const LONG_WORK: usize = 4 << 20;

/// Runs `work`, which touches about `bytes` bytes, first handing this thread's connections to
/// another if it will take long.
#[inline]
pub fn unblocking<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < LONG_WORK { work() } else { tokio::task::block_in_place(work) }
}

/// Network threads get half the cores, and handlers the rest.
pub fn start_runtime() -> io::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 8))
        .max_blocking_threads(2 * cores)
        .thread_name("tensorwire-io")
        .enable_all()
        .build()?;
    runtime.spawn(buffer::free_unused_spares());
    Ok(runtime)
}
