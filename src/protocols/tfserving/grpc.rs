//! TensorFlow Serving's methods for inference.

use bytes::Bytes;
use foldhash::HashSet;

use super::examples::{self, Examples, Verdicts};
use super::metadata::{METHOD_PREFIX, find};
use crate::codec::tfserving::TfServing;
use crate::codec::{Header, Parameter, Version};
use crate::protocols::common::RequestContext;
use crate::scheduler::{Method, Model};
use crate::schema::tfserving::fields::{
    classification_request as request, example_list_with_context as list, input, multi_inference_request,
};
use crate::schema::tfserving::tensorflow::serving::inference_result::Result as TaskResult;
use crate::schema::tfserving::tensorflow::serving::model_spec::VersionChoice;
use crate::schema::tfserving::tensorflow::serving::{
    Class, ClassificationResponse, ClassificationResult, Classifications, InferenceResult, InferenceTask, ModelSpec,
    MultiInferenceResponse, Regression, RegressionResponse, RegressionResult,
};
use crate::tensor::{self, invalid};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Received, Result, Status};
use crate::wire::Fields;

pub async fn predict(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let Received { mut header, arrays, .. } = context.decode(&TfServing, request)?;
    let model = context.host.models.find(&header.model, header.version.as_ref(), header.label.as_deref());
    let model = context.address(model)?;
    read_serving_options(&mut header)?;
    let (name, signature) = (std::mem::take(&mut header.model), model.signature(&header.signature)?.name.clone());
    let outputs = context.infer(&model, header, arrays).await?;
    let header = Header { model: name, version: Some(Version::Number(model.version)), signature, ..Header::default() };
    RequestContext::frame(&TfServing, &header, &outputs, !context.host.config.tensor_content)
}

/// Makes a parameter of `client_id`. The options are for servers that join requests or keep state between them.
fn read_serving_options(header: &mut Header) -> Result<()> {
    let Some(options) = header.serving.take() else { return Ok(()) };
    let messages =
        [("request_options", options.request_options), ("predict_streamed_options", options.predict_streamed_options)];
    if let Some((field, _)) =
        messages.iter().find(|(_, message)| message.as_ref().is_some_and(|bytes| !bytes.is_empty()))
    {
        return Err(Status::unimplemented(format!("{field} is not supported, and the request sets it")));
    }
    if let Some(id) = options.client_id {
        let id = String::from_utf8(id).map_err(|_| Status::invalid_argument("client_id must be UTF-8"))?;
        header.parameters.insert("client_id".into(), Parameter::Text(id));
    }
    Ok(())
}

pub async fn classify(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let (model_spec, verdicts, count) = run_lone_task(context, Method::Classify, request).await?;
    Ok(Framed::of(&ClassificationResponse { model_spec, result: Some(classifications(&verdicts, count)?) }))
}

pub async fn regress(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let (model_spec, verdicts, _) = run_lone_task(context, Method::Regress, request).await?;
    Ok(Framed::of(&RegressionResponse { model_spec, result: Some(regressions(verdicts)) }))
}

async fn run_lone_task(
    context: &mut RequestContext,
    method: Method,
    request: Bytes,
) -> Result<(Option<ModelSpec>, Verdicts, usize)> {
    let (specs, examples) = read_request(&request)?;
    let spec: ModelSpec = Message::parse(specs.concat().into())?;
    let model = context.address(find(&context.host, &spec))?;
    let verdicts = examples::run(context, &model, method, header_of(&spec), &examples).await?;
    Ok((Some(resolved(spec, &model)?), verdicts, examples.each.len()))
}

