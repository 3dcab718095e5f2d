//! The settings of a client, and of one call.

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::client::{Settings, Target, Transport};
use crate::codec::Header;
use crate::protocols::common::client::error_text;
use crate::python::rpc::tls::{PemParts, pem, tls_error};
use crate::transport::Limit;
use crate::transport::tls::Connector;

#[derive(FromPyObject)]
pub struct ChannelOptions {
    targets: Vec<TargetOptions>,
    is_http: bool,
    tls: PemParts,
    max_response_bytes: usize,
    retries: u32,
    keepalive: f64,
}

#[derive(FromPyObject)]
struct TargetOptions {
    address: String,
    authority: String,
    prefix: String,
    /// None without TLS.
    server_name: Option<String>,
}

impl ChannelOptions {
    pub fn into_parts(self) -> PyResult<(Vec<Arc<Target>>, Settings)> {
        let settings = Settings {
            transport: if self.is_http { Transport::Http } else { Transport::Grpc },
            limit: Limit { bytes: self.max_response_bytes, option: "max_response_bytes" },
            retries: self.retries,
            ping_interval: Duration::from_secs_f64(self.keepalive),
            error_text,
        };
        let is_secure = self.targets.iter().any(|target| target.server_name.is_some());
        let connector = is_secure.then(|| Connector::new(pem(self.tls), if self.is_http { "http/1.1" } else { "h2" }));
        let connector = connector.transpose().map_err(tls_error)?.map(Arc::new);
        let target = |TargetOptions { address, authority, prefix, server_name }| {
            let invalid = |option, text: &str| PyValueError::new_err(format!("{text:?} is not a valid {option}"));
            let name = server_name.map(|name| name.clone().try_into().map_err(|_| invalid("server_name", &name)));
            let tls = connector.clone().zip(name.transpose()?);
            Ok(Arc::new(Target {
                authority: authority.parse().map_err(|_| invalid("authority", &authority))?,
                address,
                prefix,
                tls,
            }))
        };
        Ok((self.targets.into_iter().map(target).collect::<PyResult<_>>()?, settings))
    }
}

#[derive(Default)]
pub struct CallOptions {
    pub header: Header,
    pub typed: bool,
    pub headers: Vec<(String, Vec<u8>)>,
    pub timeout: Option<f64>,
    pub wait_for_ready: bool,
}

impl CallOptions {
    /// The dict has only the options that are set, since most calls set one or two.
    pub fn read(options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let mut read = Self::default();
        for (option, value) in options {
            let header = &mut read.header;
            match option.extract()? {
                "model" => header.model = value.extract()?,
                "version" => header.version = value.extract()?,
                "label" => header.label = value.extract()?,
                "signature" => header.signature = value.extract()?,
                "outputs" => header.outputs = value.extract()?,
                "id" => header.id = value.extract()?,
                "parameters" => header.parameters = value.extract()?,
                "input_parameters" => header.input_parameters = value.extract()?,
                "output_parameters" => header.output_parameters = value.extract()?,
                "typed" => read.typed = value.extract()?,
                "metadata" => read.headers = value.extract()?,
                "timeout" => read.timeout = value.extract()?,
                "wait_for_ready" => read.wait_for_ready = value.extract()?,
                other => return Err(PyValueError::new_err(format!("a call has no option {other:?}"))),
            }
        }
        Ok(read)
    }
}
