//! The client's side.

mod grpc;
mod http;
mod replies;

use crate::client::Transport;
use crate::protocols::common::client::{NO_SHARED_MEMORY, Remote, RemoteOptions};

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    Ok(match options.transport {
        _ if options.shared_memory => return Err(NO_SHARED_MEMORY),
        Transport::Grpc => Box::new(grpc::OverGrpc),
        Transport::Http => Box::new(http::OverHttp::default()),
    })
}
