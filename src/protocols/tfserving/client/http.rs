//! TensorFlow Serving's REST API. Its replies have no dtypes, and no name for a lone output, so
//! those come from the model's metadata.

use bytes::Bytes;
use http::HeaderMap;

use super::replies::{classes, dtype_of, examples_of, is_callable, method_of};
use crate::client::{ClientCall, HttpRequest};
use crate::codec::Header;
use crate::json::{
    Allowance, Column, ElementWriter, StringForm, Value, guess_dtype, write_float, write_string, write_text,
};
use crate::protocols::common::client::{
    Answer, DEFAULT_SIGNATURE, Description, MetadataCache, Remote, RemoteFuture, Request, Signature, TensorSpec,
    model_path, parameters_json, ready_if, unsendable,
};
use crate::protocols::common::http::{JSON, writing_cost};
use crate::protocols::tfserving::metadata::SIGNATURE_DEF;
use crate::protocols::tfserving::{PREDICT, fingerprint};
use crate::scheduler::Method;
use crate::schema::tfserving::tensorflow::feature::Kind as FeatureList;
use crate::schema::tfserving::tensorflow::{DataType, Example};
use crate::tensor::{self, Arrays, DType, invalid};
use crate::transport::grpc::{Message, RawReply};
use crate::transport::{Code, Lease, Number, Result, Status, status, unblocking};

const ROOT: &str = "/v1/models";
/// What a lone output is called when the model declares none.
const UNNAMED_OUTPUT: &str = "output";

#[derive(Default)]
pub struct OverHttp {
    signatures: MetadataCache<Vec<Signature>>,
}

impl OverHttp {
    async fn declared_outputs(&self, call: &ClientCall, model: &Header, is_stale: bool) -> Result<Vec<TensorSpec>> {
        let (key, fetch) = (model_path(ROOT, model, ""), signatures(call, model));
        let known = match is_stale {
            true => self.signatures.refresh(&key, fetch).await,
            false => self.signatures.get(&key, fetch).await,
        };
        let signatures = match known {
            // A gateway may let only predictions through. If the model is missing, that call will say so.
            Err(failure) if matches!(failure.code(), Code::NotFound | Code::Unimplemented) => return Ok(Vec::new()),
            found => found?,
        };
        let is_called = |found: &&Signature| match &*model.signature {
            "" => found.name == DEFAULT_SIGNATURE || signatures.len() == 1,
            name => found.name == name,
        };
        Ok(signatures.iter().find(is_called).map(|found| found.outputs.clone()).unwrap_or_default())
    }
}

impl Remote for OverHttp {
    fn predict<'a>(&'a self, call: &'a ClientCall, mut request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            // The protobuf request has no field for these.
            let parameters = std::mem::take(&mut request.header.parameters);
            request.check(PREDICT.format)?;
            request.header.parameters = parameters;
            let body = unblocking(writing_cost(&request.inputs), || write_inputs(&request)).map_err(unsendable)?;
            let declared = self.declared_outputs(call, &request.header, false).await?;
            let RawReply { headers, body } = post(call, &request.header, ":predict", body).await?;
            let read = |declared: &[TensorSpec]| {
                let read = || read_outputs(&body, declared, &mut Allowance::new(call.limit(), &mut Lease::default()));
                unblocking(body.len(), read).map_err(status::unreadable)
            };
            let mut outputs = read(&declared);
            if !is_current(&declared, &headers, &outputs, &request.header.outputs)
                && let Ok(fresh) = self.declared_outputs(call, &request.header, true).await
                && fresh != declared
            {
                outputs = read(&fresh);
            }
            Answer { header: Header::default(), outputs: outputs?, metadata: headers }.pick(&request.header.outputs)
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        Box::pin(async {
            match (&*model.model, &model.label) {
                // Upstream has no probe, and listens only once its models are loaded. Our server has this one.
                ("", _) => match call.fetch(HttpRequest::get("/v2/health/ready")).await {
                    Err(failure) if matches!(failure.code(), Code::NotFound | Code::InvalidArgument) => Ok(()),
                    probed => probed.map(drop),
                },
                (_, Some(_)) => signatures(call, model).await.map(drop),
                (_, None) => ready_if(!available_versions(call, model).await?.is_empty(), model),
            }
        })
    }

    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        Box::pin(async {
            let (name, signatures) = (model.model.clone(), signatures(call, model).await?);
            let versions = available_versions(call, &Header { model: name.clone(), ..Header::default() }).await?;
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
            let reply = post(call, &request.header, &format!(":{}", method.name()), write_examples(&request)?).await?;
            let outputs = read_results(method, &reply.body, &mut Allowance::new(call.limit(), &mut Lease::default()));
            let outputs = outputs.map_err(status::unreadable)?;
            Ok(Answer { header: Header::default(), outputs, metadata: reply.headers })
        })
    }
}

