//! gRPC's health service. Every service is SERVING while the server is ready.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};

use super::catalog::Catalog;
use super::schema::grpc::health::v1::health_check_response::ServingStatus;
use super::schema::grpc::health::v1::{HealthCheckRequest, HealthCheckResponse, HealthListRequest, HealthListResponse};
use crate::protocols::common::Host;
use crate::scheduler::Phase;
use crate::transport::grpc::{Framed, Inbound, Message};
use crate::transport::{Result, Status};

/// Nothing announces that a worker has become stuck.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Names(pub Arc<Catalog>);

impl Names {
    /// The empty name is the whole server. TensorFlow Serving's probes name a service without its package.
    fn all(&self) -> BTreeSet<String> {
        let services = self.0.services();
        let bare = services.iter().filter_map(|service| Some(service.rsplit_once('.')?.1));
        bare.chain([""]).chain(services.iter().map(String::as_str)).map(String::from).collect()
    }

    fn status(&self, host: &Host, service: &str) -> HealthCheckResponse {
        let status = match service.is_empty() || self.all().contains(service) {
            false => ServingStatus::ServiceUnknown,
            true if host.models.is_ready() => ServingStatus::Serving,
            true => ServingStatus::NotServing,
        };
        HealthCheckResponse { status: status.into() }
    }

    pub fn check(
        &self,
        host: &Host,
        HealthCheckRequest { service }: HealthCheckRequest,
    ) -> Result<HealthCheckResponse> {
        match self.status(host, &service) {
            unknown if unknown.status() == ServingStatus::ServiceUnknown => {
                Err(Status::not_found(format!("the server has no service {service:?}")))
            }
            known => Ok(known),
        }
    }

    pub fn list(&self, host: &Host, _: HealthListRequest) -> Result<HealthListResponse> {
        Ok(HealthListResponse {
            statuses: self.all().iter().map(|name| (name.clone(), self.status(host, name))).collect(),
        })
    }

    /// The status, and then each change of it, until the server stops.
    pub fn watch(self: Arc<Self>, host: Arc<Host>, mut request: Inbound) -> BoxStream<'static, Result<Framed>> {
        let changes = async move {
            let HealthCheckRequest { service } = Message::parse(request.only().await?.bytes)?;
            let state = (host.models.watch(), None, self, host, service);
            Ok(stream::try_unfold(state, |(mut phase, last, names, host, service)| async move {
                loop {
                    let is_draining = *phase.borrow_and_update() == Phase::Draining;
                    let status = names.status(&host, &service);
                    if Some(status) != last {
                        return Ok(Some((Framed::of(&status), (phase, Some(status), names, host, service))));
                    } else if is_draining {
                        return Err(host.draining().await);
                    }
                    drop(tokio::time::timeout(RECHECK_INTERVAL, phase.changed()).await);
                }
            }))
        };
        changes.try_flatten_stream().boxed()
    }
}
