//! The client's side. The server holds one model, so none is named.

use std::mem;

use futures_util::FutureExt;

use super::PREDICT;
use crate::client::{ClientCall, Transport};
use crate::codec::Header;
use crate::protocols::common::client::{
    Answer, Asked, Description, Remote, RemoteOptions, Request, Signature, TensorSpec,
};
use crate::protocols::standard::client::check_health;
use crate::schema::mmdeploy::mmdeploy::{Empty, Names};
use crate::transport::{grpc, status};

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    match options.transport {
        Transport::Grpc => Ok(Box::new(OverGrpc)),
        Transport::Http => Err("mmdeploy has no HTTP API, so transport must be \"grpc\""),
    }
}

struct OverGrpc;

impl Remote for OverGrpc {
    fn predict<'a>(&'a self, call: &'a ClientCall, mut request: Request) -> Asked<'a, Answer> {
        (request.header.model, request.header.version) = Default::default();
        let wanted = mem::take(&mut request.header.outputs);
        Box::pin(async move {
            let answer = Answer::decode(PREDICT.format, PREDICT.exchange(call, &request).await?, call)?;
            if answer.header.status == 0 {
                answer.pick(&wanted)
            } else {
                Err(grpc::with_headers(status::from_code_name(&answer.header.info), &answer.metadata))
            }
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, _: &'a Header) -> Asked<'a, ()> {
        check_health(call).boxed()
    }

    /// It tells the names of the outputs, and nothing else.
    fn describe<'a>(&'a self, call: &'a ClientCall, _: &'a Header) -> Asked<'a, Description> {
        Box::pin(async {
            let Names { names } = call.ask("/mmdeploy.Inference/OutputNames", Empty {}).await?;
            let outputs = names.into_iter().map(|name| TensorSpec { name, ..TensorSpec::default() }).collect();
            Ok(Description {
                signatures: vec![Signature { outputs, ..Signature::default() }],
                ..Description::default()
            })
        })
    }
}
