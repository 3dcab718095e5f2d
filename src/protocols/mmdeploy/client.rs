//! The client's side. Upstream holds one model, so the messages name none.

use std::mem;

use super::PREDICT;
use crate::client::{ClientCall, Transport};
use crate::codec::Header;
use crate::protocols::common::client::{
    Answer, Description, NO_SHARED_MEMORY, Remote, RemoteFuture, RemoteOptions, Request, Signature, TensorSpec,
    naming_model,
};
use crate::protocols::kserve::client::check_model_if_offered;
use crate::protocols::standard::client::check_health;
use crate::schema::mmdeploy::mmdeploy::{Empty, Names};
use crate::transport::{grpc, status};

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    match options.transport {
        _ if options.shared_memory => Err(NO_SHARED_MEMORY),
        Transport::Grpc => Ok(Box::new(OverGrpc)),
        Transport::Http => Err("mmdeploy has no HTTP API, so transport must be \"grpc\""),
    }
}

struct OverGrpc;

impl Remote for OverGrpc {
    fn predict<'a>(&'a self, call: &'a ClientCall, mut request: Request) -> RemoteFuture<'a, Answer> {
        let call = naming_model(call, &request.header);
        (request.header.model, request.header.version) = Default::default();
        let wanted = mem::take(&mut request.header.outputs);
        Box::pin(async move {
            let answer = Answer::decode(PREDICT.format, PREDICT.exchange(&call, &request).await?, &call)?;
            if answer.header.status == 0 {
                answer.pick(&wanted)
            } else {
                Err(grpc::with_headers(status::from_code_name(&answer.header.info), &answer.metadata))
            }
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        Box::pin(async {
            check_health(call).await?;
            check_model_if_offered(call, model).await
        })
    }

    /// It tells the names of the outputs, and nothing else.
    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        Box::pin(async {
            let Names { names } = naming_model(call, model).ask("/mmdeploy.Inference/OutputNames", Empty {}).await?;
            let outputs = names.into_iter().map(|name| TensorSpec { name, ..TensorSpec::default() }).collect();
            Ok(Description {
                signatures: vec![Signature { outputs, ..Signature::default() }],
                ..Description::default()
            })
        })
    }
}
