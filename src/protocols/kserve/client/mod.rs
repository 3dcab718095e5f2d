//! The client's side.

mod grpc;
mod http;
mod shared_memory;

pub use grpc::stream;

use crate::client::Transport;
use crate::codec::kserve::type_with_code;
use crate::protocols::common::client::{Description, Remote, RemoteOptions, Signature, TensorSpec};
use crate::schema::kserve::inference::ModelMetadataResponse;
use crate::schema::kserve::inference::model_metadata_response::TensorMetadata;

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    Ok(match options.transport {
        Transport::Grpc if options.shared_memory => Box::new(shared_memory::OverSharedMemory::default()),
        Transport::Http if options.shared_memory => return Err("shared_memory needs transport=\"grpc\""),
        Transport::Grpc => Box::new(grpc::OverGrpc),
        Transport::Http => Box::new(http::OverHttp::default()),
    })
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
