//! TensorFlow Serving's REST API for inference.

use bytes::Bytes;
use foldhash::HashSet;
use http::HeaderMap;
use indexmap::IndexMap;

use super::examples::{self, Examples, Verdicts};
use super::fingerprint;
use crate::codec::Header;
use crate::codec::examples::{Column as Feature, ExampleWriter};
use crate::json::{
    Allowance, Column, ElementWriter, Guess, Members, StringForm, Value, ValueType, guess_dtype, read_parameters,
    write_float, write_string, write_text,
};
use crate::protocols::common::RequestContext;
use crate::protocols::common::http::{JSON, Response, Target, reading_cost, with_type, writing_cost};
use crate::scheduler::{Method, Signature};
use crate::tensor::{self, Array, Arrays, DType, Data, MAX_RANK, Shape, invalid};
use crate::transport::{Result, Status, offload};

/// What a lone tensor is called when the model declares no inputs.
pub const UNNAMED_INPUT: &str = "input";
/// Writing a score as JSON takes about as long as copying so many bytes.
const SCORE_COST: usize = 256;

/// The top level of a body.
pub struct Request<'a> {
    instances: Option<Value<'a>>,
    inputs: Option<Value<'a>>,
    pub header: Header,
}

impl<'a> Request<'a> {
    pub fn read(body: &'a [u8], allowance: &mut Allowance) -> Result<Self> {
        let ([instances, inputs, signature, parameters], others) =
            Value::document(body)?.fields_and_others(["instances", "inputs", "signature_name", "parameters"])?;
        Ok(Self { instances, inputs, header: read_header(signature, parameters, others, allowance)? })
    }

    /// `dtype_of` gives an input's declared dtype, and `lone_name` names a tensor that has no key.
    pub fn read_inputs<'n>(
        &self,
        dtype_of: impl Fn(&str) -> Option<DType>,
        lone_name: impl FnOnce() -> tensor::Result<&'n str>,
        allowance: &mut Allowance,
    ) -> Result<Arrays> {
        let tensors = match (self.instances, self.inputs) {
            (Some(rows), None) if rows.is_list_of_records() => return read_rows(rows, dtype_of, allowance),
            (Some(rows), None) if rows.value_type() != ValueType::List => {
                return Err(rows.expected("a list of instances").into());
            }
            (None, Some(columns)) if columns.is_record() => columns.members()?,
            (Some(lone), None) | (None, Some(lone)) => vec![(lone_name()?.to_owned().into(), lone)],
            _ => return Err(Status::invalid_argument("the body needs either \"instances\" or \"inputs\"")),
        };
        let mut inputs = Arrays::new();
        for (name, value) in tensors {
            let mut column = Column::declared_or(dtype_of(&name), || guess_dtype(value));
            let shape = column.push(&name, value, allowance)?;
            if self.instances.is_some() && shape[0] == 0 {
                return Err(Status::invalid_argument("\"instances\" is empty"));
            }
            inputs.push((name.into_owned(), column.into_array(shape)?));
        }
        Ok(inputs)
    }
}

fn read_header<'a>(
    signature: Option<Value>,
    parameters: Option<Value<'a>>,
    others: Members<'a>,
    allowance: &mut Allowance,
) -> Result<Header> {
    let signature = signature.map(Value::text).transpose()?.unwrap_or_default().into();
    Ok(Header { signature, parameters: read_parameters(parameters, others, allowance)?, ..Header::default() })
}

/// Its tensors are lists or plain values, never objects.
pub fn claims(_: &HeaderMap, body: &[u8]) -> bool {
    match Value::document(body).ok().and_then(|body| body.first_of(&["instances", "examples", "inputs"])) {
        Some(("inputs", inputs)) => inputs.first_member().map_or(!inputs.is_record(), |first| !first.is_record()),
        other => other.is_some(),
    }
}

pub async fn predict(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let request = offload(body.len(), || Request::read(&body, &mut context.allowance())).await?;
    let model = context.address(target.find(&context.host))?;
    let declared = model.signature(&request.header.signature)?;
    let inputs = offload(reading_cost(body.len()), || {
        request.read_inputs(|name| declared.input(name)?.dtype, || lone_name(declared), &mut context.allowance())
    })
    .await?;
    let write = if request.instances.is_some() { write_rows } else { write_columns };
    // An optional output may be absent, and the other would then lose its name.
    let may_be_bare = declared.outputs.as_ref().is_none_or(|specs| specs.len() == 1);
    if fingerprint::is_wanted(&context.origin.headers) {
        let outputs = fingerprint::of(declared.output_specs().map(|spec| (&*spec.name, spec.dtype)));
        context.origin.reply_headers.lock().insert(fingerprint::HEADER, outputs);
    }
    let header = request.header;
    drop(body);
    let outputs = context.infer(&model, header, inputs).await?;
    Ok(with_type(offload(writing_cost(&outputs), || write(&outputs, may_be_bare)).await?, JSON))
}

