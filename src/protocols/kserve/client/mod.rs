//! The client's side.

mod grpc;
mod http;
mod own_region;
mod shared_memory;

pub use grpc::{OverGrpc, stream};

use super::PREDICT;
use super::extensions::{BYTE_SIZE, OFFSET, REGION};
use crate::client::{ClientCall, Transport};
use crate::codec::Header;
use crate::codec::kserve::type_with_code;
use crate::protocols::common::client::{
    Description, NO_SHARED_MEMORY, Remote, RemoteOptions, Request, Signature, TensorSpec, unsendable,
};
use crate::schema::kserve::inference::ModelMetadataResponse;
use crate::schema::kserve::inference::model_metadata_response::TensorMetadata;
use crate::tensor::invalid;

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    Ok(match options.transport {
        Transport::Grpc if options.shared_memory => Box::new(shared_memory::OverSharedMemory::default()),
        Transport::Http if options.shared_memory => return Err(NO_SHARED_MEMORY),
        Transport::Grpc => Box::new(grpc::OverGrpc),
        Transport::Http => Box::new(http::OverHttp::default()),
    })
}

/// Refuses what would be lost: parameters of an input that is not sent, and those that say how tensors travel.
fn check(request: &Request) -> crate::transport::Result<()> {
    const RESERVED: [&str; 5] = ["binary_data_size", "binary_data_output", REGION, OFFSET, BYTE_SIZE];
    request.check(PREDICT.format)?;
    let Header { parameters, input_parameters, output_parameters, outputs, .. } = &request.header;
    if let Some(name) = input_parameters.keys().find(|&name| request.inputs.iter().all(|(sent, _)| sent != name)) {
        return Err(unsendable(invalid!("input_parameters names {name:?}, which is not among the inputs")));
    }
    if let Some(name) = output_parameters.keys().find(|name| !outputs.contains(name)) {
        return Err(unsendable(invalid!("output_parameters names {name:?}, which outputs does not list")));
    }
    let all = input_parameters.values().chain(output_parameters.values()).chain([parameters]);
    match all.flatten().find(|(key, _)| RESERVED.contains(&key.as_str())) {
        Some((key, _)) => Err(unsendable(invalid!("the parameter {key:?} is set by the client itself"))),
        None => Ok(()),
    }
}

/// Whether `model` is ready, if the server has this protocol too, whatever else the client speaks to it.
pub async fn check_model_if_offered(call: &ClientCall, model: &Header) -> crate::transport::Result<()> {
    let remote: &dyn Remote = match call.channel.settings.transport {
        _ if model.model.is_empty() => return Ok(()),
        Transport::Grpc => &grpc::OverGrpc,
        Transport::Http => &http::OverHttp::default(),
    };
    match remote.check_ready(call, Header::EMPTY).await {
        Ok(()) => remote.check_ready(call, model).await,
        Err(_) => Ok(()),
    }
}

/// The model's version, as the protocol writes it.
fn version_of(model: &Header) -> crate::transport::Result<String> {
    match model.label {
        Some(_) => Err(unsendable(invalid!("kserve requests have no field for label"))),
        None => Ok(model.version.as_ref().map(ToString::to_string).unwrap_or_default()),
    }
}

impl From<ModelMetadataResponse> for Description {
    fn from(reply: ModelMetadataResponse) -> Self {
        let spec = |TensorMetadata { name, datatype, shape }| {
            let dtype = type_with_code(&datatype).ok().map(|entry| entry.dtype);
            // This is how our server reports a tensor of which only the name is declared.
            TensorSpec { name, dtype, shape: Some(shape).filter(|shape| dtype.is_some() || *shape != [-1]) }
        };
        let [inputs, outputs] = [reply.inputs, reply.outputs].map(|tensors| tensors.into_iter().map(spec).collect());
        let signatures = vec![Signature { inputs, outputs, ..Signature::default() }];
        Self { name: reply.name, versions: reply.versions, platform: reply.platform, signatures }
    }
}
