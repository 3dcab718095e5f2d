//! What every protocol is made of.

mod access_log;
pub mod client;
mod context;
pub mod control;
mod host;
pub mod http;
mod table;

pub use access_log::{AccessLog, LogFormat};
pub use context::RequestContext;
pub use host::{Config, Host};
pub use table::{
    Access, Endpoints, GrpcPredict, GrpcService, Method, NewRemote, Protocol, Route, Serve, leading_field,
};
