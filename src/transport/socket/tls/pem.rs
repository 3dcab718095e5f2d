//! PEM text, and settings that are reloaded when its files change.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::transport::without_bom;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone, PartialEq)]
pub struct PemFile {
    pub contents: Vec<u8>,
    /// Where newer contents may appear.
    pub path: Option<PathBuf>,
}

impl PemFile {
    fn text(&self) -> &[u8] {
        without_bom(&self.contents)
    }

    fn certificates(&self, option: &str) -> Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_slice_iter(self.text()).collect::<std::result::Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(format!("{option} holds no PEM certificate").into()),
            result => result.map_err(|error| format!("{option} is not valid PEM: {error}").into()),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Pem {
    pub cert: Option<PemFile>,
    pub key: Option<PemFile>,
    /// Who may have signed the other side's certificate.
    pub ca: Option<PemFile>,
}

impl Pem {
    pub(super) fn identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        match (&self.cert, &self.key) {
            (None, None) => Ok(None),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.text())
                    .map_err(|error| format!("key holds no unencrypted PEM private key: {error}"))?;
                Ok(Some((cert.certificates("cert")?, key)))
            }
            _ => Err("cert and key must be given together".into()),
        }
    }

    pub(super) fn authorities(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        self.ca.as_ref().map(|ca| ca.certificates("ca")).transpose()
    }

    fn read_again(&self) -> Self {
        let mut pem = self.clone();
        for file in [&mut pem.cert, &mut pem.key, &mut pem.ca].into_iter().flatten() {
            if let Some(Ok(contents)) = file.path.as_ref().map(fs::read) {
                file.contents = contents;
            }
        }
        pem
    }
}

type Build<Config> = Box<dyn Fn(&Pem) -> Result<Config> + Send + Sync>;

pub struct Reloading<Config> {
    build: Build<Config>,
    /// The files as they were last read, and the last settings that were valid.
    state: Mutex<(Pem, Arc<Config>)>,
}

impl<Config> Reloading<Config> {
    pub fn new(pem: Pem, build: Build<Config>) -> Result<Self> {
        let config = Arc::new(build(&pem)?);
        Ok(Self { build, state: Mutex::new((pem, config)) })
    }

    /// Reading the files costs little beside a handshake. While they do not fit together, as in the
    /// midst of a renewal, the old settings stay.
    pub fn current(&self) -> Arc<Config> {
        let (seen, config) = &mut *self.state.lock();
        let pem = seen.read_again();
        if pem != *seen {
            match (self.build)(&pem) {
                Ok(renewed) => *config = Arc::new(renewed),
                Err(error) => log::warn!("the TLS files have changed, but the old ones stay in use: {error}"),
            }
            *seen = pem;
        }
        config.clone()
    }
}
