//! What every protocol is made of.

mod access_log;
pub mod client;
mod context;
pub mod control;
pub mod events;
mod host;
pub mod http;
mod table;
mod traces;

pub use access_log::{AccessLog, LogFormat, MountedRequest};
pub use context::RequestContext;
pub use host::{Config, Host, LocalCalls};
pub use table::{
    Access, Endpoints, GrpcPredict, GrpcService, Method, NewRemote, Protocol, Route, Serve, leading_field,
};
pub use traces::{EndedCall, Traces};
