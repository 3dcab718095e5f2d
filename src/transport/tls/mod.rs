//! TLS for the server and the client, from PEM files that may change.

mod failures;
mod pem;
mod plaintext;
mod verify;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

pub use failures::in_words;
use pem::{Followed, Result};
pub use pem::{Pem, PemFile};
use verify::{Trusting, provider};

use super::{Lingering, Stream};

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Acceptor(Followed<ServerConfig>);

impl Acceptor {
    pub fn new(pem: Pem) -> Result<Self> {
        Followed::new(pem, Box::new(server_config)).map(Self)
    }

    /// A peer that speaks without TLS is told so in its own protocol.
    pub async fn accept(&self, stream: Stream) -> io::Result<server::TlsStream<Stream>> {
        let mut stream = BufReader::with_capacity(1, stream);
        if stream.fill_buf().await?.first().is_some_and(|&first| first != HANDSHAKE_RECORD) {
            return Err(plaintext::refuse(Box::new(stream)).await);
        }
        let handshake = TlsAcceptor::from(self.0.current()).accept(Box::new(stream) as Stream);
        let (refusal, stream) = match handshake.into_fallible().await {
            Ok(secured) => return Ok(secured),
            Err(refused) => refused,
        };
        // Under TLS 1.3 the peer is sending its request by now, and a reset would hide the alert from it.
        Lingering::new(stream).shutdown().await.and(Err(refusal))
    }
}

fn server_config(pem: &Pem) -> Result<ServerConfig> {
    let (chain, key) = pem.identity()?.ok_or("a server needs cert and key")?;
    let verifier = match pem.authorities()? {
        Some(authorities) => Trusting::clients(authorities)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key);
    let mut config = config.map_err(failures::of_identity)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub struct Connector(Followed<ClientConfig>);

impl Connector {
    /// `protocol` is the version of HTTP, as ALPN names it.
    pub fn new(pem: Pem, protocol: &'static str) -> Result<Self> {
        Followed::new(pem, Box::new(move |pem| client_config(pem, protocol))).map(Self)
    }

    pub async fn connect(&self, name: ServerName<'static>, stream: Stream) -> io::Result<client::TlsStream<Stream>> {
        TlsConnector::from(self.0.current()).connect(name, stream).await.map_err(failures::of_handshake)
    }
}

fn client_config(pem: &Pem, protocol: &str) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match pem.authorities()? {
        Some(authorities) => builder.dangerous().with_custom_certificate_verifier(Trusting::servers(authorities)?),
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(Arc::new(roots))
        }
    };
    let mut config = match pem.identity()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(failures::of_identity)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.into()];
    Ok(config)
}
