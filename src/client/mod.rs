//! Takes calls to servers: connections, balancing, deadlines and retries. It knows no protocol.

mod address;
mod background;
mod body;
mod call;
mod connection;
mod driver;
mod endpoint;
mod greeting;
mod grpc;
mod http;
mod http2;
mod pool;
mod upload;

pub use background::{BackgroundCall, Progress};
pub use body::Loans;
pub use call::{Channel, ClientCall, Settings, Transport, deadline_in};
pub use driver::Driver;
pub use endpoint::Target;
pub use grpc::{GrpcMethod, ReplyStream};
pub use http::HttpRequest;