pub async fn on_examples(
    method: Method,
    context: &mut RequestContext,
    target: Target,
    body: Bytes,
) -> Result<Response> {
    let model = context.address(target.find(&context.host))?;
    let (header, shared, each) =
        offload(reading_cost(body.len()), || read_examples(&body, &mut context.allowance())).await?;
    let examples = Examples { context: &shared, each: each.iter().map(Vec::as_slice).collect() };
    let verdicts = examples::run(context, &model, method, header, &examples).await?;
    let numbers = match verdicts {
        Verdicts::Classes { classes, .. } => each.len() * classes,
        Verdicts::Values(_) => each.len(),
    };
    let results = offload(numbers * SCORE_COST, || write_results(&verdicts, each.len())).await?;
    Ok(with_type(results, JSON))
}

fn write_results(verdicts: &Verdicts, count: usize) -> tensor::Result<Vec<u8>> {
    let mut out = b"{\"results\":[".to_vec();
    for example in 0..count {
        out.extend((example > 0).then_some(b','));
        if let Verdicts::Values(values) = verdicts {
            write_float(&mut out, values[example]);
            continue;
        }
        out.push(b'[');
        for (index, (label, score)) in verdicts.classes_of(example).into_iter().enumerate() {
            out.extend(if index > 0 { &b",["[..] } else { b"[" });
            write_string(&mut out, label, StringForm::TextOrWrapped)?;
            out.push(b',');
            write_float(&mut out, score);
            out.push(b']');
        }
        out.push(b']');
    }
    out.extend(b"]}");
    Ok(out)
}

/// The header, the context and the examples.
pub fn read_examples(body: &[u8], allowance: &mut Allowance) -> Result<(Header, Vec<u8>, Vec<Vec<u8>>)> {
    let ([signature, parameters, context, examples], others) =
        Value::document(body)?.fields_and_others(["signature_name", "parameters", "context", "examples"])?;
    let (examples, mut floats) = (examples.ok_or_else(|| invalid!("the body needs \"examples\""))?, HashSet::default());
    examples.for_each_item(|example| note_float_features(example, &mut floats, allowance))?;
    context.map(|context| note_float_features(context, &mut floats, allowance)).transpose()?;
    let context = context.map(|context| read_example(context, &floats, allowance)).transpose()?.unwrap_or_default();
    let mut each = Vec::new();
    examples.for_each_item(|example| {
        each.push(read_example(example, &floats, allowance)?);
        Ok::<_, Status>(())
    })?;
    Ok((read_header(signature, parameters, others, allowance)?, context, each))
}

/// A number with a point makes its feature a float in all examples, since JavaScript writes 2.0 as `2`.
fn note_float_features(example: Value, floats: &mut HashSet<String>, allowance: &mut Allowance) -> Result<()> {
    for (name, value) in example.members()? {
        if guess_dtype(value) == Some(DType::Float64) && !floats.contains(&*name) {
            allowance.hold(name.len() + 2 * size_of::<String>())?;
            floats.insert(name.into_owned());
        }
    }
    Ok(())
}

/// A feature is one value or a list of them.
fn read_example(example: Value, floats: &HashSet<String>, allowance: &mut Allowance) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for (name, value) in example.members()? {
        let mut array = None;
        if let Some(dtype) = guess_dtype(value).filter(|_| value.value_type() != ValueType::Null) {
            let is_float = matches!(dtype, DType::Int64 | DType::Float64) && floats.contains(&*name);
            // An Example has no wider float.
            let mut column = Column::guessed(if is_float { DType::Float32 } else { dtype });
            let shape = column.push(&name, value, allowance)?;
            if shape.len() > 1 {
                return Err(value.expected("one value or a flat list").in_tensor("feature", &name).into());
            }
            array = Some(column.into_array(shape)?);
        }
        members.push((name, array));
    }
    let mut features = Vec::new();
    for (name, array) in &members {
        let mut feature = Feature::new(name.to_string());
        match array.as_ref().map(|array| (array.dtype, &array.data)) {
            None => {}
            Some((_, Data::Strings(strings))) => feature.push_strings(&strings.iter().collect::<Vec<_>>())?,
            Some((DType::Bool, Data::Numbers(bytes))) => {
                bytes.iter().try_for_each(|&byte| feature.push_numbers(DType::Int64, &i64::from(byte).to_le_bytes()))?
            }
            Some((dtype, Data::Numbers(bytes))) => feature.push_numbers(dtype, bytes)?,
        }
        feature.end_row(0);
        features.push(feature);
    }
    // prost would leave out the value of an empty feature, and TensorFlow's parser needs it.
    let example = ExampleWriter::new(&features)?.next_row()?.to_vec();
    allowance.hold(example.len() + 2 * size_of::<Vec<u8>>())?;
    Ok(example)
}

