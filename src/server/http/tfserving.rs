//! TensorFlow Serving's REST API.

use std::collections::BTreeMap;

use http::Response;
use indexmap::IndexMap;
use serde_json::json;

use super::{JSON, Target, V1Fields, json_reply, with_type, writing_cost};
use crate::codec::{Header, Version};
use crate::rpc::{Array, Arrays, Body, Protocol, Result, Status, unblocking};
use crate::schema::tfserving::tensorflow::TensorInfo;
use crate::schema::tfserving::tensorflow::tensor_info::Encoding;
use crate::server::exchange::Exchange;
use crate::server::grpc::tfserving::{available_versions, signature_defs};
use crate::server::json::{Allowance, Column, ElementWriter, Kind, StringForm, Value, guess_dtype, write_text};
use crate::server::{Signature, State};
use crate::tensor::{self, DType, MAX_RANK, Shape, invalid};

/// What a lone tensor is called when the model declares no inputs.
const UNNAMED_INPUT: &str = "input";

pub(super) async fn predict(
    exchange: &mut Exchange,
    target: &Target<'_>,
    fields: &V1Fields<'_>,
    body_size: usize,
) -> Result<Response<Body>> {
    let model = exchange.address(target.find(&exchange.state))?;
    let signature = fields.signature_name.map(Value::text).transpose()?.unwrap_or_default().into_owned();
    let declared = model.signature(&signature)?;
    let inputs = unblocking(body_size, || read_inputs(fields, declared, &mut exchange.allowance()))?;
    let outputs =
        exchange.infer(&model, Protocol::TfServing, Header { signature, ..Header::default() }, inputs).await?;
    let write = if fields.instances.is_some() { write_rows } else { write_columns };
    Ok(with_type(unblocking(writing_cost(&outputs), || write(&outputs))?, JSON))
}

pub fn read_inputs(fields: &V1Fields, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    let tensors = match (fields.instances, fields.inputs) {
        (Some(rows), None) if rows.is_list_of_records() => return read_rows(rows, signature, allowance),
        (Some(rows), None) if rows.kind() != Kind::List => return Err(rows.expected("a list of instances").into()),
        (None, Some(columns)) if columns.is_record() => columns.members()?,
        (Some(lone), None) | (None, Some(lone)) => vec![(lone_name(signature)?.into(), lone)],
        _ => return Err(Status::invalid_argument("the body needs either \"instances\" or \"inputs\"")),
    };
    let mut inputs = Arrays::new();
    for (name, value) in tensors {
        if signature.inputs.is_some() && signature.input(&name).is_none() {
            value.check()?;
            continue;
        }
        let mut column = Column::new(declared_dtype(signature, &name).or_else(|| guess_dtype(value)).unwrap_or(FLOAT));
        let shape = column.push(&name, value, allowance)?;
        if fields.instances.is_some() && shape[0] == 0 {
            return Err(Status::invalid_argument("\"instances\" is empty"));
        }
        inputs.push((name.into_owned(), column.into_array(shape)?));
    }
    Ok(inputs)
}

const FLOAT: DType = DType::Float32;

fn declared_dtype(signature: &Signature, name: &str) -> Option<DType> {
    signature.input(name)?.dtype
}

fn lone_name(signature: &Signature) -> tensor::Result<&str> {
    let Some(specs) = &signature.inputs else { return Ok(UNNAMED_INPUT) };
    let mut candidates = specs.iter().filter(|spec| !spec.optional || specs.len() == 1);
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => Ok(&only.name),
        _ => Err(invalid!("the model has {} inputs, so each must be given by name", specs.len())),
    }
}

/// Each row is an object with one value for each input.
fn read_rows(rows: Value, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    let (mut dtypes, mut count) = (IndexMap::<String, Option<DType>>::new(), 0);
    rows.for_each_item(|row| {
        let members = row.members()?;
        if count == 0 {
            dtypes.extend(members.iter().map(|(name, _)| (name.to_string(), None)));
        }
        if members.len() != dtypes.len() || members.iter().any(|(name, _)| !dtypes.contains_key(&**name)) {
            return Err(invalid!("instance {count} does not have the same keys as the first"));
        }
        for (name, value) in members {
            // A later row may hold the first number that is not an integer.
            let dtype = &mut dtypes[&*name];
            if matches!(dtype, None | Some(DType::Int64)) {
                *dtype = guess_dtype(value).filter(|&found| dtype.is_none() || found == FLOAT).or(*dtype);
            }
        }
        count += 1;
        Ok(())
    })?;

    let column = |name, guess: &Option<DType>| Column::new(declared_dtype(signature, name).or(*guess).unwrap_or(FLOAT));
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

/// Writes the part of each output that lies under `skipped` dimensions: bare if there is one output.
fn write_record(
    out: &mut Vec<u8>,
    outputs: &Arrays,
    writers: &mut [ElementWriter],
    skipped: usize,
) -> tensor::Result<()> {
    if let ([(_, only)], [writer]) = (&outputs[..], &mut *writers) {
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

fn write_columns(outputs: &Arrays) -> tensor::Result<Vec<u8>> {
    let mut out = b"{\"outputs\":".to_vec();
    write_record(&mut out, outputs, &mut writers(outputs)?, 0)?;
    out.push(b'}');
    Ok(out)
}

fn write_rows(outputs: &Arrays) -> tensor::Result<Vec<u8>> {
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
        write_record(&mut out, outputs, &mut writers, 1)?;
    }
    out.extend(b"]}");
    Ok(out)
}

pub(super) fn status(state: &State, target: &Target) -> Result<Response<Body>> {
    let wanted = target.version.as_ref().map(Version::number).transpose()?;
    let statuses = available_versions(state, &target.name, wanted)?.into_iter().map(|version| {
        let status = json!({ "error_code": "OK", "error_message": "" });
        json!({ "version": version.to_string(), "state": "AVAILABLE", "status": status })
    });
    Ok(json_reply(json!({ "model_version_status": statuses.collect::<Vec<_>>() })))
}

pub(super) fn metadata(state: &State, target: &Target) -> Result<Response<Body>> {
    let model = target.find(state)?;
    let infos = |infos: BTreeMap<String, TensorInfo>| -> serde_json::Value {
        infos.into_iter().map(|(name, info)| (name, describe(&info))).collect()
    };
    let signatures = signature_defs(&model).into_iter().map(|(name, signature)| {
        let (inputs, outputs) = (infos(signature.inputs), infos(signature.outputs));
        (name, json!({ "inputs": inputs, "outputs": outputs, "method_name": signature.method_name, "defaults": {} }))
    });
    Ok(json_reply(json!({
        "model_spec": { "name": target.name, "signature_name": "", "version": model.version.to_string() },
        "metadata": { "signature_def": { "signature_def": signatures.collect::<serde_json::Value>() } },
    })))
}

fn describe(info: &TensorInfo) -> serde_json::Value {
    let shape = info.tensor_shape.clone().unwrap_or_default();
    let dims: Vec<_> = shape.dim.iter().map(|dim| json!({ "size": dim.size.to_string(), "name": dim.name })).collect();
    let name = if let Some(Encoding::Name(name)) = &info.encoding { name } else { "" };
    let shape = json!({ "dim": dims, "unknown_rank": shape.unknown_rank });
    json!({ "dtype": info.dtype().as_str_name(), "tensor_shape": shape, "name": name })
}
