//! Takes calls to servers: connections, balancing, deadlines and repeats. It knows no protocol.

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

pub use body::Loans;
pub use call::{Channel, ClientCall, Settings, Transport};
pub use driver::Driver;
pub use endpoint::Target;
pub use grpc::Replies;
pub use http::HttpRequest;
