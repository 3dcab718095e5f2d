//! The embedded server: connections, and the routing of their requests to the protocols. Whoever
//! embeds it takes batches from the models' queues and answers them.

mod connection;
mod grpc;
mod http;
mod identity;
mod router;
mod servicers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use socket2::Socket;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use self::connection::ServerState;
pub use self::identity::names_in;
use self::router::Router;
pub use self::servicers::ServicerMethod;
use crate::protocols::common::{Config, Host};
use crate::scheduler::Phase;
use crate::transport::tls::Acceptor;
use crate::transport::{Listener, start_runtime};

pub struct Server {
    state: Arc<ServerState>,
    runtime: Runtime,
}

impl Server {
    /// The server takes no connection before [`Self::listen`]. Without `frames_directly`, every call goes through tonic.
    pub fn new(config: Config, tls: Option<Acceptor>, frames_directly: bool) -> io::Result<Self> {
        let router = Router::new(Arc::new(Host::new(config)?), frames_directly);
        Ok(Self {
            state: Arc::new(ServerState { router, tls, stopping: watch::Sender::new(false) }),
            runtime: start_runtime()?,
        })
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.state.router.host
    }

    /// Serves `path`, in place of any method that had it. The empty path stands for all that nothing else serves.
    pub fn add_method(&self, path: String, method: ServicerMethod) {
        self.state.router.servicers.write().insert(path, method);
    }

    /// Makes a service known to health checks and to reflection.
    pub fn describe_service(&self, name: &str, files: Vec<Bytes>) {
        self.state.router.catalog.add([name], files);
    }

    pub fn listen(&self, socket: Socket) -> io::Result<()> {
        let _context = self.runtime.enter();
        let stopping = self.state.stopping.subscribe();
        self.runtime.spawn(connection::accept_all(Listener::new(socket)?, self.state.clone(), stopping));
        Ok(())
    }

    /// Refuses new work, and waits at most `timeout` for the calls under way. Says whether they ended.
    pub fn drain(&self, timeout: Duration) -> bool {
        self.host().models.enter(Phase::Draining);
        self.state.stopping.send_replace(true);
        self.runtime.block_on(async { tokio::time::timeout(timeout, self.state.stopping.closed()).await.is_ok() })
    }

    /// Drops every connection, joins the network threads and ends the queues.
    pub fn close(self) {
        let host = self.host().clone();
        drop(self.runtime);
        host.models.clear();
        host.access_log.iter().for_each(|log| log.finish());
    }
}
