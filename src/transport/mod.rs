//! Bytes between peers, for the server and the client alike: sockets and TLS, HTTP bodies, gRPC
//! framing, the memory that messages take, and the network threads.

mod body;
pub mod busy_poll;
pub mod diagnostics;
pub mod grpc;
mod memory;
mod runtime;
mod socket;
pub mod status;

use body::compression;
pub use body::{Body, BodySource, Chunk, Compression, Pace, Parts, Reader};
pub use memory::{
    Budget, Buffer, Lease, Limit, Number, Received, SENT_IN_PLACE_FROM, Share, decode_arrays, encode_arrays,
    own_arrays, serialize, shared_memory,
};
pub use runtime::{after_others, offload, start_runtime, unblocking};
pub use socket::{Layer, Layered, Lingering, Listener, Peer, Stream, peek, tls, without_delay};
pub use tonic::{Code, Status};

pub type Result<T> = std::result::Result<T, Status>;

/// HTTP/2's defaults, 64 KiB windows and 16 KiB frames, would throttle a single image.
pub const WINDOW_BYTES: u32 = 16 << 20;
/// Each connection keeps a read buffer of up to twice this size.
pub const FRAME_BYTES: u32 = 128 << 10;

/// Windows tools start UTF-8 text with a byte order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
