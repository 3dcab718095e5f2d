//! Triton's `generate` and `generate_stream`: a plain JSON object in, and one out for each reply.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;

use super::extensions::refuse_sequences;
use crate::codec::Header;
use crate::json::{Allowance, Column, ElementWriter, StringForm, Value, ValueType, guess_dtype, write_text};
use crate::protocols::common::RequestContext;
use crate::protocols::common::http::{JSON, Response, Target, reading_cost, with_headers, with_type, writing_cost};
use crate::scheduler::{Model, Signature};
use crate::tensor::{Arrays, Shape, invalid};
use crate::transport::{Body, Result, Status, offload, status};

/// nginx would otherwise hold events back until its buffer is full.
const PROXY_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

struct Request {
    model: Arc<Model>,
    header: Header,
    inputs: Arrays,
    /// Of each reply: an object that lacks its closing brace.
    opening: String,
}

async fn read(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Request> {
    let model = context.address(target.find(&context.host))?;
    let (header, inputs) =
        offload(reading_cost(body.len()), || read_body(&body, model.signature("")?, &mut context.allowance())).await?;
    refuse_sequences(&header)?;
    let mut opening = json!({ "model_name": target.name, "model_version": model.version.to_string() });
    if !header.id.is_empty() {
        opening["id"] = header.id.clone().into();
    }
    let mut opening = opening.to_string();
    opening.pop();
    Ok(Request { model, header, inputs, opening })
}

/// A key is an input if the model declares it, and otherwise a parameter. Without a declaration,
/// the keys under `parameters` are parameters, and the others inputs.
pub fn read_body(body: &[u8], signature: &Signature, allowance: &mut Allowance) -> Result<(Header, Arrays)> {
    let (mut header, mut members) = (Header::default(), Vec::new());
    for (key, value) in Value::document(body)?.members()? {
        match &*key {
            _ if value.value_type() == ValueType::Null => {}
            "id" if signature.input("id").is_none() => header.id = value.text()?.into(),
            "parameters" => members.extend(value.members()?.into_iter().map(|(key, value)| (key, value, false))),
            _ => members.push((key, value, signature.inputs.is_none())),
        }
    }
    allowance.hold(members.len() * 2 * size_of::<(String, crate::tensor::Array)>())?;
    let (mut inputs, mut seen) = (Arrays::new(), foldhash::HashSet::default());
    for (key, value, is_undeclared_input) in members {
        if !seen.insert(key.clone()) {
            return Err(invalid!("{key:?} is given twice").into());
        }
        let spec = signature.input(&key);
        if spec.is_none() && !is_undeclared_input {
            let parameter = value.parameter().map_err(|error| error.in_tensor("the model declares no input", &key))?;
            header.parameters.insert(key.into(), parameter);
            continue;
        }
        let mut column = Column::declared_or(spec.and_then(|spec| spec.dtype), || guess_dtype(value));
        let nesting = column.push(&key, value, allowance)?;
        // A lone value or a flat list stands for one row of the declared rank.
        let rank = spec.and_then(|spec| spec.shape.as_ref()).map_or(1, Vec::len);
        let shape: Shape = std::iter::repeat_n(1, rank.saturating_sub(nesting.len())).chain(nesting).collect();
        inputs.push((key.into(), column.into_array(shape)?));
    }
    Ok((header, inputs))
}

/// An output of one element is that value, and any other a flat list.
async fn write_reply(out: &mut Vec<u8>, opening: &str, outputs: &Arrays) -> Result<()> {
    out.extend_from_slice(opening.as_bytes());
    offload(writing_cost(outputs), || {
        outputs.iter().try_for_each(|(name, array)| {
            out.push(b',');
            write_text(out, name);
            out.push(b':');
            let shape = [array.count()];
            let written = ElementWriter::new(array, StringForm::TextOrWrapped)
                .and_then(|mut writer| writer.write(out, if shape == [1] { &[] } else { &shape }));
            written.map_err(|error| status::unwritable(error.in_tensor("output", name)))
        })
    })
    .await?;
    out.push(b'}');
    Ok(())
}

pub async fn once(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let Request { model, header, inputs, opening } = read(context, target, body).await?;
    let mut out = Vec::new();
    write_reply(&mut out, &opening, &context.infer(&model, header, inputs).await?).await?;
    Ok(with_type(out, JSON))
}

/// A failure before the first reply has its HTTP status. A later one is the last event.
pub async fn as_events(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let Request { model, header, inputs, opening } = read(context, target, body).await?;
    let mut replies = context.hand_over().into_replies(model, header, inputs);
    let first = replies.next().await.transpose()?;
    let replies = stream::iter(first.map(Ok)).chain(replies);
    let events = stream::unfold(Some((replies, opening)), |state| async move {
        let (mut replies, opening) = state?;
        let (reply, mut event) = (replies.next().await?, b"data: ".to_vec());
        let written = async { write_reply(&mut event, &opening, &reply?).await }.await;
        if let Err(failure) = &written {
            event = format!("data: {}", json!({ "error": status::text(failure) })).into();
        }
        event.extend(b"\n\n");
        Some((Ok::<_, Status>(Frame::data(Bytes::from(event))), written.ok().map(|()| (replies, opening))))
    });
    let headers =
        [(CONTENT_TYPE, "text/event-stream; charset=utf-8"), (CACHE_CONTROL, "no-cache"), (PROXY_BUFFERING, "no")];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(with_headers(Body::stream(StreamBody::new(events), 0), headers))
}
