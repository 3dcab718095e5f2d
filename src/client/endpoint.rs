//! Where a server is, and how a socket to it is opened.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::{Authority, Scheme};
use tokio_rustls::rustls::pki_types::ServerName;

use super::address::Address;
use super::connection::HttpVersion;
use crate::transport::tls::{self, Connector};
use crate::transport::{Layer, Layered, Stream};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// One address as the user gave it. A name may stand for several [`Endpoint`]s.
pub struct Target {
    /// `HOST:PORT`, `unix:PATH` or `unix-abstract:NAME`.
    pub address: String,
    pub authority: Authority,
    /// Comes before the path of each request.
    pub prefix: String,
    pub tls: Option<(Arc<Connector>, ServerName<'static>)>,
}

impl Target {
    pub(super) fn scheme(&self) -> Scheme {
        if self.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub target: Arc<Target>,
    pub address: Address,
}

impl Endpoint {
    pub async fn open(&self, version: HttpVersion) -> io::Result<Stream> {
        let stream: Stream = Box::new(Layered::new(self.address.connect(version).await?, IgnoreBrokenPipe));
        match &self.target.tls {
            None => Ok(stream),
            Some((connector, name)) => Ok(Box::new(connector.connect(name.clone(), stream).await?)),
        }
    }

    /// The text for a failure of a connection to this.
    pub fn explain(&self, error: &(dyn std::error::Error + 'static), otherwise: &str) -> String {
        let (given, found) = (&self.target.address, self.address.to_string());
        let place = if *given == found { found } else { format!("{given} ({found})") };
        format!("the connection to {place} failed: {}", tls::in_words(error).as_deref().unwrap_or(otherwise))
    }
}

/// A server may say why it refuses us, in a 401, a GOAWAY or a TLS alert, and hang up while we still write. So such a
/// write seems to succeed, and the reads that follow give the server's answer and then the end of the connection.
struct IgnoreBrokenPipe;

impl Layer for IgnoreBrokenPipe {
    fn after_write(
        &mut self,
        _: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
        len: usize,
    ) -> Poll<io::Result<usize>> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        match written {
            Poll::Ready(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset) => {
                Poll::Ready(Ok(len))
            }
            written => written,
        }
    }
}