pub fn lone_name(signature: &Signature) -> tensor::Result<&str> {
    let Some(specs) = &signature.inputs else { return Ok(UNNAMED_INPUT) };
    let mut candidates = specs.values().filter(|spec| !spec.optional || specs.len() == 1);
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => Ok(&only.name),
        _ => Err(invalid!("the model has {} inputs, so each must be given by name", specs.len())),
    }
}

/// Each row is an object with one value for each input.
fn read_rows(rows: Value, dtype_of: impl Fn(&str) -> Option<DType>, allowance: &mut Allowance) -> Result<Arrays> {
    let (mut dtypes, mut count) = (IndexMap::<String, Guess>::new(), 0);
    rows.for_each_item(|row| {
        let members = row.members()?;
        if count == 0 {
            dtypes.extend(members.iter().map(|(name, _)| (name.to_string(), Guess::default())));
        }
        if members.len() != dtypes.len() || members.iter().any(|(name, _)| !dtypes.contains_key(&**name)) {
            return Err(invalid!("instance {count} does not have the same keys as the first"));
        }
        members.into_iter().for_each(|(name, value)| dtypes[&*name].add(value));
        count += 1;
        Ok(())
    })?;

    let column = |name, guess: &Guess| Column::declared_or(dtype_of(name), || guess.dtype());
    let mut columns: IndexMap<&str, (Column, Option<Shape>)> =
        dtypes.iter().map(|(name, guess)| (&**name, (column(name, guess), None))).collect();
    rows.for_each_item(|row| {
        row.members()?.into_iter().try_for_each(|(name, value)| {
            let (column, first_shape) = &mut columns[&*name];
            let shape = column.push(&name, value, allowance)?;
            match first_shape.get_or_insert_with(|| shape.clone()) {
                first if *first == shape && shape.len() < MAX_RANK => Ok(()),
                first if *first == shape => Err(invalid!("input {name:?} has a rank above {MAX_RANK}").into()),
                first => Err(Status::from(invalid!("input {name:?} is ragged: its rows are {first:?} and {shape:?}"))),
            }
        })
    })?;
    let arrays = columns.into_iter().map(|(name, (column, row_shape))| {
        Ok((name.to_owned(), column.into_array([count].into_iter().chain(row_shape.unwrap_or_default()).collect())?))
    });
    arrays.collect()
}

fn writers(outputs: &Arrays) -> tensor::Result<Vec<ElementWriter<'_>>> {
    let form = |name: &str| if name.ends_with("_bytes") { StringForm::Wrapped } else { StringForm::TextOrWrapped };
    let writers = outputs
        .iter()
        .map(|(name, array)| ElementWriter::new(array, form(name)).map_err(|error| error.in_tensor("output", name)));
    writers.collect()
}

/// Writes the part of each output that lies under `skipped` dimensions.
fn write_record(
    out: &mut Vec<u8>,
    outputs: &Arrays,
    writers: &mut [ElementWriter],
    skipped: usize,
    may_be_bare: bool,
) -> tensor::Result<()> {
    if let ([(_, only)], [writer], true) = (&outputs[..], &mut *writers, may_be_bare) {
        return writer.write(out, &only.shape[skipped..]);
    }
    out.push(b'{');
    for (index, ((name, array), writer)) in outputs.iter().zip(writers).enumerate() {
        out.extend((index > 0).then_some(b','));
        write_text(out, name);
        out.push(b':');
        writer.write(out, &array.shape[skipped..])?;
    }
    out.push(b'}');
    Ok(())
}

fn write_columns(outputs: &Arrays, may_be_bare: bool) -> tensor::Result<Vec<u8>> {
    let mut out = b"{\"outputs\":".to_vec();
    write_record(&mut out, outputs, &mut writers(outputs)?, 0, may_be_bare)?;
    out.push(b'}');
    Ok(out)
}

fn write_rows(outputs: &Arrays, may_be_bare: bool) -> tensor::Result<Vec<u8>> {
    let rows_of = |array: &Array| array.shape.first().copied();
    let rows = outputs.first().and_then(|(_, first)| rows_of(first));
    if let Some((name, array)) = outputs.iter().find(|(_, array)| rows.is_none() || rows_of(array) != rows) {
        return Err(invalid!(
            "the row format needs outputs with equal first dimensions, but {name:?} is {}; send \"inputs\" instead",
            array.described()
        ));
    }
    let (mut out, mut writers) = (b"{\"predictions\":[".to_vec(), writers(outputs)?);
    for row in 0..rows.unwrap_or(0) {
        out.extend((row > 0).then_some(b','));
        write_record(&mut out, outputs, &mut writers, 1, may_be_bare)?;
    }
    out.extend(b"]}");
    Ok(out)
}
