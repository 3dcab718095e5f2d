//! The embedded server: connections, and the routing of their requests to the protocols. Whoever
//! embeds it takes batches from the models' queues and answers them.

mod browsers;
mod connection;
mod grpc;
mod http;
mod http1;
mod http2;
mod identity;
mod mounts;
mod router;
mod servicers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use socket2::Socket;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, watch};

use self::connection::ServerState;
pub use self::identity::names_in;
use self::router::Router;
pub use self::servicers::ServicerMethod;
use crate::protocols::common::{Config, Host, LocalCalls};
use crate::scheduler::{Model, Phase};
use crate::transport::busy_poll::Veto;
use crate::transport::tls::Acceptor;
use crate::transport::{Listener, diagnostics, start_runtime};

pub struct Server {
    state: Arc<ServerState>,
    tls: Option<Arc<Acceptor>>,
    runtime: Runtime,
    _no_busy_polling: Option<Veto>,
}

impl Server {
    /// The server takes no connection before [`Self::listen`].
    pub fn new(config: Config, tls: Option<Acceptor>) -> io::Result<Self> {
        diagnostics::install();
        let _no_busy_polling = (!config.busy_poll).then(Veto::cast);
        let router = Router::new(Arc::new(Host::new(config)?));
        let state = Arc::new(ServerState { router, stopping: watch::Sender::new(false) });
        Ok(Self { state, tls: tls.map(Arc::new), runtime: start_runtime()?, _no_busy_polling })
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.state.router.host
    }

    /// Serves `path`, in place of any method that had it. The empty path stands for all that nothing else serves.
    pub fn add_method(&self, path: String, method: ServicerMethod) {
        self.state.router.servicers.write().insert(path, method);
    }

    /// Sends the requests under `prefix` that no built-in route takes to the queue of `model`.
    pub fn mount(&self, prefix: String, model: Arc<Model>) {
        self.state.router.mounts.add(prefix, model);
    }

    /// Whether a built-in route takes this request, so that no mounted application gets it.
    pub fn is_built_in(&self, verb: &str, path: &str) -> bool {
        let (verb, routes) = (verb.parse(), self.state.router.routes(path));
        verb.is_ok_and(|verb| routes.is_some_and(|(routes, _)| router::takes(routes, &verb)))
    }

    /// Makes a service known to health checks and to reflection.
    pub fn describe_service(&self, name: &str, files: Vec<Bytes>) {
        self.state.router.catalog.add([name], files);
    }

    /// Turns off every built-in method and route, as on a server of grpcio's. Calls past `max_calls` are refused.
    pub fn serve_only_servicers(&self, max_calls: Option<usize>) {
        let permits = max_calls.map(|count| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS))));
        self.state.router.only_servicers.get_or_init(|| permits);
    }

    pub fn listen(&self, socket: Socket) -> io::Result<()> {
        self.listen_with(socket, self.tls.clone(), self.state.clone())
    }

    pub fn listen_for_metrics(&self, socket: Socket) -> io::Result<()> {
        let state = ServerState { router: self.state.router.only_metrics(), stopping: self.state.stopping.clone() };
        self.listen_with(socket, self.tls.clone(), Arc::new(state))
    }

    /// As [`Self::listen`], for a port that has TLS settings of its own.
    pub fn listen_secure(&self, socket: Socket, tls: Acceptor) -> io::Result<()> {
        self.listen_with(socket, Some(Arc::new(tls)), self.state.clone())
    }

    fn listen_with(&self, socket: Socket, tls: Option<Arc<Acceptor>>, state: Arc<ServerState>) -> io::Result<()> {
        let _context = self.runtime.enter();
        let stopping = self.state.stopping.subscribe();
        self.runtime.spawn(connection::accept_all(Listener::new(socket)?, tls, state, stopping));
        Ok(())
    }

    /// Refuses new work, and waits at most `timeout` for the calls under way. Says whether they ended.
    /// Calls from within the process stay open unless `ends_local_calls`.
    pub fn drain(&self, timeout: Duration, ends_local_calls: bool) -> bool {
        self.host().models.enter(Phase::Draining);
        self.state.stopping.send_replace(true);
        let ended = async {
            self.state.stopping.closed().await;
            if ends_local_calls {
                self.host().local_calls.send_replace(LocalCalls::Finishing);
                self.host().local_calls.closed().await;
            }
        };
        self.runtime.block_on(async { tokio::time::timeout(timeout, ended).await.is_ok() })
    }

    /// Drops every connection, joins the network threads and ends the queues.
    pub fn close(self) {
        let host = self.host().clone();
        drop(self.runtime);
        host.local_calls.send_replace(LocalCalls::Closed);
        host.models.clear();
        host.access_log.iter().for_each(|log| log.finish());
    }
}
