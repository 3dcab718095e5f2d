//! KServe over gRPC, and Triton's stream.

use bytes::Bytes;
use futures_util::Stream;

use super::{check, version_of};
use crate::client::{ClientCall, ReplyStream};
use crate::codec::{Header, Parameter};
use crate::protocols::common::client::{Answer, Description, Remote, RemoteFuture, Request, ready_if};
use crate::protocols::kserve::PREDICT;
use crate::protocols::kserve::extensions::IS_FINAL;
use crate::schema::kserve::inference::{
    ModelMetadataRequest, ModelMetadataResponse, ModelReadyRequest, ModelReadyResponse, ServerReadyRequest,
    ServerReadyResponse,
};
use crate::transport::grpc::{self, Framed, Message, RawReply};
use crate::transport::{Result, status};

pub struct OverGrpc;

impl Remote for OverGrpc {
    fn predict<'a>(&'a self, call: &'a ClientCall, request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            check(&request)?;
            Answer::decode(PREDICT.format, PREDICT.exchange(call, &request).await?, call)
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        Box::pin(async {
            if model.model.is_empty() {
                let reply = call.ask("/inference.GRPCInferenceService/ServerReady", ServerReadyRequest {});
                let ServerReadyResponse { ready } = reply.await?;
                return ready_if(ready, model);
            }
            let request = ModelReadyRequest { name: model.model.clone(), version: version_of(model)? };
            let ModelReadyResponse { ready } = call.ask("/inference.GRPCInferenceService/ModelReady", request).await?;
            ready_if(ready, model)
        })
    }

    fn can_ask_for_dtypes(&self) -> bool {
        true
    }

    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        Box::pin(async { Ok(metadata(call, model).await?.into()) })
    }
}

pub async fn metadata(call: &ClientCall, model: &Header) -> Result<ModelMetadataResponse> {
    let request = ModelMetadataRequest { name: model.model.clone(), version: version_of(model)? };
    call.ask("/inference.GRPCInferenceService/ModelMetadata", request).await
}

/// A `ModelStreamInferResponse`, whose tensors are left to the codec.
#[derive(prost::Message)]
struct StreamedReply {
    #[prost(string, tag = "1")]
    error_message: String,
    #[prost(bytes = "bytes", tag = "2")]
    infer_response: Bytes,
}

/// The replies to one request on `ModelStreamInfer`. A failure is the last item.
pub fn stream(call: ClientCall, request: Request) -> impl Stream<Item = Result<Answer>> {
    futures_util::stream::try_unfold((call, Err(request)), |(call, progress)| async {
        let next = async {
            let mut replies = match progress {
                Ok(replies) => replies,
                Err(request) => Box::pin(open(&call, request)).await?,
            };
            Ok(next_answer(&call, &mut replies).await?.map(|answer| (answer, replies)))
        };
        Ok(call.within(next).await?.map(|(answer, replies)| (answer, (call, Ok(replies)))))
    })
}

async fn open(call: &ClientCall, request: Request) -> Result<ReplyStream> {
    check(&request)?;
    let message = Framed(request.encode(PREDICT.format, grpc::prefix)?);
    call.stream("/inference.GRPCInferenceService/ModelStreamInfer", message).await
}

async fn next_answer(call: &ClientCall, replies: &mut ReplyStream) -> Result<Option<Answer>> {
    while let Some(message) = replies.next().await.map_err(|failure| grpc::with_headers(failure, replies.headers()))? {
        let StreamedReply { error_message, infer_response } = Message::parse(message).map_err(status::unreadable)?;
        if !error_message.is_empty() {
            return Err(grpc::with_headers(status::from_code_name(&error_message), replies.headers()));
        }
        let reply = RawReply { headers: replies.headers().clone(), body: infer_response };
        let mut answer = Answer::decode(PREDICT.format, reply, call)?;
        let is_final = answer.header.parameters.remove(IS_FINAL) == Some(Parameter::Bool(true));
        if !(is_final && answer.outputs.is_empty()) {
            return Ok(Some(answer));
        }
    }
    Ok(None)
}
