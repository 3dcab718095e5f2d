//! What a server offers whatever its protocols: gRPC's health and reflection, and Prometheus metrics.

mod catalog;
pub mod client;
mod health;
mod reflection;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderValue;

pub use self::catalog::Catalog;
use super::common::Access::{Control, Probe};
use super::common::control::Command;
use super::common::http::{Response, with_type};
use super::common::{Endpoints, Host, Method, Route};
use crate::scheduler::METRICS_CONTENT_TYPE;
use crate::transport::{Result, Status};

#[allow(clippy::all)]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/grpc/types.rs"));

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/grpc/descriptors.binpb"));
}

const HEALTH: &str = "grpc.health.v1.Health";
const REFLECTION: [&str; 2] = ["grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"];
pub const METRICS_PATH: &str = "/metrics";
/// A scrape goes without the owner's metrics rather than wait longer for the GIL, or for a collector.
const OWNERS_METRICS_TIMEOUT: Duration = Duration::from_secs(3);

pub fn endpoints(catalog: &Arc<Catalog>) -> Endpoints {
    catalog.add_bundled([HEALTH].into_iter().chain(REFLECTION), schema::DESCRIPTORS);
    let names = Arc::new(health::Names(catalog.clone()));
    let [checked, listed, watched] = [names.clone(), names.clone(), names];
    let mut methods = vec![
        Method::immediate((HEALTH, "Check"), Probe, move |host, request| checked.check(host, request)),
        Method::immediate((HEALTH, "List"), Probe, move |host, request| listed.list(host, request)),
        Method::stream((HEALTH, "Watch"), Probe, move |call, request| {
            watched.clone().watch(call.host.clone(), request)
        }),
    ];
    methods.extend(REFLECTION.map(|service| {
        let catalog = catalog.clone();
        Method::stream((service, "ServerReflectionInfo"), Control, move |call, requests| {
            reflection::answer_all(catalog.clone(), &call.host, requests)
        })
    }));
    Endpoints { methods, routes: metrics_routes() }
}

pub fn metrics_routes() -> Vec<Route> {
    let routes = [METRICS_PATH, "/monitoring/prometheus/metrics"].map(|path| Route {
        verb: Some(http::Method::GET),
        ..Route::post(path, Control, |context, _| metrics(&context.host).boxed())
    });
    routes.into()
}

async fn metrics(host: &Host) -> Result<Response> {
    if !host.config.serves_metrics {
        return Err(Status::not_found("the metrics are switched off"));
    }
    let owners = tokio::time::timeout(OWNERS_METRICS_TIMEOUT, host.control.metrics.ask(Command::Metrics)).await;
    let owners = owners.inspect_err(|_| log::warn!("a scrape went without the metrics of Python, which took too long"));
    let owners = owners.ok().flatten().and_then(Result::ok).unwrap_or_default().metrics;
    Ok(with_type(owners + &host.models.render_metrics(), HeaderValue::from_static(METRICS_CONTENT_TYPE)))
}
