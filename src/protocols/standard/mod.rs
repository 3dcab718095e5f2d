//! What a server offers whatever its protocols: gRPC's health and reflection, and Prometheus metrics.

mod catalog;
pub mod client;
mod health;
mod reflection;

use std::sync::Arc;

use http::HeaderValue;

pub use self::catalog::Catalog;
use super::common::Access::{Control, Probe};
use super::common::http::{Response, Target, with_type};
use super::common::{Endpoints, Host, Method, Route};
use crate::scheduler::METRICS_CONTENT_TYPE;
use crate::transport::Result;

#[allow(clippy::all)]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/grpc/types.rs"));

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/grpc/descriptors.binpb"));
}

const HEALTH: &str = "grpc.health.v1.Health";
const REFLECTION: [&str; 2] = ["grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"];
pub const METRICS_PATH: &str = "/metrics";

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
    let routes = [METRICS_PATH, "/monitoring/prometheus/metrics"].map(|path| Route::get(path, Control, metrics));
    Endpoints { methods, routes: routes.into() }
}

fn metrics(host: &Host, _: &Target) -> Result<Response> {
    Ok(with_type(host.models.render_metrics(), HeaderValue::from_static(METRICS_CONTENT_TYPE)))
}
