//! KServe's REST API, with binary tensors where the server has them.

use bytes::Bytes;
use http::HeaderValue;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{check, version_of};
use crate::client::{ClientCall, HttpRequest};
use crate::codec::kserve::type_of;
use crate::codec::{Header, Version};
use crate::json::{Allowance, ElementWriter, StringForm, Value, read_parameters};
use crate::protocols::common::client::{
    Answer, Description, Remote, RemoteFuture, Request, model_path, parameters_json, ready_if, unsendable,
};
use crate::protocols::common::http::{JSON, writing_cost};
use crate::protocols::kserve::http::{JSON_LENGTH, json_length, raw_bytes, read_input};
use crate::schema::kserve::inference::ModelMetadataResponse;
use crate::schema::kserve::inference::model_metadata_response::TensorMetadata;
use crate::tensor::{self, Arrays, invalid};
use crate::transport::grpc::RawReply;
use crate::transport::{Code, Lease, Result, status, unblocking};

const ROOT: &str = "/v2/models";

#[derive(Default)]
pub struct OverHttp {
    takes_binary: OnceCell<bool>,
}

impl Remote for OverHttp {
    fn predict<'a>(&'a self, call: &'a ClientCall, request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            check(&request)?;
            let is_binary = !request.typed && *self.takes_binary.get_or_try_init(|| takes_binary(call)).await?;
            let cost = if is_binary { 0 } else { writing_cost(&request.inputs) };
            let post = unblocking(cost, || write_request(&request, is_binary)).map_err(unsendable)?;
            let reply = call.fetch(post).await?;
            read_reply(reply, &mut Allowance::new(call.limit(), &mut Lease::default())).map_err(status::unreadable)
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        let path = if model.model.is_empty() { "/v2/health/ready".into() } else { model_path(ROOT, model, "/ready") };
        Box::pin(async {
            version_of(model)?;
            match call.fetch(HttpRequest::get(path)).await {
                // The specification's "no" is any 4xx, and Triton's is 400.
                Err(failure) if failure.code() == Code::InvalidArgument => ready_if(false, model),
                Err(failure) => Err(failure),
                Ok(RawReply { body, .. }) => {
                    let says_no =
                        serde_json::from_slice(&body).is_ok_and(|body: serde_json::Value| body["ready"] == false);
                    ready_if(!says_no, model)
                }
            }
        })
    }

    fn can_ask_for_dtypes(&self) -> bool {
        true
    }

    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        Box::pin(async {
            version_of(model)?;
            let reply = call.fetch_json(model_path(ROOT, model, "")).await?;
            let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
            let tensor = |tensor: &serde_json::Value| TensorMetadata {
                name: text(&tensor["name"]),
                datatype: text(&tensor["datatype"]),
                shape: items(&tensor["shape"]).map(|dim| dim.as_i64().unwrap_or(-1)).collect(),
            };
            Ok(Description::from(ModelMetadataResponse {
                name: text(&reply["name"]),
                versions: items(&reply["versions"]).map(text).collect(),
                platform: text(&reply["platform"]),
                inputs: items(&reply["inputs"]).map(tensor).collect(),
                outputs: items(&reply["outputs"]).map(tensor).collect(),
                ..ModelMetadataResponse::default()
            }))
        })
    }
}

fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}

/// KServe's own server has the extension, and does not list it. A gateway may let only inference through.
async fn takes_binary(call: &ClientCall) -> Result<bool> {
    match call.fetch_json("/v2".into()).await {
        Ok(server) => {
            Ok(server["name"] == "kserve" || items(&server["extensions"]).any(|name| name == "binary_tensor_data"))
        }
        Err(failure)
            if matches!(failure.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Unauthenticated) =>
        {
            Err(failure)
        }
        Err(_) => Ok(false),
    }
}

