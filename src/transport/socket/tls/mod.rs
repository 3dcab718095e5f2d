//! TLS for the server and the client, from PEM files that may change.

mod failures;
mod pem;
mod verify;

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

pub use failures::in_words;
pub use pem::{Pem, PemFile};
use pem::{Reloading, Result};
use verify::{Trusting, provider};

use super::{Layered, Lingering, Stream, peek};

const PLAINTEXT_REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"error\":\"this port speaks TLS, but the request came without it; use https:// or the client's TLS settings\"}\n";

pub struct Acceptor(Reloading<ServerConfig>);

impl Acceptor {
    pub fn new(pem: Pem) -> Result<Self> {
        Reloading::new(pem, Box::new(server_config)).map(Self)
    }

    pub async fn accept(&self, stream: Stream) -> io::Result<server::TlsStream<Stream>> {
        let (first, mut stream) = peek(stream).await?;
        let refusal = if is_http1(&first) {
            stream.write_all(PLAINTEXT_REFUSAL).await?;
            io::Error::other("the request came without TLS")
        } else {
            // A gRPC client without TLS gets an alert, which ours explains.
            let refusal;
            (refusal, stream) = match TlsAcceptor::from(self.0.current()).accept(stream).into_fallible().await {
                Ok(secured) => return Ok(secured),
                Err(refused) => refused,
            };
            failures::of_client(refusal)
        };
        // Under TLS 1.3 the peer is sending its request by now, and a reset would hide the alert from it.
        tokio::spawn(async { Layered::new(stream, Lingering::default()).shutdown().await });
        Err(refusal)
    }
}

fn is_http1(first: &[u8; 3]) -> bool {
    first != b"PRI" && first.iter().all(u8::is_ascii_uppercase)
}

/// rustls's own check that the key fits cannot read a certificate without extensions, which most peers accept.
fn identity(pem: &Pem) -> Result<Option<Arc<SingleCertAndKey>>> {
    let Some((chain, key)) = pem.identity()? else { return Ok(None) };
    let key = provider().key_provider.load_private_key(key).map_err(|error| format!("key cannot be used: {error}"))?;
    let identity = CertifiedKey::new(chain, key);
    let fits = identity.keys_match().is_ok() || {
        let own = Certificate::from_der(&identity.cert[0]).map_err(|error| format!("cert cannot be read: {error}"))?;
        let certified = own.tbs_certificate.subject_public_key_info.to_der()?;
        identity.key.public_key().is_none_or(|public| *public == *certified)
    };
    fits.then(|| Some(Arc::new(identity.into())))
        .ok_or("key is not the private key of the first certificate in cert".into())
}

fn server_config(pem: &Pem) -> Result<ServerConfig> {
    let identity = identity(pem)?.ok_or("a server needs cert and key")?;
    let verifier = match pem.authorities()? {
        Some(authorities) => Trusting::clients(authorities)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(identity);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub struct Connector(Reloading<ClientConfig>);

impl Connector {
    /// `protocol` is the version of HTTP, as ALPN names it.
    pub fn new(pem: Pem, protocol: &'static str) -> Result<Self> {
        Reloading::new(pem, Box::new(move |pem| client_config(pem, protocol))).map(Self)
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
    let mut config = match identity(pem)? {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.into()];
    Ok(config)
}
