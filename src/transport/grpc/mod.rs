//! gRPC calls. tonic runs them all, with messages as bytes; [`large`] ones go around its buffers.

mod call;
mod headers;
mod inbound;
mod large;
mod message;
mod through_tonic;

pub use call::{Encoded, RawReply, Replies, Request, call, with_headers};
pub use headers::{CONTENT_TYPE, ENCODING, TIMEOUT, announce, is_content_type, read_timeout, timeout_header};
pub use inbound::{Inbound, ReadLimits};
pub use large::LARGE_MESSAGE;
pub use message::{Framed, Message, PREFIX_BYTES, prefix};
pub use through_tonic::{Outbound, respond, serve};
