//! What is counted of calls. A Prometheus label is only ever a status code or the name of a model
//! that is being served, so no client can make a new series.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::transport::{Code, status};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const LATENCY_BOUNDS: [f64; 18] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

/// The series of all versions under one name.
#[derive(Debug)]
pub struct ModelMetrics {
    /// By status code.
    calls: [Counter; 17],
    latency: Histogram,
    in_queue: Histogram,
    in_handler: Histogram,
    pub refusals: Counter,
    pub queue_depth: Gauge,
    pub batch_size: Histogram,
    pub streamed_replies: Counter,
}

impl Default for ModelMetrics {
    fn default() -> Self {
        Self {
            calls: Default::default(),
            latency: Histogram::new(LATENCY_BOUNDS),
            in_queue: Histogram::new(LATENCY_BOUNDS),
            in_handler: Histogram::new(LATENCY_BOUNDS),
            refusals: Counter::default(),
            queue_depth: Gauge::default(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 12)),
            streamed_replies: Counter::default(),
        }
    }
}

impl ModelMetrics {
    pub fn count_call(&self, code: Code, duration: Duration) {
        self.calls[code as usize].inc();
        self.latency.observe(duration.as_secs_f64());
    }

    pub fn count_run(&self, waits: impl Iterator<Item = Duration>, duration: Duration) {
        for wait in waits {
            self.in_queue.observe(wait.as_secs_f64());
            self.in_handler.observe(duration.as_secs_f64());
        }
    }
}

pub fn render(models: Vec<(String, Arc<ModelMetrics>)>, inflight_bytes: usize) -> String {
    let mut registry = Registry::with_prefix("tensorwire");
    registry.register_collector(Box::new(ByModel(models)));
    registry.register_with_unit(
        "inflight",
        "Memory that calls hold",
        Unit::Bytes,
        ConstGauge::new(inflight_bytes as i64),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any text");
    text
}

#[derive(Debug)]
struct ByModel(Vec<(String, Arc<ModelMetrics>)>);

impl ByModel {
    fn encode_each<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, unit, help): (&str, Option<&Unit>, &str),
        metric: fn(&ModelMetrics) -> &M,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, unit, metric(&self.0[0].1).metric_type())?;
        self.0.iter().try_for_each(|(model, all)| metric(all).encode(family.encode_family(&[("model", &**model)])?))
    }
}

impl Collector for ByModel {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut calls =
            encoder.encode_descriptor("calls", "Inference calls that have ended", None, MetricType::Counter)?;
        for (model, metrics) in &self.0 {
            for (code, count) in status::all_codes().zip(&metrics.calls).filter(|(_, count)| count.get() > 0) {
                count.encode(calls.encode_family(&[("model", &**model), ("code", status::name(code))])?)?;
            }
        }
        let encoder = &mut encoder;
        let duration = ("call_duration", Some(&Unit::Seconds), "From the first header to the last reply");
        self.encode_each(encoder, duration, |model| &model.latency)?;
        let in_queue = ("queue_duration", Some(&Unit::Seconds), "How long each call that ran waited for a worker");
        self.encode_each(encoder, in_queue, |model| &model.in_queue)?;
        let in_handler = ("handler_duration", Some(&Unit::Seconds), "How long the handler ran, for each call");
        self.encode_each(encoder, in_handler, |model| &model.in_handler)?;
        self.encode_each(encoder, ("refused_calls", None, "Calls refused for overload"), |model| &model.refusals)?;
        self.encode_each(encoder, ("queue_depth", None, "Calls that wait for a worker"), |model| &model.queue_depth)?;
        self.encode_each(encoder, ("batch_size", None, "Rows in each batch"), |model| &model.batch_size)?;
        self.encode_each(encoder, ("streamed_replies", None, "Replies that handlers have yielded"), |model| {
            &model.streamed_replies
        })
    }
}

/// How often something happened, and how long it took in all.
#[derive(Default)]
pub struct Timing {
    pub count: AtomicU64,
    pub nanoseconds: AtomicU64,
}

impl Timing {
    fn add(&self, duration: Duration) {
        self.count.fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(duration.as_nanos() as u64, Relaxed);
    }
}

/// The totals of one version. The timings have one entry for each call.
#[derive(Default)]
pub struct Statistics {
    pub succeeded: Timing,
    pub failed: Timing,
    pub queued: Timing,
    pub in_handler: Timing,
    pub runs: AtomicU64,
    pub rows: AtomicU64,
    /// When the latest call ended, in milliseconds since 1970.
    pub last_call: AtomicU64,
}

impl Statistics {
    pub(super) fn count_call(&self, code: Code, duration: Duration) {
        if code == Code::Ok { &self.succeeded } else { &self.failed }.add(duration);
        self.last_call.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64, Relaxed);
    }

    pub(super) fn count_run(&self, waits: impl Iterator<Item = Duration>, rows: usize, duration: Duration) {
        let mut waits = waits.peekable();
        self.runs.fetch_add(waits.peek().is_some().into(), Relaxed);
        self.rows.fetch_add(rows as u64, Relaxed);
        for wait in waits {
            self.queued.add(wait);
            self.in_handler.add(duration);
        }
    }
}
