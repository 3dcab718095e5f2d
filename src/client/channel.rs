//! One HTTP/2 connection, made on first use and again whenever it is lost.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::transport::{Body, FRAME_BYTES, Result, Status, WINDOW_BYTES, connect, status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// gRPC servers drop a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(330);

pub struct Channel {
    address: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    sender: Mutex<Option<SendRequest<Body>>>,
}

impl Channel {
    pub fn new(address: String, tls: Option<(TlsConnector, ServerName<'static>)>) -> Self {
        Self { address, tls, sender: Mutex::new(None) }
    }

    pub async fn send(&self, request: http::Request<Body>) -> Result<http::Response<Incoming>> {
        let failed = match self.sender().await?.try_send_request(request).await {
            Ok(response) => return Ok(response),
            Err(failed) => failed,
        };
        let mut failure = self.failure(failed.error());
        if failed.message().is_some() || was_refused(failed.error()) {
            *self.sender.lock().await = None;
            failure.set_source(Arc::new(NotProcessed));
        }
        Err(failure)
    }

    async fn sender(&self) -> Result<SendRequest<Body>> {
        let mut slot = self.sender.lock().await;
        if let Some(sender) = slot.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await;
        let sender = connected.map_err(|error| self.failure(&error))?.map_err(|error| self.failure(&*error))?;
        Ok(slot.insert(sender).clone())
    }

    async fn connect(&self) -> std::result::Result<SendRequest<Body>, Box<dyn Error + Send + Sync>> {
        let mut stream = connect(&self.address).await?;
        if let Some((connector, name)) = &self.tls {
            stream = Box::new(connector.connect(name.clone(), stream).await?);
        }
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            // Until the server has said how many it allows; grpcio resets those past its limit.
            .initial_max_send_streams(1)
            .keep_alive_interval(PING_INTERVAL)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    fn failure(&self, error: &(dyn Error + 'static)) -> Status {
        let broken = status::broken(error);
        Status::new(broken.code(), format!("the connection to {} failed: {}", self.address, broken.message()))
    }
}

/// Whether the server refused the stream, or left it out of a graceful goodbye.
fn was_refused(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|cause| {
        cause.is_remote()
            && cause.reason()
                == Some(if cause.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM })
    })
}

#[derive(Debug)]
struct NotProcessed;

impl std::fmt::Display for NotProcessed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the server did not process the request")
    }
}

impl Error for NotProcessed {}

pub fn was_not_processed(failure: &Status) -> bool {
    failure.source().is_some_and(|cause| cause.is::<NotProcessed>())
}
