//! Forms, multipart or URL-encoded, and the query of a URL.

use std::convert::Infallible;

use bytes::Bytes;
use foldhash::fast::RandomState;
use futures_util::{FutureExt, stream};
use indexmap::IndexMap;
use percent_encoding::percent_decode;

use super::json::{read_value, spec_of};
use super::rows::{Rows, fit_rows, stack};
use super::text;
use crate::codec::{Header, Parameter, check_entries};
use crate::json::{Allowance, Guess, Value, guess_dtype};
use crate::scheduler::{Signature, Spec};
use crate::tensor::{self, Array, Arrays, DType, Data, STRING_OVERHEAD, Shape, Strings, invalid};
use crate::transport::{Result, Status};

/// The query parameter that chooses among a model's signatures.
pub const SIGNATURE_KEY: &str = "signature_name";
/// What a field takes beside its name and value, as it is listed, grouped and made an array.
const FIELD_OVERHEAD: usize = 2 * (size_of::<Field>() + size_of::<(String, Array)>());

pub struct Field {
    pub name: String,
    pub value: Bytes,
    pub is_file: bool,
    pub charset: Option<String>,
}

fn add_field(fields: &mut Vec<Field>, field: Field, allowance: &mut Allowance) -> Result<()> {
    check_entries("fields in a form", fields.len() + 1)?;
    allowance.hold(FIELD_OVERHEAD + field.name.len() + field.charset.as_ref().map_or(0, String::len))?;
    fields.push(field);
    Ok(())
}

pub fn urlencoded_fields(text: &[u8], allowance: &mut Allowance) -> Result<Vec<Field>> {
    let decode = |part: &[u8]| {
        let spaced: Vec<u8> = part.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        percent_decode(&spaced).collect::<Vec<u8>>()
    };
    allowance.hold(2 * text.len())?;
    let mut fields = Vec::new();
    for pair in text.trim_ascii_end().split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let (name, value) = memchr::memchr(b'=', pair).map_or((pair, &[][..]), |at| (&pair[..at], &pair[at + 1..]));
        let not_text = |_| invalid!("the name {:?} is not UTF-8", String::from_utf8_lossy(&name[..name.len().min(64)]));
        let name = String::from_utf8(decode(name)).map_err(not_text)?;
        add_field(&mut fields, Field { name, value: decode(value).into(), is_file: false, charset: None }, allowance)?;
    }
    Ok(fields)
}

pub fn multipart_fields(body: Bytes, content_type: &[u8], allowance: &mut Allowance) -> Result<Vec<Field>> {
    let malformed = |error: multer::Error| invalid!("the multipart form is malformed: {error}");
    let boundary = multer::parse_boundary(String::from_utf8_lossy(content_type)).map_err(malformed)?;
    // multer copies the body, and hands out slices of its copy.
    allowance.hold(body.len())?;
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let read = async {
        let mut fields = Vec::new();
        while let Some(mut part) = parts.next_field().await.map_err(malformed)? {
            let name = part.name().ok_or_else(|| invalid!("a part of the form has no name in UTF-8"))?;
            // HTML's escapes for a name.
            let name = name.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n");
            // With the whole body at hand, a part is one chunk.
            let value = part.chunk().await.map_err(malformed)?.unwrap_or_default();
            // This is what a browser sends where no file was chosen.
            if part.file_name() != Some("") || !value.is_empty() {
                let (is_file, charset) = (part.file_name().is_some(), text::charset(part.content_type()));
                add_field(&mut fields, Field { name, value, is_file, charset }, allowance)?;
            }
        }
        Ok::<_, Status>(fields)
    };
    read.now_or_never().unwrap_or_else(|| Err(malformed(multer::Error::IncompleteStream).into()))
}

/// The call's parameters, and the same as fields.
pub fn read_query(query: &str, allowance: &mut Allowance) -> Result<(Header, Vec<Field>)> {
    let (mut header, mut fields) = (Header::default(), urlencoded_fields(query.as_bytes(), allowance)?);
    for Field { name, value, .. } in &mut fields {
        let text = str::from_utf8(value).map_err(|_| invalid!("parameter {name:?} is not UTF-8"))?;
        if name == SIGNATURE_KEY {
            header.signature = text.into();
            continue;
        }
        let parameter = parameter(text);
        if let Parameter::Text(unquoted) = &parameter {
            *value = unquoted.clone().into();
        }
        if header.parameters.insert(name.clone(), parameter).is_some() {
            return Err(invalid!("parameter {name:?} is given twice").into());
        }
    }
    Ok((header, fields))
}

