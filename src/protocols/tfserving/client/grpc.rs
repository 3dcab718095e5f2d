//! TensorFlow Serving over gRPC.

use std::collections::BTreeMap;

use prost::Message as _;

use super::replies::{classes, dtype_of, examples_of, is_callable, method_of, regressions};
use crate::client::ClientCall;
use crate::codec::{Header, Version};
use crate::protocols::common::client::{
    Answer, Description, Remote, RemoteFuture, Request, Signature, TensorSpec, ready_if, unsendable,
};
use crate::protocols::standard::client::check_health;
use crate::protocols::tfserving::PREDICT;
use crate::protocols::tfserving::metadata::SIGNATURE_DEF;
use crate::scheduler::Method;
use crate::schema::tfserving::tensorflow::TensorInfo;
use crate::schema::tfserving::tensorflow::serving::model_spec::VersionChoice;
use crate::schema::tfserving::tensorflow::serving::model_version_status::State;
use crate::schema::tfserving::tensorflow::serving::{
    ClassificationResponse, GetModelMetadataRequest, GetModelMetadataResponse, GetModelStatusRequest,
    GetModelStatusResponse, ModelSpec, RegressionResponse, SignatureDefMap,
};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Result, status};

pub struct OverGrpc;

impl Remote for OverGrpc {
    fn predict<'a>(&'a self, call: &'a ClientCall, request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move { Answer::decode(PREDICT.format, PREDICT.exchange(call, &request).await?, call) })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        Box::pin(async {
            match (&*model.model, &model.label) {
                ("", _) => check_health(call).await,
                // GetModelStatus ignores a label.
                (_, Some(_)) => metadata(call, model).await.map(drop),
                (_, None) => ready_if(!available_versions(call, spec(model)?).await?.is_empty(), model),
            }
        })
    }

    fn can_ask_for_dtypes(&self) -> bool {
        true
    }

    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        Box::pin(async {
            let mut reply = metadata(call, model).await?;
            let packed = reply.metadata.remove(SIGNATURE_DEF).unwrap_or_default().value;
            let map: SignatureDefMap = Message::parse(packed.into()).map_err(status::unreadable)?;
            let signatures =
                map.signature_def.into_iter().filter(|(name, _)| is_callable(name)).map(|(name, definition)| {
                    Signature {
                        name,
                        method: method_of(&definition.method_name),
                        inputs: specs(definition.inputs),
                        outputs: specs(definition.outputs),
                    }
                });
            let all = ModelSpec { name: model.model.clone(), ..ModelSpec::default() };
            // A server may have only the prediction service.
            let versions = available_versions(call, all)
                .await
                .unwrap_or_else(|_| header_of(reply.model_spec).version.iter().map(ToString::to_string).collect());
            let (name, signatures) = (model.model.clone(), signatures.collect());
            Ok(Description { name, versions, signatures, ..Description::default() })
        })
    }

    fn classify_or_regress<'a>(
        &'a self,
        call: &'a ClientCall,
        method: Method,
        request: Request,
    ) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            let examples = examples_of(&request).map(<[u8]>::to_vec).collect();
            let input = Holder { fields: vec![Holder { fields: examples }.encode_to_vec()] };
            let message = Framed::of(&ExamplesRequest { model_spec: Some(spec(&request.header)?), input: Some(input) });
            let (reply, model, outputs);
            if method == Method::Classify {
                reply = call.exchange("/tensorflow.serving.PredictionService/Classify", message, 0).await?;
                let ClassificationResponse { model_spec, result } = reply.parse()?;
                let rows = result.unwrap_or_default().classifications.into_iter();
                let rows = rows.map(|row| row.classes.into_iter().map(|class| (class.label, class.score)).collect());
                (model, outputs) = (model_spec, classes(rows.collect()));
            } else {
                reply = call.exchange("/tensorflow.serving.PredictionService/Regress", message, 0).await?;
                let RegressionResponse { model_spec, result } = reply.parse()?;
                let values = result.unwrap_or_default().regressions.into_iter().map(|row| row.value);
                (model, outputs) = (model_spec, regressions(values.collect()));
            }
            Ok(Answer {
                header: header_of(model),
                outputs: outputs.map_err(status::unreadable)?,
                metadata: reply.headers,
            })
        })
    }
}

/// A `ClassificationRequest` or a `RegressionRequest`, whose examples are serialized already.
#[derive(prost::Message)]
struct ExamplesRequest {
    #[prost(message, tag = "1")]
    model_spec: Option<ModelSpec>,
    #[prost(message, tag = "2")]
    input: Option<Holder>,
}

/// An `Input` with its `example_list`, or an `ExampleList` with its `examples`.
#[derive(prost::Message)]
struct Holder {
    #[prost(bytes = "vec", repeated, tag = "1")]
    fields: Vec<Vec<u8>>,
}

fn spec(model: &Header) -> Result<ModelSpec> {
    let version = model.version.as_ref().map(Version::number).transpose().map_err(unsendable)?;
    Ok(ModelSpec {
        name: model.model.clone(),
        version_choice: version.map(VersionChoice::Version).or(model.label.clone().map(VersionChoice::VersionLabel)),
        signature_name: model.signature.clone(),
    })
}

fn header_of(spec: Option<ModelSpec>) -> Header {
    let ModelSpec { name, version_choice, signature_name } = spec.unwrap_or_default();
    let version = match version_choice {
        Some(VersionChoice::Version(number)) => Some(Version::Number(number)),
        _ => None,
    };
    Header { model: name, version, signature: signature_name, ..Header::default() }
}

async fn metadata(call: &ClientCall, model: &Header) -> Result<GetModelMetadataResponse> {
    let request =
        GetModelMetadataRequest { model_spec: Some(spec(model)?), metadata_field: vec![SIGNATURE_DEF.into()] };
    call.ask("/tensorflow.serving.PredictionService/GetModelMetadata", request).await
}

async fn available_versions(call: &ClientCall, spec: ModelSpec) -> Result<Vec<String>> {
    let request = GetModelStatusRequest { model_spec: Some(spec) };
    let reply: GetModelStatusResponse = call.ask("/tensorflow.serving.ModelService/GetModelStatus", request).await?;
    let available = reply.model_version_status.iter().filter(|status| status.state() == State::Available);
    Ok(available.map(|status| status.version.to_string()).collect())
}

fn specs(infos: BTreeMap<String, TensorInfo>) -> Vec<TensorSpec> {
    let spec = |(name, info): (String, TensorInfo)| {
        let dtype = dtype_of(info.dtype());
        let shape = info.tensor_shape.filter(|shape| !shape.unknown_rank);
        TensorSpec { name, dtype, shape: shape.map(|shape| shape.dim.iter().map(|dim| dim.size).collect()) }
    };
    infos.into_iter().map(spec).collect()
}
