//! Triton's calls that list, load and unload models.

use std::str::FromStr;

use bytes::Bytes;
use serde_json::json;

use super::metadata;
use crate::codec::Parameter;
use crate::json::Value;
use crate::protocols::common::RequestContext;
use crate::protocols::common::control::Command;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::schema::kserve::inference::model_repository_parameter::ParameterChoice::BoolParam;
use crate::schema::kserve::inference::repository_index_response::ModelIndex;
use crate::schema::kserve::inference::{
    ModelReadyRequest, ModelReadyResponse, ModelRepositoryParameter, RepositoryIndexRequest, RepositoryIndexResponse,
    RepositoryModelLoadRequest,
};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Code, Result, Status};

#[derive(Clone, Copy)]
pub enum Change {
    Load,
    Unload,
}

async fn list(context: &mut RequestContext, only_ready: bool) -> Result<Vec<ModelIndex>> {
    let entry = |name: &str, version: String, reason: Option<&str>| ModelIndex {
        name: name.into(),
        version,
        state: if reason.is_none() { "READY" } else { "UNAVAILABLE" }.into(),
        reason: reason.unwrap_or_default().into(),
    };
    let mut entries = Vec::new();
    for model in context.host.models.all() {
        entries.push(entry(&model.name, model.version.to_string(), model.queue.problem().as_deref()));
    }
    if only_ready {
        entries.retain(|entry| entry.reason.is_empty());
    } else if let Some(unserved) = context.host.control.index.ask(Command::Index).await {
        let text = |version: Option<i64>| version.map(|version| version.to_string()).unwrap_or_default();
        entries.extend(
            unserved?.unserved.into_iter().map(|(name, version, reason)| entry(&name, text(version), Some(&reason))),
        );
    }
    entries.sort_by_cached_key(|entry| (entry.name.clone(), i64::from_str(&entry.version).ok()));
    Ok(entries)
}

/// `parameters` has each key, and whether its value is `true`.
async fn change(
    context: &mut RequestContext,
    change: Change,
    name: String,
    parameters: Vec<(String, bool)>,
) -> Result<()> {
    if let Some((key, _)) = parameters.iter().find(|(key, _)| key != "unload_dependents") {
        let cause = format!("the parameter {key:?} is not supported: a model is loaded as it lies in the repository");
        return Err(Status::unimplemented(cause));
    }
    let command = match change {
        Change::Load => Command::Load(name),
        Change::Unload => Command::Unload(name, parameters.iter().any(|(_, is_true)| *is_true)),
    };
    let off = "loading and unloading by request are off; serve with --model-control-mode=explicit";
    context.host.control.loads.ask(command).await.ok_or_else(|| Status::unimplemented(off))?.map(drop)
}

fn refuse_name(repository: &str) -> Result<()> {
    if repository.is_empty() { Ok(()) } else { Err(Status::unimplemented("repository_name is not supported")) }
}

pub async fn index(context: &mut RequestContext, message: Bytes) -> Result<Framed> {
    let request: RepositoryIndexRequest = Message::parse(message)?;
    refuse_name(&request.repository_name)?;
    Ok(Framed::of(&RepositoryIndexResponse { models: list(context, request.ready).await? }))
}

/// A model that is in the repository but is not served is not ready. Only any other is unknown.
pub async fn model_ready(context: &mut RequestContext, message: Bytes) -> Result<Framed> {
    let ModelReadyRequest { name, version } = Message::parse(message)?;
    let is_meant = |entry: &ModelIndex| {
        entry.name == name && (version.is_empty() || entry.version.is_empty() || entry.version == version)
    };
    let ready = match metadata::find(&context.host, &name, &version) {
        Ok(model) => model.queue.is_ready(),
        Err(unknown) if unknown.code() == Code::NotFound && list(context, false).await?.iter().any(is_meant) => false,
        Err(failure) => return Err(failure),
    };
    Ok(Framed::of(&ModelReadyResponse { ready }))
}

/// The requests to load and to unload have the same fields.
pub async fn control(context: &mut RequestContext, wanted: Change, message: Bytes) -> Result<Framed> {
    let request: RepositoryModelLoadRequest = Message::parse(message)?;
    refuse_name(&request.repository_name)?;
    let is_true = |(key, value): (_, ModelRepositoryParameter)| (key, value.parameter_choice == Some(BoolParam(true)));
    change(context, wanted, request.model_name, request.parameters.into_iter().map(is_true).collect()).await?;
    Ok(Framed::of(&()))
}

/// The body may be left out.
fn member<'a>(body: &'a [u8], key: &str) -> Result<Option<Value<'a>>> {
    Ok(if body.trim_ascii().is_empty() { None } else { Value::document(body)?.fields([key])?[0] })
}

pub async fn index_as_json(context: &mut RequestContext, body: Bytes) -> Result<Response> {
    let only_ready = match member(&body, "ready")?.map(Value::parameter).transpose()? {
        None => false,
        Some(Parameter::Bool(flag)) => flag,
        Some(_) => return Err(Status::invalid_argument("\"ready\" must be true or false")),
    };
    let describe = |ModelIndex { name, version, state, reason }| -> serde_json::Value {
        let members = [("name", name), ("version", version), ("state", state), ("reason", reason)];
        members.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    };
    Ok(json_reply(list(context, only_ready).await?.into_iter().map(describe).collect()))
}

pub async fn control_from_json(
    context: &mut RequestContext,
    wanted: Change,
    target: Target,
    body: Bytes,
) -> Result<Response> {
    let parameters = member(&body, "parameters")?.map(Value::members).transpose()?.unwrap_or_default();
    let parameters =
        parameters.into_iter().map(|(key, value)| (key.into(), matches!(value.parameter(), Ok(Parameter::Bool(true)))));
    change(context, wanted, target.name, parameters.collect()).await?;
    Ok(json_reply(json!({})))
}