/// What JSON would make of the text, so that a handler gets the same types from every dialect; or else the text.
fn parameter(text: &str) -> Parameter {
    match Value::document(text.as_bytes()).and_then(Value::parameter) {
        Ok(Parameter::Float(number)) if !number.is_finite() => Parameter::Text(text.into()),
        Ok(Parameter::Unset) | Err(_) => Parameter::Text(text.into()),
        Ok(parameter) => parameter,
    }
}

/// Each field is a row of the input that it names.
pub fn read_inputs(fields: Vec<Field>, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    let mut by_name = IndexMap::<&str, Vec<&Field>, RandomState>::default();
    fields.iter().for_each(|field| by_name.entry(&field.name).or_default().push(field));
    let mut inputs = Arrays::new();
    for (name, fields) in by_name {
        let spec = spec_of(signature, name)?;
        let array = match spec.and_then(|spec| spec.dtype) {
            Some(DType::String) => Some(read_strings(spec, &fields, allowance)?),
            None if !fields.iter().all(|field| holds_numbers(field)) => Some(read_strings(spec, &fields, allowance)?),
            dtype => read_numbers(name, spec, dtype, &fields, allowance)?,
        };
        inputs.extend(array.map(|array| (name.to_owned(), array)));
    }
    Ok(inputs)
}

fn holds_numbers(field: &Field) -> bool {
    let is_numeric = |value: Value| guess_dtype(value).is_some_and(|dtype| dtype != DType::String) && !value.is_null();
    !field.is_file && Value::document(&field.value).is_ok_and(|value| is_numeric(value) && value.check().is_ok())
}

fn read_strings(spec: Option<&Spec>, fields: &[&Field], allowance: &mut Allowance) -> Result<Array> {
    allowance.spend(fields.iter().map(|field| field.value.len() + STRING_OVERHEAD).sum())?;
    let mut strings = Strings::default();
    for Field { name, value, charset, .. } in fields {
        match spec {
            Some(spec) if spec.is_text => strings.push(&text::decode(name, value, charset.as_deref(), allowance)?),
            _ => strings.push(value),
        }
    }
    let shape = fit_rows(spec, stack(spec, fields.len(), Shape::new()));
    Ok(Array { dtype: DType::String, shape, data: Data::Strings(strings) })
}

fn read_numbers(
    name: &str,
    spec: Option<&Spec>,
    dtype: Option<DType>,
    fields: &[&Field],
    allowance: &mut Allowance,
) -> Result<Option<Array>> {
    let values =
        fields.iter().map(|field| as_json(&field.value, dtype).map_err(|error| error.in_tensor("input", name)));
    let values = values.collect::<tensor::Result<Vec<_>>>()?;
    // A lone list may be all of the input.
    if let [only] = values[..]
        && only.rank() > 0
    {
        return read_value(name, spec, only, allowance);
    }
    let mut guess = Guess::default();
    values.iter().for_each(|&value| guess.add(value));
    let mut rows = Rows::new(name, spec, guess);
    values.iter().enumerate().try_for_each(|(row, &value)| rows.push(row, value, allowance))?;
    Ok(rows.finish(values.len(), allowance)?.map(|array| Array { shape: fit_rows(spec, array.shape), ..array }))
}

/// An empty field is null. Python writes `True`, `nan` and `inf`, and a checkbox `on`.
fn as_json(text: &[u8], dtype: Option<DType>) -> tensor::Result<Value<'_>> {
    match (text.trim_ascii(), dtype) {
        (b"", _) => Ok(Value::NULL),
        (b"True" | b"1" | b"on", Some(DType::Bool)) => Value::document(b"true"),
        (b"False" | b"0" | b"off", Some(DType::Bool)) => Value::document(b"false"),
        (b"nan", Some(_)) => Ok(Value::NULL),
        (b"inf", Some(_)) => Value::document(b"Infinity"),
        (b"-inf", Some(_)) => Value::document(b"-Infinity"),
        _ => Value::document(text),
    }
}
