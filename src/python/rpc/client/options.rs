//! The settings of a client, and of one call.

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::client::{Channel, Settings, Target, Transport};
use crate::codec::Header;
use crate::protocols::common::client::{Remote, RemoteOptions};
use crate::protocols::{self, Protocol};
use crate::python::rpc::tls::{PemParts, pem, tls_error};
use crate::transport::Limit;
use crate::transport::tls::Connector;

#[derive(FromPyObject)]
pub struct Options {
    targets: Vec<TargetOptions>,
    protocol: String,
    is_http: bool,
    tls: PemParts,
    gzip: bool,
    max_response_bytes: usize,
    retries: u32,
    keepalive: f64,
    shared_memory: bool,
    pub is_blocking: bool,
    frames_directly: bool,
}

#[derive(FromPyObject)]
struct TargetOptions {
    address: String,
    authority: String,
    prefix: String,
    /// None without TLS.
    server_name: Option<String>,
}

impl Options {
    fn transport(&self) -> Transport {
        if self.is_http { Transport::Http } else { Transport::Grpc }
    }

    pub fn remote(&self) -> PyResult<(&'static Protocol, Box<dyn Remote>)> {
        let protocol = protocols::with_clients().find(|(protocol, _)| protocol.name == self.protocol);
        let (protocol, new_remote) = protocol.ok_or_else(|| {
            let names: Vec<_> = protocols::with_clients().map(|(protocol, _)| protocol.name).collect();
            PyValueError::new_err(format!("protocol must be one of {names:?}, not {:?}", self.protocol))
        })?;
        let remote = new_remote(RemoteOptions { transport: self.transport(), shared_memory: self.shared_memory });
        Ok((protocol, remote.map_err(PyValueError::new_err)?))
    }

    pub fn into_channel(self) -> PyResult<Channel> {
        let settings = Settings {
            transport: self.transport(),
            gzip: self.gzip,
            limit: Limit { bytes: self.max_response_bytes, option: "max_response_bytes" },
            retries: self.retries,
            ping_interval: Duration::from_secs_f64(self.keepalive),
            frames_directly: self.frames_directly,
        };
        let is_secure = self.targets.iter().any(|target| target.server_name.is_some());
        let connector = is_secure.then(|| Connector::new(pem(self.tls), if self.is_http { "http/1.1" } else { "h2" }));
        let connector = connector.transpose().map_err(tls_error)?.map(Arc::new);
        let target = |TargetOptions { address, authority, prefix, server_name }| {
            let invalid = |option, text: &str| PyValueError::new_err(format!("{text:?} is not a valid {option}"));
            let name = server_name.map(|name| name.clone().try_into().map_err(|_| invalid("server_name", &name)));
            let tls = connector.clone().zip(name.transpose()?);
            Ok(Target {
                authority: authority.parse().map_err(|_| invalid("authority", &authority))?,
                address,
                prefix,
                tls,
            })
        };
        Ok(Channel::new(self.targets.into_iter().map(target).collect::<PyResult<_>>()?, settings))
    }
}

#[derive(Default)]
pub struct Question {
    pub header: Header,
    pub typed: bool,
    pub headers: Vec<(String, Vec<u8>)>,
    pub timeout: Option<f64>,
    pub wait_for_ready: bool,
}

impl Question {
    /// It has only the options that are set, since most calls set one or two.
    pub fn read(options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let mut question = Self::default();
        for (option, value) in options {
            let header = &mut question.header;
            match option.extract()? {
                "model" => header.model = value.extract()?,
                "version" => header.version = value.extract()?,
                "label" => header.label = value.extract()?,
                "signature" => header.signature = value.extract()?,
                "outputs" => header.outputs = value.extract()?,
                "id" => header.id = value.extract()?,
                "parameters" => header.parameters = value.extract()?,
                "typed" => question.typed = value.extract()?,
                "metadata" => question.headers = value.extract()?,
                "timeout" => question.timeout = value.extract()?,
                "wait_for_ready" => question.wait_for_ready = value.extract()?,
                other => return Err(PyValueError::new_err(format!("a call has no option {other:?}"))),
            }
        }
        Ok(question)
    }
}
