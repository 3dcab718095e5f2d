//! Triton's `generate` and `generate_stream`: a plain JSON object in, and one out for each reply.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::extensions::refuse_sequences;
use crate::codec::Header;
use crate::json::{Allowance, Column, ElementWriter, StringForm, Value, ValueType, guess_dtype, write_text};
use crate::protocols::common::http::{JSON, Response, Target, reading_cost, with_type, writing_cost};
use crate::protocols::common::{RequestContext, events};
use crate::scheduler::{Model, Signature};
use crate::tensor::{Arrays, Shape, invalid};
use crate::transport::{Result, Status, offload, status};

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
        let declared = spec.and_then(|spec| spec.shape.as_deref()).unwrap_or(&[None]);
        let flat = if nesting.len() <= 1 { spread(nesting.iter().product(), declared) } else { None };
        let ones = std::iter::repeat_n(1, declared.len().saturating_sub(nesting.len()));
        let shape = flat.unwrap_or_else(|| ones.chain(nesting).collect());
        inputs.push((key.into(), column.into_array(shape)?));
    }
    Ok((header, inputs))
}

/// The shape of a flat list: the last free dimension takes what the fixed ones leave, and other free ones are 1.
fn spread(count: usize, declared: &[Option<usize>]) -> Option<Shape> {
    let fixed = declared.iter().flatten().try_fold(1, |product: usize, size| product.checked_mul(*size))?;
    let mut shape: Shape = declared.iter().map(|size| size.unwrap_or(1)).collect();
    match declared.iter().rposition(Option::is_none) {
        Some(free) if count.checked_rem(fixed) == Some(0) => shape[free] = count / fixed,
        None if count == fixed => {}
        _ => return None,
    }
    Some(shape)
}

/// An output of one element is that value, and any other a flat list.
fn write_reply(out: &mut Vec<u8>, opening: &str, outputs: &Arrays) -> Result<()> {
    out.extend_from_slice(opening.as_bytes());
    for (name, array) in outputs {
        out.push(b',');
        write_text(out, name);
        out.push(b':');
        let shape = [array.count()];
        let written = ElementWriter::new(array, StringForm::TextOrWrapped)
            .and_then(|mut writer| writer.write(out, if shape == [1] { &[] } else { &shape }));
        written.map_err(|error| status::unwritable(error.in_tensor("output", name)))?;
    }
    out.push(b'}');
    Ok(())
}

pub async fn once(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let Request { model, header, inputs, opening } = read(context, target, body).await?;
    // In Triton, a decoupled model answers here too, as an LLM does when it is asked not to stream.
    let outputs = if model.is_streaming && model.config.is_some() {
        let replies = context.hand_over().into_replies(model, header, inputs);
        let replies: Vec<Arrays> = replies.map(|(reply, _)| reply).take(2).try_collect().await?;
        let not_one = |_| Status::internal("generate expects exactly 1 response of the model; use generate_stream");
        let [only] = replies.try_into().map_err(not_one)?;
        only
    } else {
        context.infer(&model, header, inputs).await?
    };
    let mut out = Vec::new();
    offload(writing_cost(&outputs), || write_reply(&mut out, &opening, &outputs)).await?;
    Ok(with_type(out, JSON))
}

pub async fn as_events(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let Request { model, header, inputs, opening } = read(context, target, body).await?;
    let replies = context.hand_over().into_replies(model, header, inputs);
    events::respond(replies, move |out, outputs| write_reply(out, &opening, outputs)).await
}
