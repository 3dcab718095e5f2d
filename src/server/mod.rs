//! The embedded server. Each protocol is an adapter onto [`exchange::Exchange::infer`], which puts
//! a call into its model's [`Queue`]. Whoever embeds the server takes batches out and answers them.

mod batch;
mod connection;
mod exchange;
mod grpc;
pub mod http;
pub mod json;
mod lingering;
mod metrics;
mod models;
mod queue;
mod signature;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub use batch::{Batch, Call};
pub use models::{Definition, Models, Role};
pub use queue::{Batching, Queue};
pub use signature::{Signature, Spec};

use crate::rpc::{Budget, Limit, Listener, start_runtime};

pub struct Config {
    pub max_request_bytes: usize,
    pub max_decoded_bytes: usize,
    pub max_inflight_bytes: usize,
    pub max_queued_calls: usize,
    pub stall_timeout: Duration,
    /// Whether TensorFlow Serving replies use `tensor_content` instead of typed fields.
    pub tensor_content: bool,
    /// If there are any, a call must bear one.
    pub tokens: Vec<String>,
    pub tls: Option<TlsAcceptor>,
}

/// What all connections share.
struct State {
    config: Config,
    budget: Arc<Budget>,
    models: Models,
    standard_services: grpc::StandardServices,
    /// Every listener and connection holds a receiver, so the server has drained when none is left.
    stopping: watch::Sender<bool>,
}

pub struct Server {
    state: Arc<State>,
    runtime: Runtime,
}

impl Server {
    /// The server takes no connection before [`Self::listen`].
    pub fn new(config: Config) -> io::Result<Self> {
        let runtime = start_runtime()?;
        let state = State {
            budget: Budget::new(Limit { bytes: config.max_inflight_bytes, option: "max_inflight_bytes" }),
            models: Models::new(config.max_queued_calls),
            standard_services: runtime.block_on(grpc::StandardServices::new()).map_err(io::Error::other)?,
            stopping: watch::Sender::new(false),
            config,
        };
        Ok(Self { state: Arc::new(state), runtime })
    }

    pub fn models(&self) -> &Models {
        &self.state.models
    }

    pub fn listen(&self, socket: Socket) -> io::Result<()> {
        let _context = self.runtime.enter();
        let stopping = self.state.stopping.subscribe();
        self.runtime.spawn(connection::accept_all(Listener::new(socket)?, self.state.clone(), stopping));
        Ok(())
    }

    /// Refuses new work, and waits at most `timeout` for the calls under way. Says whether they ended.
    pub fn drain(&self, timeout: Duration) -> bool {
        self.runtime.block_on(async {
            if !self.state.stopping.send_replace(true) {
                self.state.standard_services.report_stopping().await;
            }
            tokio::time::timeout(timeout, self.state.stopping.closed()).await.is_ok()
        })
    }

    /// Drops every connection, joins the network threads and ends the queues.
    pub fn close(self) {
        drop(self.runtime);
        self.state.models.clear();
    }
}
