//! Triton's calls that list, load and unload models. What is not served is known only to Python,
//! which answers as two hidden models.

use std::str::FromStr;

use bytes::Bytes;
use serde_json::json;

use super::metadata;
use crate::codec::{Header, Parameter};
use crate::json::Value;
use crate::protocols::common::RequestContext;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{REPOSITORY_CONTROL, REPOSITORY_INDEX};
use crate::schema::kserve::inference::repository_index_response::ModelIndex;
use crate::schema::kserve::inference::{
    ModelReadyRequest, ModelReadyResponse, RepositoryIndexRequest, RepositoryIndexResponse, RepositoryModelLoadRequest,
};
use crate::tensor::{Arrays, Data};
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
        let reason = model.queue.is_stuck().then_some("its workers are stuck");
        entries.push(entry(&model.name, model.version.to_string(), reason));
    }
    if only_ready {
        entries.retain(|entry| entry.reason.is_empty());
    } else if let Some(index) = context.host.models.hidden(REPOSITORY_INDEX) {
        let outputs = context.infer(&index, Header::default(), Arrays::new()).await?;
        if let Some(Data::Strings(cells)) = outputs.first().map(|(_, table)| &table.data) {
            let cells: Vec<_> = cells.iter().map(String::from_utf8_lossy).collect();
            let rows = cells.as_chunks().0.iter();
            entries.extend(rows.map(|[name, version, reason]| entry(name, version.to_string(), Some(reason))));
        }
    }
    entries.sort_by_cached_key(|entry| (entry.name.clone(), i64::from_str(&entry.version).ok()));
    Ok(entries)
}

async fn change(context: &mut RequestContext, change: Change, name: String, parameters: Vec<String>) -> Result<()> {
    let control = context.host.models.hidden(REPOSITORY_CONTROL).ok_or_else(|| {
        Status::unimplemented("loading and unloading by request are off; serve with --model-control-mode=explicit")
    })?;
    // No model depends on another, so that one parameter changes nothing.
    if let Some(key) = parameters.iter().find(|key| *key != "unload_dependents") {
        let cause = format!("the parameter {key:?} is not supported: a model is loaded as it lies in the repository");
        return Err(Status::unimplemented(cause));
    }
    let action = match change {
        Change::Load => "load",
        Change::Unload => "unload",
    };
    let header = Header { parameters: [(action.into(), Parameter::Text(name))].into(), ..Header::default() };
    context.infer(&control, header, Arrays::new()).await.map(drop)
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
        Ok(model) => !model.queue.is_stuck(),
        Err(unknown) if unknown.code() == Code::NotFound && list(context, false).await?.iter().any(is_meant) => false,
        Err(failure) => return Err(failure),
    };
    Ok(Framed::of(&ModelReadyResponse { ready }))
}

/// The requests to load and to unload have the same fields.
pub async fn control(context: &mut RequestContext, wanted: Change, message: Bytes) -> Result<Framed> {
    let request: RepositoryModelLoadRequest = Message::parse(message)?;
    refuse_name(&request.repository_name)?;
    change(context, wanted, request.model_name, request.parameters.into_keys().collect()).await?;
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
    change(context, wanted, target.name, parameters.into_iter().map(|(key, _)| key.into()).collect()).await?;
    Ok(json_reply(json!({})))
}
