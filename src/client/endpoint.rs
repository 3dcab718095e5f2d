//! Where a server is, and how a socket to it is opened.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::uri::{Authority, Scheme};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::transport::tls::{self, Connector};
use crate::transport::{Address, Stream};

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
    pub async fn open(&self) -> io::Result<Stream> {
        let stream = self.address.connect().await?;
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
