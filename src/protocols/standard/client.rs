//! Asks gRPC's health service, for the protocols that have no probe of their own.

use super::schema::grpc::health::v1::health_check_response::ServingStatus;
use super::schema::grpc::health::v1::{HealthCheckRequest, HealthCheckResponse};
use crate::client::ClientCall;
use crate::codec::Header;
use crate::protocols::common::client::ready_if;
use crate::transport::{Code, Result};

/// A server that answers, but has no health service, is taken to be ready.
pub async fn check_health(call: &ClientCall) -> Result<()> {
    match call.ask::<HealthCheckResponse>("/grpc.health.v1.Health/Check", HealthCheckRequest::default()).await {
        Ok(reply) => ready_if(reply.status() == ServingStatus::Serving, &Header::default()),
        Err(failure) if matches!(failure.code(), Code::Unimplemented | Code::NotFound) => Ok(()),
        Err(failure) => Err(failure),
    }
}
