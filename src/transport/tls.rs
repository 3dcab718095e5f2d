//! TLS configuration from PEM text.

use std::error::Error;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
pub struct Pem {
    pub cert: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    /// Who may have signed the other side's certificate.
    pub ca: Option<Vec<u8>>,
}

impl Pem {
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let (chain, key) = self.identity()?.ok_or("a server needs cert and key")?;
        let verifier = match &self.ca {
            Some(ca) => WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ca)?), provider()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub fn connector(&self, server_name: &str) -> Result<(TlsConnector, ServerName<'static>)> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(match &self.ca {
            Some(ca) => roots(ca)?,
            None => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                store
            }
        });
        let mut config = match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok((Arc::new(config).into(), server_name.to_owned().try_into()?))
    }

    fn identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        match (&self.cert, &self.key) {
            (None, None) => Ok(None),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|error| format!("key holds no unencrypted PEM private key: {error}"))?;
                Ok(Some((certificates("cert", cert)?, key)))
            }
            _ => Err("cert and key must be given together".into()),
        }
    }
}

/// ring lacks post-quantum key exchange, but it builds with a C compiler alone and keeps the wheel small.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(option: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!("{option} holds no PEM certificate").into()),
        result => result.map_err(|error| format!("{option} is not valid PEM: {error}").into()),
    }
}

fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    certificates("ca", pem)?.into_iter().try_for_each(|certificate| store.add(certificate))?;
    Ok(store)
}
