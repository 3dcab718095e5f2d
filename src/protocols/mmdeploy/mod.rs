//! mmdeploy's service for SNPE.

mod client;
mod grpc;
mod stock_client;

use futures_util::FutureExt;

use super::common::Access::{Control, Inference, Upload};
use super::common::http::plain_error_body;
use super::common::{Endpoints, Method, Protocol};
use crate::codec::mmdeploy::MmDeploy;

const SERVICE: &str = "mmdeploy.Inference";

pub static PROTOCOL: Protocol = Protocol {
    format: &MmDeploy,
    predict_path: "/mmdeploy.Inference/Inference",
    payload_depth: 2,
    addressee: |models, _| grpc::served_model(models).ok(),
    endpoints,
    reply_headers: |_, _| {},
    reword: |failure| failure,
    error_body: plain_error_body,
    remote: client::remote,
};

fn endpoints() -> Endpoints {
    let methods = vec![
        Method::unary((SERVICE, "Inference"), Inference, |call, request| grpc::inference(call, request).boxed()),
        Method::unary((SERVICE, "Init"), Upload, |call, request| grpc::init(call, request).boxed()),
        Method::immediate((SERVICE, "Echo"), Control, grpc::echo),
        Method::immediate((SERVICE, "OutputNames"), Control, grpc::output_names),
        Method::immediate((SERVICE, "Destroy"), Control, grpc::destroy),
    ];
    Endpoints { methods, routes: Vec::new() }
}
