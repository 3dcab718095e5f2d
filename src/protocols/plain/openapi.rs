//! `GET /openapi.json`, made from the models' declarations.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::body::takes_a_file_alone;
use super::form::SIGNATURE_KEY;
use super::schemas;
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::scheduler::{Model, Signature};
use crate::tensor::DType;
use crate::transport::Result;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn document(host: &Host, _: &Target) -> Result<Response> {
    let listing = json!({ "type": "object", "properties": { "models": { "type": "array", "items": named("Model") } } });
    let mut paths =
        Map::from_iter([("/models".into(), json!({ "get": get("list_models", "List the models", listing) }))]);
    let segment = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    for versions in host.models.all().chunk_by(|one, other| one.name == other.name) {
        let latest = &versions[versions.len() - 1];
        let labels = host.models.labels(&latest.name);
        let mut add = |rest: String, model: &Model| {
            let path = format!("{}{rest}", segment(&model.name));
            let describe = get(&format!("describe_{path}"), "Describe the model", named("Model"));
            paths.insert(format!("/models/{path}"), json!({ "get": describe, "post": predict(&path, model) }));
        };
        add(String::new(), latest);
        versions
            .iter()
            .filter(|_| versions.len() > 1)
            .for_each(|model| add(format!("/versions/{}", model.version), model));
        for (label, version) in &labels {
            let model = versions.iter().find(|model| model.version == *version);
            model.into_iter().for_each(|model| add(format!("/labels/{}", segment(label)), model));
        }
    }
    let mut document = json!({
        "openapi": "3.1.0",
        "info": { "title": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") },
        // Relative to this document, so that it holds behind a proxy's path prefix.
        "servers": [{ "url": "." }],
        "paths": paths,
        "components": { "schemas": shared_schemas() },
    });
    if !host.config.tokens.is_empty() {
        document["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
        document["security"] = json!([{ "token": [] }]);
    }
    Ok(json_reply(document))
}

fn named(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

fn shared_schemas() -> Value {
    let tensors =
        json!({ "type": ["array", "null"], "items": { "type": "object", "required": ["name", "dtype", "shape"] } });
    json!({
        "Base64": {
            "description": "Bytes that are not text",
            "type": "object",
            "properties": { "b64": { "type": "string", "format": "byte" } },
            "required": ["b64"],
            "additionalProperties": false,
        },
        "Error": { "type": "object", "properties": { "error": { "type": "string" } }, "required": ["error"] },
        "Model": {
            "type": "object",
            "properties": {
                "name": { "type": "string" },
                "version": { "type": "integer" },
                "streams": { "type": "boolean" },
                "inputs": tensors,
                "outputs": tensors,
            },
            "required": ["name", "version", "streams", "inputs", "outputs"],
        },
    })
}

fn responses(description: &str, media_type: &str, schema: Value) -> Value {
    json!({
        "200": { "description": description, "content": { media_type: { "schema": schema } } },
        "default": { "description": "A failure", "content": { "application/json": { "schema": named("Error") } } },
    })
}

fn get(id: &str, summary: &str, schema: Value) -> Value {
    json!({ "operationId": id, "summary": summary, "responses": responses("OK", "application/json", schema) })
}

/// The schemas are those of the default signature.
fn predict(path: &str, model: &Model) -> Value {
    let undeclared = Signature::default();
    let signature = model.signature("").map_or(&undeclared, |default| default);
    let mut content = json!({ "application/json": { "schema": schemas::request(signature) } });
    if signature.input_specs().any(|spec| spec.dtype == Some(DType::String) && !spec.is_text) {
        content["multipart/form-data"] = json!({ "schema": schemas::form(signature) });
        if takes_a_file_alone(signature) {
            content["application/octet-stream"] = json!({ "schema": { "type": "string", "format": "binary" } });
        }
    }
    let responses = if model.is_streaming {
        let description =
            "Server-sent events. The data of each is a JSON reply, and that of a failure has the key `error`.";
        responses(description, "text/event-stream", json!({}))
    } else {
        responses("The outputs, in the form of the request", "application/json", schemas::reply(signature))
    };
    let mut operation = json!({
        "operationId": format!("predict_{path}"),
        "summary": "Call the model",
        "description": "Query parameters become the parameters of the call.",
        "requestBody": { "required": signature.input_specs().any(|spec| !spec.optional), "content": content },
        "responses": responses,
    });
    if model.signatures.len() > 1 {
        let names: Vec<_> = model.signatures.iter().map(|signature| &signature.name).collect();
        let schema = json!({ "type": "string", "enum": names });
        operation["parameters"] = json!([{ "name": SIGNATURE_KEY, "in": "query", "schema": schema }]);
    }
    operation
}
