//! Bytes between peers, for the server and the client alike: sockets, TLS, bodies, gRPC framing,
//! the byte budget, and arrays that own their memory.

mod arrays;
mod body;
mod budget;
mod buffer;
pub mod busy_poll;
mod compression;
pub mod grpc;
mod lingering;
mod numbers;
mod read_ahead;
mod reader;
mod runtime;
pub mod shared_memory;
mod socket;
pub mod status;
pub mod tls;
#[cfg(unix)]
mod unix_authority;

pub use arrays::{Received, SENT_IN_PLACE_FROM, decode_arrays, encode_arrays, own_arrays, serialize};
pub use body::{Body, Parts};
pub use budget::{Budget, Lease, Limit, Share};
pub use buffer::Buffer;
pub use compression::Compression;
pub use lingering::Lingering;
pub use numbers::Number;
pub use reader::{BodySource, Reader};
pub use runtime::{after_others, start_runtime, unblocking};
pub use socket::{Address, Listener, Peer, Stream};
pub use tonic::{Code, Status};

pub type Result<T> = std::result::Result<T, Status>;

/// HTTP/2's defaults, 64 KiB windows and 16 KiB frames, would throttle a single image.
pub const WINDOW_BYTES: u32 = 16 << 20;
/// Each connection keeps a read buffer of up to twice this size.
pub const FRAME_BYTES: u32 = 128 << 10;