fn write_request(Request { header, inputs, .. }: &Request, is_binary: bool) -> tensor::Result<HttpRequest> {
    let mut opening = json!({});
    if !header.id.is_empty() {
        opening["id"] = json!(header.id);
    }
    if !header.parameters.is_empty() {
        opening["parameters"] = parameters_json(&header.parameters)?;
    }
    if !header.outputs.is_empty() {
        let output = |name: &String| {
            let mut output = json!({ "name": name });
            if let Some(parameters) = header.output_parameters.get(name) {
                output["parameters"] = parameters_json(parameters)?;
            }
            if is_binary {
                output["parameters"]["binary_data"] = json!(true);
            }
            Ok(output)
        };
        opening["outputs"] = header.outputs.iter().map(output).collect::<tensor::Result<_>>()?;
    } else if is_binary {
        opening["parameters"]["binary_data_output"] = json!(true);
    }
    let (mut out, mut binaries) = (unclosed(&opening), Vec::new());
    out.extend(b"\"inputs\":[");
    for (index, (name, array)) in inputs.iter().enumerate() {
        let in_input = |error: tensor::Error| error.in_tensor("input", name);
        let datatype = type_of(array.dtype).map_err(in_input)?.code;
        out.extend((index > 0).then_some(b','));
        let mut tensor = json!({ "name": name, "datatype": datatype, "shape": array.shape[..] });
        if let Some(parameters) = header.input_parameters.get(name) {
            tensor["parameters"] = parameters_json(parameters).map_err(in_input)?;
        }
        if is_binary {
            let raw = raw_bytes(array);
            tensor["parameters"]["binary_data_size"] = json!(raw.len());
            out.extend(tensor.to_string().bytes());
            binaries.push(raw);
        } else {
            out.extend(unclosed(&tensor));
            out.extend(b"\"data\":");
            let writer = ElementWriter::new(array, StringForm::Text);
            writer.and_then(|mut writer| writer.write(&mut out, &[array.count()])).map_err(in_input)?;
            out.push(b'}');
        }
    }
    out.extend(b"]}");
    let json_bytes = out.len();
    let content_type = if binaries.is_empty() { JSON } else { HeaderValue::from_static("application/octet-stream") };
    let mut post = HttpRequest::post(model_path(ROOT, header, "/infer"), content_type, [Bytes::from(out)]);
    if !binaries.is_empty() {
        post.headers.insert(JSON_LENGTH, json_bytes.into());
        post.body.get_or_insert_default().extend(binaries);
    }
    post.aligned_at = |headers| json_length(headers).ok().flatten().unwrap_or(0);
    Ok(post)
}

/// An object's text, ready for one more member.
fn unclosed(object: &serde_json::Value) -> Vec<u8> {
    let mut text = object.to_string().into_bytes();
    text.pop();
    text.extend((text.len() > 1).then_some(b','));
    text
}

fn read_reply(RawReply { mut headers, body }: RawReply, allowance: &mut Allowance) -> Result<Answer> {
    let json_bytes = json_length(&headers)?.unwrap_or(body.len());
    headers.remove(JSON_LENGTH);
    let (json, mut binary) =
        body.split_at_checked(json_bytes).ok_or_else(|| invalid!("it is shorter than its JSON"))?;
    unblocking(json_bytes, || {
        let [model, version, id, parameters, tensors] =
            Value::document(json)?.fields(["model_name", "model_version", "id", "parameters", "outputs"])?;
        let text = |value: Option<Value>| value.map_or(Ok(String::new()), |value| value.text().map(Into::into));
        let header = Header {
            model: text(model)?,
            version: Some(text(version)?).filter(|version| !version.is_empty()).map(Version::Text),
            id: text(id)?,
            // MLServer passes on whatever a model puts there.
            parameters: read_parameters(parameters, Vec::new(), allowance)?,
            ..Header::default()
        };
        let tensors = tensors.ok_or_else(|| invalid!("it has no \"outputs\""))?.items()?;
        let outputs = tensors.into_iter().map(|tensor| read_input(tensor, &body, &mut binary, allowance));
        let outputs: Arrays = outputs.collect::<Result<_>>()?;
        Ok(Answer { header, outputs, metadata: headers })
    })
}
