//! gRPC calls. They go through tonic, but for the unary ones with tensors that [`direct`] frames.

mod call;
pub mod direct;
mod headers;
mod inbound;
mod message;
mod through_tonic;

pub use call::{RawReply, call, with_headers};
pub use headers::{CONTENT_TYPE, ENCODING, TIMEOUT, announce, is_content_type, read_timeout, timeout_header};
pub use inbound::{Inbound, ReadLimits};
pub use message::{Framed, Message, PREFIX_BYTES, prefix};
pub use through_tonic::{Outbound, respond, serve};
