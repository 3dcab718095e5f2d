//! What every protocol is made of.

mod access_log;
pub mod client;
mod exchange;
mod host;
pub mod http;
mod table;

pub use access_log::{AccessLog, LogFormat};
pub use exchange::Exchange;
pub use host::{Config, Host};
pub use table::{Access, Endpoints, GrpcService, Method, Protocol, Route, Serve, leading_field};
