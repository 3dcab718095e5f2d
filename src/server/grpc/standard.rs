//! gRPC's health and reflection services, which tonic provides.

use std::sync::Arc;

use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::{Builder, Error};
use tower_service::Service;

use super::{kserve, mmdeploy, onnx, respond, tfserving};
use crate::rpc::{Body, Protocol};
use crate::schema;
use crate::server::State;
use crate::server::exchange::authorize;

const HEALTH: &str = "/grpc.health.v1.Health/";
const REFLECTION: &str = "/grpc.reflection.v1.ServerReflection/";
const OLD_REFLECTION: &str = "/grpc.reflection.v1alpha.ServerReflection/";

/// The empty name is the whole server. TensorFlow Serving registers its two without their package.
const CHECKED_NAMES: [&str; 8] = [
    "",
    "PredictionService",
    "ModelService",
    tfserving::PREDICTION_SERVICE,
    tfserving::MODEL_SERVICE,
    onnx::SERVICE,
    mmdeploy::SERVICE,
    kserve::SERVICE,
];

type Reply = tonic::codegen::BoxFuture<Response<tonic::body::Body>, std::convert::Infallible>;
type Handler = Box<dyn Fn(Request<Incoming>) -> Reply + Send + Sync>;

pub struct StandardServices {
    reporter: HealthReporter,
    handlers: [(&'static str, Handler); 3],
}

impl StandardServices {
    pub async fn new() -> Result<Self, Error> {
        let reporter = HealthReporter::new();
        let health = HealthServer::new(HealthService::from_health_reporter(reporter.clone()));
        let reflection = || {
            let sets = Protocol::ALL.into_iter().filter_map(|protocol| schema::descriptors(protocol.format().name()));
            sets.chain([tonic_health::pb::FILE_DESCRIPTOR_SET])
                .fold(Builder::configure(), Builder::register_encoded_file_descriptor_set)
        };
        let handlers = [
            (HEALTH, handler(health)),
            (REFLECTION, handler(reflection().build_v1()?)),
            (OLD_REFLECTION, handler(reflection().build_v1alpha()?)),
        ];
        let services = Self { reporter, handlers };
        services.report(ServingStatus::Serving).await;
        Ok(services)
    }

    pub async fn report_stopping(&self) {
        self.report(ServingStatus::NotServing).await;
    }

    async fn report(&self, status: ServingStatus) {
        for name in CHECKED_NAMES {
            self.reporter.set_service_status(name, status).await;
        }
    }
}

fn handler(service: impl Service<Request<Incoming>, Future = Reply> + Clone + Send + Sync + 'static) -> Handler {
    Box::new(move |request| service.clone().call(request))
}

pub fn has_method(path: &str) -> bool {
    [HEALTH, REFLECTION, OLD_REFLECTION].iter().any(|service| path.starts_with(service))
}

pub async fn answer(request: Request<Incoming>, state: Arc<State>) -> Response<Body> {
    let handlers = &state.standard_services.handlers;
    let (service, handler) =
        handlers.iter().find(|(service, _)| request.uri().path().starts_with(service)).unwrap_or(&handlers[0]);
    // Probes bear no token.
    if *service != HEALTH
        && let Err(refusal) = authorize(&state, request.headers())
    {
        return respond(Err(refusal), HeaderMap::new());
    }
    let Ok(response) = handler(request).await;
    response.map(Body::stream)
}