/// Whether a reply looks as if the model still has the `declared` outputs. Only our server says so for certain.
fn is_current(declared: &[TensorSpec], headers: &HeaderMap, outputs: &Result<Arrays>, wanted: &[String]) -> bool {
    if let Some(stated) = headers.get(fingerprint::HEADER) {
        return *stated == fingerprint::of(declared.iter().map(|spec| (&*spec.name, spec.dtype)));
    }
    outputs.as_ref().is_ok_and(|outputs| {
        let is_declared = |(name, _): &(String, _)| declared.iter().any(|spec| spec.name == *name);
        (declared.is_empty() || outputs.iter().all(is_declared))
            && wanted.iter().all(|name| outputs.iter().any(|(found, _)| found == name))
    })
}

async fn post(call: &ClientCall, model: &Header, verb: &str, body: Vec<u8>) -> Result<RawReply> {
    call.fetch(HttpRequest::post(model_path(ROOT, model, verb), JSON, [Bytes::from(body)])).await
}

async fn available_versions(call: &ClientCall, model: &Header) -> Result<Vec<String>> {
    let reply = call.fetch_json(model_path(ROOT, model, "")).await?;
    let statuses = reply["model_version_status"].as_array().into_iter().flatten();
    let available = statuses.filter(|status| status["state"] == "AVAILABLE");
    Ok(available.filter_map(|status| Some(int64(&status["version"])?.to_string())).collect())
}

async fn signatures(call: &ClientCall, model: &Header) -> Result<Vec<Signature>> {
    let reply = call.fetch_json(model_path(ROOT, model, "/metadata")).await?;
    let spec = |(name, info): (&String, &serde_json::Value)| {
        let shape = Some(&info["tensor_shape"]).filter(|shape| shape["unknown_rank"] != true);
        let dims = shape.and_then(|shape| shape["dim"].as_array());
        TensorSpec {
            name: name.clone(),
            dtype: info["dtype"].as_str().and_then(DataType::from_str_name).and_then(dtype_of),
            shape: dims.map(|dims| dims.iter().map(|dim| int64(&dim["size"]).unwrap_or(-1)).collect()),
        }
    };
    let specs = |infos: &serde_json::Value| infos.as_object().into_iter().flatten().map(spec).collect();
    let definitions = reply["metadata"][SIGNATURE_DEF][SIGNATURE_DEF].as_object().into_iter().flatten();
    let signature = |(name, definition): (&String, &serde_json::Value)| Signature {
        name: name.clone(),
        method: method_of(definition["method_name"].as_str().unwrap_or_default()),
        inputs: specs(&definition["inputs"]),
        outputs: specs(&definition["outputs"]),
    };
    Ok(definitions.filter(|(name, _)| is_callable(name)).map(signature).collect())
}

