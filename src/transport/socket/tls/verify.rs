//! Checks a peer's certificate against `ca`.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority, and webpki refuses one as
//! a peer's own. If `ca` holds that very certificate, the user has said to trust it.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate};

use super::pem;

/// ring lacks post-quantum key exchange, but it builds with a C compiler alone and keeps the wheel small.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

#[derive(Debug)]
pub struct Trusting<Verifier: ?Sized> {
    authorities: Vec<CertificateDer<'static>>,
    webpki: Arc<Verifier>,
}

fn roots(authorities: &[CertificateDer<'static>]) -> Result<Arc<RootCertStore>, Error> {
    let mut store = RootCertStore::empty();
    authorities.iter().try_for_each(|certificate| store.add(certificate.clone()))?;
    Ok(Arc::new(store))
}

impl<Verifier: ?Sized> Trusting<Verifier> {
    /// The contents of `shown`, if it is self-signed and one of the authorities.
    fn trusted_as_it_is(&self, shown: &CertificateDer, now: UnixTime) -> Result<Option<TbsCertificate>, Error> {
        let parsed = self.authorities.contains(shown).then(|| Certificate::from_der(shown).ok()).flatten();
        let Some(own) = parsed.map(|parsed| parsed.tbs_certificate).filter(|own| own.issuer == own.subject) else {
            return Ok(None);
        };
        match now.as_secs() {
            now if now < own.validity.not_before.to_unix_duration().as_secs() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > own.validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
            _ => Ok(Some(own)),
        }
    }
}

/// The common name counts only where there are no other names, as OpenSSL has it.
fn is_common_name(own: &TbsCertificate, name: &ServerName) -> bool {
    let mut attributes = own.subject.0.iter().flat_map(|part| part.0.iter());
    matches!(own.get::<SubjectAltName>(), Ok(None))
        && attributes
            .any(|found| found.oid == COMMON_NAME && found.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}

/// Whichever way a certificate is trusted, the peer must prove that it has the key.
macro_rules! signatures_by_webpki {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.webpki.verify_tls12_signature(message, shown, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.webpki.verify_tls13_signature(message, shown, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.webpki.supported_verify_schemes()
        }
    };
}

impl Trusting<WebPkiServerVerifier> {
    pub fn servers(authorities: Vec<CertificateDer<'static>>) -> pem::Result<Arc<dyn ServerCertVerifier>> {
        let webpki = WebPkiServerVerifier::builder_with_provider(roots(&authorities)?, provider()).build()?;
        Ok(Arc::new(Self { authorities, webpki }))
    }
}

impl ServerCertVerifier for Trusting<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(own) = self.trusted_as_it_is(shown, now)? else {
            return self.webpki.verify_server_cert(shown, intermediates, name, ocsp_response, now);
        };
        if !is_common_name(&own, name) {
            verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signatures_by_webpki!();
}

impl Trusting<dyn ClientCertVerifier> {
    pub fn clients(authorities: Vec<CertificateDer<'static>>) -> pem::Result<Arc<dyn ClientCertVerifier>> {
        let webpki = WebPkiClientVerifier::builder_with_provider(roots(&authorities)?, provider()).build()?;
        Ok(Arc::new(Self { authorities, webpki }))
    }
}

impl ClientCertVerifier for Trusting<dyn ClientCertVerifier> {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.webpki.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.trusted_as_it_is(shown, now)? {
            Some(_) => Ok(ClientCertVerified::assertion()),
            None => self.webpki.verify_client_cert(shown, intermediates, now),
        }
    }

    signatures_by_webpki!();
}
