//! What all calls to one server share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use super::access_log::{AccessLog, LogFormat};
use super::control::Control;
use super::traces::Traces;
use crate::scheduler::{Models, Phase};
use crate::transport::shared_memory::Regions;
use crate::transport::{Budget, Limit, Result, Status};

pub struct Config {
    pub max_request_bytes: usize,
    pub max_decoded_bytes: usize,
    pub max_inflight_bytes: usize,
    pub max_queued_calls: usize,
    pub stall_timeout: Duration,
    /// If there are any, a call must bear one.
    pub tokens: Vec<String>,
    /// The origins whose pages may call, as browsers write them, or "*".
    pub cors: Vec<String>,
    pub access_log: Option<LogFormat>,
    /// One more route for the metrics.
    pub metrics_path: Option<String>,
    pub serves_grpc: bool,
    pub serves_http: bool,
    pub serves_metrics: bool,
    /// The deadline of a plain HTTP request, which has none of its own.
    pub http_timeout: Option<Duration>,
    /// Whether TensorFlow Serving replies use `tensor_content` instead of typed fields.
    pub tensor_content: bool,
    /// Whether mmdeploy's calls are taken to come from its stock client.
    pub mmdeploy_compat: bool,
    /// Whether clients may name regions of shared memory.
    pub shared_memory: bool,
    /// Whether every built-in method and route but the probes is off, since the server's only guards
    /// are interceptors, which do not see those calls.
    pub probes_only: bool,
    /// If not, no thread of the process busy-polls while this server runs.
    pub busy_poll: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_request_bytes: 512 << 20,
            max_decoded_bytes: 1 << 30,
            max_inflight_bytes: 2 << 30,
            max_queued_calls: 4096,
            stall_timeout: Duration::from_secs(30),
            tokens: Vec::new(),
            cors: Vec::new(),
            access_log: None,
            metrics_path: None,
            serves_grpc: true,
            serves_http: true,
            serves_metrics: true,
            http_timeout: None,
            tensor_content: false,
            mmdeploy_compat: false,
            shared_memory: false,
            probes_only: false,
            busy_poll: true,
        }
    }
}

/// Which calls from within the process are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LocalCalls {
    /// All, also while connections drain: any thread may be working for one of those.
    Open,
    /// Only those of handlers that still run.
    Finishing,
    Closed,
}

pub struct Host {
    pub config: Config,
    pub budget: Arc<Budget>,
    pub models: Models,
    pub control: Control,
    pub regions: Regions,
    pub access_log: Option<AccessLog>,
    /// Set if the owner traces calls.
    pub traces: OnceLock<Traces>,
    /// Each such call holds a receiver.
    pub local_calls: watch::Sender<LocalCalls>,
}

impl Host {
    pub fn new(config: Config) -> std::io::Result<Self> {
        let budget = Budget::new(Limit { bytes: config.max_inflight_bytes, option: "max_inflight_bytes" });
        let models = Models::new(budget.clone(), config.max_queued_calls);
        Ok(Self {
            access_log: config.access_log.map(AccessLog::start).transpose()?,
            config,
            budget,
            models,
            control: Control::default(),
            regions: Regions::default(),
            traces: OnceLock::new(),
            local_calls: watch::Sender::new(LocalCalls::Open),
        })
    }

    pub fn decoded_limit(&self) -> Limit {
        Limit { bytes: self.config.max_decoded_bytes, option: "max_decoded_bytes" }
    }

    pub fn authorize(&self, headers: &HeaderMap) -> Result<()> {
        let tokens = &self.config.tokens;
        if tokens.is_empty() {
            return Ok(());
        }
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given.trim()) {
            Some(given) if tokens.iter().any(|token| token.as_bytes().ct_eq(given.as_bytes()).into()) => Ok(()),
            Some(_) => Err(Status::unauthenticated("the token is not valid")),
            None => Err(Status::unauthenticated("the server needs the header \"authorization: Bearer TOKEN\"")),
        }
    }

    /// Ends when the server begins to stop, with the status for a stream that could have gone on.
    pub fn draining(&self) -> impl Future<Output = Status> + use<> {
        let mut phase = self.models.watch();
        async move {
            drop(phase.wait_for(|&phase| phase == Phase::Draining).await);
            Status::unavailable("the server is stopping")
        }
    }
}