/// Protobuf's JSON quotes one.
fn int64(value: &serde_json::Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

/// Opens the body, and its member `key`.
fn opening(model: &Header, key: &str) -> Vec<u8> {
    let mut out = b"{".to_vec();
    if !model.signature.is_empty() {
        out.extend(b"\"signature_name\":");
        write_text(&mut out, &model.signature);
        out.push(b',');
    }
    write_text(&mut out, key);
    out.push(b':');
    out
}

fn write_inputs(request: &Request) -> tensor::Result<Vec<u8>> {
    let mut out = opening(&request.header, "inputs");
    out.push(b'{');
    for (index, (name, array)) in request.inputs.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_text(&mut out, name);
        out.push(b':');
        let written = match array.shape.split_last() {
            Some((_, outer)) if outer.contains(&0) => Err(invalid!("JSON lists cannot nest as {}", array.described())),
            _ => ElementWriter::new(array, StringForm::TextOrWrapped)
                .and_then(|mut writer| writer.write(&mut out, &array.shape)),
        };
        written.map_err(|error| error.in_tensor("input", name))?;
    }
    out.push(b'}');
    if !request.header.parameters.is_empty() {
        out.extend(format!(",\"parameters\":{}", parameters_json(&request.header.parameters)?).bytes());
    }
    out.push(b'}');
    Ok(out)
}

fn read_outputs(body: &[u8], declared: &[TensorSpec], allowance: &mut Allowance) -> Result<Arrays> {
    let [outputs] = Value::document(body)?.fields(["outputs"])?;
    let outputs = outputs.ok_or_else(|| invalid!("it has no \"outputs\""))?;
    let tensors = match declared {
        _ if outputs.is_record() => outputs.members()?,
        [only] => vec![(only.name.as_str().into(), outputs)],
        _ => vec![(UNNAMED_OUTPUT.into(), outputs)],
    };
    let mut arrays = Arrays::new();
    for (name, value) in tensors {
        let dtype = declared.iter().find(|spec| spec.name == name).and_then(|spec| spec.dtype);
        let mut column = Column::declared_or(dtype, || guess_dtype(value));
        let shape = column.push(&name, value, allowance)?;
        arrays.push((name.into_owned(), column.into_array(shape)?));
    }
    Ok(arrays)
}

fn write_examples(request: &Request) -> Result<Vec<u8>> {
    let mut out = opening(&request.header, "examples");
    write_list(&mut out, *b"[]", examples_of(request), |out, example| {
        let example: Example = Message::parse(Bytes::copy_from_slice(example))?;
        let features = example.features.unwrap_or_default().feature.into_iter();
        write_list(out, *b"{}", features.filter_map(|(name, feature)| Some((name, feature.kind?))), write_feature)
    })?;
    out.push(b'}');
    Ok(out)
}

fn write_feature(out: &mut Vec<u8>, (name, values): (String, FeatureList)) -> Result<()> {
    write_text(out, &name);
    out.push(b':');
    match values {
        FeatureList::BytesList(list) => write_list(out, *b"[]", list.value, |out, string| {
            Ok(write_string(out, &string, StringForm::TextOrWrapped)?)
        }),
        FeatureList::FloatList(list) => write_list(out, *b"[]", list.value, |out, number| {
            write_float(out, number);
            Ok(())
        }),
        FeatureList::Int64List(list) => write_list(out, *b"[]", list.value, |out, number| {
            out.extend(number.to_string().bytes());
            Ok(())
        }),
    }
}

fn write_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item)?;
    }
    out.push(close);
    Ok(())
}

fn read_results(method: Method, body: &[u8], allowance: &mut Allowance) -> Result<Arrays> {
    let [results] = Value::document(body)?.fields(["results"])?;
    let results = results.ok_or_else(|| invalid!("it has no \"results\""))?;
    let mut floats = |value| {
        let mut column = Column::new(DType::Float32);
        let shape = column.push("results", value, allowance)?;
        Ok::<_, Status>(column.into_array(shape)?)
    };
    if method == Method::Regress {
        return Ok(vec![("outputs".into(), floats(results)?)]);
    }
    let mut rows = Vec::new();
    results.for_each_item(|row| {
        let mut found = Vec::new();
        row.for_each_item(|pair| {
            let [label, score] = pair.items()?[..] else { return Err(pair.expected("a label and a score").into()) };
            let Some(Number::Float(score)) = floats(score)?.numbers().and_then(|mut numbers| numbers.next()) else {
                return Err(score.expected("a score").into());
            };
            found.push((label.text()?.into_owned(), score as f32));
            Ok::<_, Status>(())
        })?;
        rows.push(found);
        Ok::<_, Status>(())
    })?;
    classes(rows)
}