/// All tasks run on one version of one model, one after another.
pub async fn multi_inference(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let (tasks, examples) = read_request(&request)?;
    let tasks = tasks.into_iter().map(|task| Message::parse(request.slice_ref(task)));
    let tasks: Vec<InferenceTask> = tasks.collect::<Result<_>>()?;
    let first = tasks.first().ok_or_else(|| Status::invalid_argument("the request holds no task"))?;
    let first = first.model_spec.clone().unwrap_or_default();
    let model = context.address(find(&context.host, &first))?;
    let (mut results, mut signatures) = (Vec::new(), HashSet::default());
    for InferenceTask { model_spec, method_name } in tasks {
        let spec = model_spec.unwrap_or_default();
        let names_another_version = || Ok::<_, Status>(find(&context.host, &spec)?.version != model.version);
        if spec.name != first.name || spec.version_choice.is_some() && names_another_version()? {
            return Err(Status::invalid_argument("all tasks of a request must name the same model and version"));
        }
        let spec = resolved(spec, &model)?;
        let method = [Method::Classify, Method::Regress]
            .into_iter()
            .find(|method| method_name.strip_prefix(METHOD_PREFIX) == Some(method.name()));
        let method = method
            .ok_or_else(|| Status::unimplemented(format!("a task can classify or regress, but not {method_name:?}")))?;
        if !signatures.insert((spec.signature_name.clone(), method)) {
            return Err(Status::invalid_argument(format!("signature {:?} is asked for twice", spec.signature_name)));
        }
        let result = match examples::run(context, &model, method, header_of(&spec), &examples).await? {
            verdicts @ Verdicts::Values(_) => TaskResult::RegressionResult(regressions(verdicts)),
            verdicts => TaskResult::ClassificationResult(classifications(&verdicts, examples.each.len())?),
        };
        results.push(InferenceResult { model_spec: Some(spec), result: Some(result) });
    }
    Ok(Framed::of(&MultiInferenceResponse { results }))
}

/// The model specs or tasks of a request, and its examples. Those stay serialized, as the model takes them.
fn read_request(message: &[u8]) -> tensor::Result<(Vec<&[u8]>, Examples<'_>)> {
    const _: () = assert!(
        request::MODEL_SPEC == multi_inference_request::TASKS && request::INPUT == multi_inference_request::INPUT
    );
    /// Far more than any real task takes, and little enough for prost to expand.
    const MAX_SPEC_BYTES: usize = 64 << 10;
    let (mut specs, mut examples, mut spec_bytes) = (Vec::new(), Examples::default(), 0);
    let mut fields = Fields::new(message);
    while let Some(field) = fields.read()? {
        match field.number {
            request::MODEL_SPEC => {
                specs.push(field.bytes()?);
                spec_bytes += 1 + field.bytes()?.len();
                if spec_bytes > MAX_SPEC_BYTES {
                    return Err(invalid!("the model specs take more than {MAX_SPEC_BYTES} bytes"));
                }
            }
            request::INPUT => read_input(field.message()?, &mut examples)?,
            _ => {}
        }
    }
    Ok((specs, examples))
}

fn read_input<'a>(mut input: Fields<'a>, examples: &mut Examples<'a>) -> tensor::Result<()> {
    while let Some(kind) = input.read()? {
        let has_context = kind.number == input::EXAMPLE_LIST_WITH_CONTEXT;
        let mut items = if has_context || kind.number == input::EXAMPLE_LIST { kind.message()? } else { continue };
        while let Some(item) = items.read()? {
            match item.number {
                list::EXAMPLES => examples.push(item.bytes()?)?,
                list::CONTEXT if has_context && examples.context.is_empty() => examples.context = item.bytes()?,
                list::CONTEXT if has_context => return Err(invalid!("the request holds two contexts")),
                _ => {}
            }
        }
    }
    Ok(())
}

fn header_of(spec: &ModelSpec) -> Header {
    Header { signature: spec.signature_name.clone(), ..Header::default() }
}

fn resolved(spec: ModelSpec, model: &Model) -> Result<ModelSpec> {
    let signature_name = model.signature(&spec.signature_name)?.name.clone();
    Ok(ModelSpec { signature_name, version_choice: Some(VersionChoice::Version(model.version)), ..spec })
}

fn classifications(verdicts: &Verdicts, count: usize) -> Result<ClassificationResult> {
    let class = |(label, score): (&[u8], f32)| match str::from_utf8(label) {
        Ok(label) => Ok(Class { label: label.into(), score }),
        Err(_) => Err(Status::internal("output \"classes\" holds a label that is not UTF-8")),
    };
    let of = |example| {
        Ok(Classifications { classes: verdicts.classes_of(example).into_iter().map(class).collect::<Result<_>>()? })
    };
    Ok(ClassificationResult { classifications: (0..count).map(of).collect::<Result<_>>()? })
}

fn regressions(verdicts: Verdicts) -> RegressionResult {
    let Verdicts::Values(values) = verdicts else { return RegressionResult::default() };
    RegressionResult { regressions: values.into_iter().map(|value| Regression { value }).collect() }
}
