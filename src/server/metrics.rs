//! Prometheus metrics. A label is only ever a status code or the name of a model that was added,
//! so no client can make a new series.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::rpc::{Code, status};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const LATENCY_BOUNDS: [f64; 18] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    calls: Family<Labels, Counter>,
    latency: Family<Labels, Histogram>,
    queue_depth: Family<Labels, Gauge>,
    batch_size: Family<Labels, Histogram>,
    inflight: Gauge,
}

/// The series of one model, looked up once.
pub struct ModelMetrics {
    labels: Labels,
    all_calls: Family<Labels, Counter>,
    calls: [OnceLock<Counter>; 17],
    latency: Histogram,
    pub queue_depth: Gauge,
    pub batch_size: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("tensorwire"),
            calls: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BOUNDS)),
            queue_depth: Family::default(),
            batch_size: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 12))),
            inflight: Gauge::default(),
        };
        let Self { registry, calls, latency, queue_depth, batch_size, inflight } = &mut metrics;
        registry.register("calls", "Inference calls that have ended", calls.clone());
        registry.register_with_unit("call_duration", "From first header to reply", Unit::Seconds, latency.clone());
        registry.register("queue_depth", "Calls that wait for a worker", queue_depth.clone());
        registry.register("batch_size", "Rows in each batch", batch_size.clone());
        registry.register_with_unit("inflight", "Memory that calls hold", Unit::Bytes, inflight.clone());
        metrics
    }

    pub fn of(&self, model: &str) -> Arc<ModelMetrics> {
        let labels = vec![("model", model.to_owned())];
        Arc::new(ModelMetrics {
            all_calls: self.calls.clone(),
            calls: Default::default(),
            latency: self.latency.get_or_create_owned(&labels),
            queue_depth: self.queue_depth.get_or_create_owned(&labels),
            batch_size: self.batch_size.get_or_create_owned(&labels),
            labels,
        })
    }

    pub fn render(&self, inflight_bytes: usize) -> String {
        self.inflight.set(inflight_bytes as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a String takes any text");
        text
    }
}

impl ModelMetrics {
    pub fn count_call(&self, code: Code, duration: Duration) {
        let labels = || [&self.labels[..], &[("code", status::name(code).to_owned())]].concat();
        self.calls[code as usize].get_or_init(|| self.all_calls.get_or_create_owned(&labels())).inc();
        self.latency.observe(duration.as_secs_f64());
    }
}
