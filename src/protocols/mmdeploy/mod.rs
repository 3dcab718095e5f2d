//! mmdeploy's service for SNPE.

mod client;
mod grpc;
mod stock_client;

use futures_util::FutureExt;

use super::common::Access::{Control, Inference, Upload};
use super::common::{Endpoints, GrpcPredict, Method, Protocol};
use crate::codec::mmdeploy::MmDeploy;

const SERVICE: &str = "mmdeploy.Inference";

pub static PROTOCOL: Protocol =
    Protocol { predict: Some(&PREDICT), remote: Some(client::remote), ..Protocol::new("mmdeploy", endpoints) };

static PREDICT: GrpcPredict = GrpcPredict {
    format: &MmDeploy,
    path: "/mmdeploy.Inference/Inference",
    payload_depth: 2,
    find_model: |host, _| grpc::served_model(host).ok(),
};

fn endpoints() -> Endpoints {
    let methods = vec![
        Method::unary((SERVICE, "Inference"), Inference, |call, request| grpc::inference(call, request).boxed()),
        Method::unary((SERVICE, "Init"), Upload, |call, request| grpc::init(call, request).boxed()),
        Method::immediate((SERVICE, "Echo"), Control, grpc::echo),
        Method::unary((SERVICE, "OutputNames"), Control, |call, _| grpc::output_names(call).boxed()),
        Method::immediate((SERVICE, "Destroy"), Control, grpc::destroy),
    ];
    Endpoints { methods, routes: Vec::new() }
}
