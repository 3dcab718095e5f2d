//! Decides whether a body is JSON, a form or a file, and reads it.

use bytes::Bytes;
use encoding_rs::Encoding;

use super::form::{self, Field};
use super::{json, text};
use crate::json::{Allowance, Column};
use crate::protocols::tfserving::http::UNNAMED_INPUT;
use crate::scheduler::{Signature, Spec};
use crate::tensor::{Array, Arrays, DType, Error, invalid};
use crate::transport::{Result, without_bom};

/// How much of a body shows what it is.
const SNIFFED_BYTES: usize = 512;

pub struct Request {
    pub inputs: Arrays,
    /// How many, if the body is a list of records.
    pub records: Option<usize>,
}

enum Kind {
    Json,
    UrlEncoded,
    Multipart,
    File,
}

/// `query` has the fields of the URL.
pub fn read_request(
    body: Bytes,
    content_type: &[u8],
    mut query: Vec<Field>,
    signature: &Signature,
    allowance: &mut Allowance,
) -> Result<Request> {
    let mut request = read_body(body, content_type, &query, signature, allowance)?;
    query.retain(|field| signature.input(&field.name).is_some());
    match (query.first(), request.records) {
        (None, _) => {}
        (Some(_), None) => add_from_query(&mut request.inputs, query, signature, allowance)?,
        (Some(Field { name, .. }), Some(_)) => {
            return Err(invalid!("input {name:?} is in the query, but records must hold all their inputs").into());
        }
    }
    Ok(request)
}

fn read_body(
    body: Bytes,
    content_type: &[u8],
    query: &[Field],
    signature: &Signature,
    allowance: &mut Allowance,
) -> Result<Request> {
    let fields = match kind(content_type, &body, signature) {
        Kind::Json => return json::read(&body, signature, allowance),
        Kind::UrlEncoded => form::urlencoded_fields(without_bom(&body), allowance)?,
        Kind::Multipart => form::multipart_fields(body, content_type, allowance)?,
        Kind::File => {
            let is_complete = |name: &&str| {
                let is_in_query = |spec: &Spec| query.iter().any(|field| field.name == spec.name);
                signature.input_specs().all(|spec| spec.optional || spec.name == *name || is_in_query(spec))
            };
            let name = file_input(signature).filter(is_complete);
            let name = name.ok_or_else(|| takes_no_file(content_type, &body, signature))?;
            let charset = text::charset(String::from_utf8_lossy(content_type).parse().ok().as_ref());
            vec![Field { name: name.into(), value: body, is_file: true, charset }]
        }
    };
    Ok(Request { inputs: form::read_inputs(fields, signature, allowance)?, records: None })
}

/// Adds the inputs that the body leaves out. One row is repeated for each row of the body, as a default is.
fn add_from_query(
    inputs: &mut Arrays,
    mut query: Vec<Field>,
    signature: &Signature,
    allowance: &mut Allowance,
) -> Result<()> {
    let rows_of = |name: &str, array: &Array| {
        array.shape.first().copied().filter(|_| signature.input(name).is_some_and(Spec::has_rows))
    };
    let rows = inputs.iter().filter_map(|(name, array)| rows_of(name, array)).max().unwrap_or(1);
    query.retain(|field| inputs.iter().all(|(name, _)| *name != field.name));
    for (name, mut array) in form::read_inputs(query, signature, allowance)? {
        if rows_of(&name, &array) == Some(1) && array.count() > 0 {
            let mut column = Column::new(array.dtype);
            column.push_copies(&array, rows, allowance)?;
            array.shape[0] = rows;
            array = column.into_array(array.shape)?;
        }
        inputs.push((name, array));
    }
    Ok(())
}

fn kind(content_type: &[u8], body: &[u8], signature: &Signature) -> Kind {
    // fetch joins a header that is set twice with a comma, and people leave out the semicolon.
    let essence = content_type.trim_ascii().split(|byte| b";, \t".contains(byte)).next().unwrap_or_default();
    let is = |name: &str| essence.eq_ignore_ascii_case(name.as_bytes());
    if is("application/json") || is("text/json") || essence.ends_with(b"+json") {
        return Kind::Json;
    }
    if is("multipart/form-data") {
        return Kind::Multipart;
    }
    // curl sends the first of these types, and fetch the second, with any body whose type they are not told.
    let is_form = is("application/x-www-form-urlencoded");
    let is_unstated = is_form || content_type == b"text/plain;charset=UTF-8" || essence.is_empty();
    let is_text_for_json = || is("text/plain") && !takes_a_file_alone(signature);
    let head = &body[..body.len().min(SNIFFED_BYTES)];
    if (is_unstated || is_text_for_json()) && looks_like_json(head) {
        Kind::Json
    } else if is_form && looks_like_form(without_bom(head)) || is_unstated && body.is_empty() {
        Kind::UrlEncoded
    } else {
        Kind::File
    }
}

/// It need not be valid: a slip in JSON must get an error, and not reach the model as a file. So this includes
/// UTF-16, and the quotes that the Windows shell leaves in.
fn looks_like_json(head: &[u8]) -> bool {
    let text = Encoding::for_bom(head).map_or(head, |(_, mark)| &head[mark..]);
    let first = text.iter().find(|byte| !byte.is_ascii_whitespace() && !b"\0'".contains(byte));
    let is_binary = || text.iter().any(|byte| (1..b'\t').contains(byte));
    first.map_or(head.len() == SNIFFED_BYTES && head.trim_ascii().is_empty(), |first| b"{[".contains(first))
        && !is_binary()
}

fn looks_like_form(head: &[u8]) -> bool {
    let name = memchr::memchr(b'=', head).and_then(|end| str::from_utf8(&head[..end]).ok()).unwrap_or_default();
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-.%+*:/[]".contains(letter))
}

/// The input that a file is for: the only one that takes strings, or of those the only one that is required, or
/// the only one of those that is not text.
pub(super) fn file_input(signature: &Signature) -> Option<&str> {
    if signature.inputs.is_none() {
        return Some(UNNAMED_INPUT);
    }
    let tests: [fn(&Spec) -> bool; 3] = [|_| true, |spec| !spec.optional, |spec| !spec.optional && !spec.is_text];
    tests.into_iter().find_map(|test| {
        let takes_strings = |spec: &&Spec| spec.dtype.is_none_or(|dtype| dtype == DType::String);
        let mut found = signature.input_specs().filter(takes_strings).filter(|spec| test(spec));
        found.next().filter(|_| found.next().is_none()).map(|spec| spec.name.as_str())
    })
}

/// Whether the model declares an input for a file, and needs no other.
pub(super) fn takes_a_file_alone(signature: &Signature) -> bool {
    let name = file_input(signature).filter(|_| signature.inputs.is_some());
    name.is_some_and(|name| signature.input_specs().all(|spec| spec.optional || spec.name == name))
}

fn takes_no_file(content_type: &[u8], body: &[u8], signature: &Signature) -> Error {
    let inputs: Vec<_> = signature.input_specs().map(|spec| format!("{:?} ({spec})", spec.name)).collect();
    invalid!(
        "expected a JSON object, a list of records or a form, got {} bytes of type {:?} that start with {:?}; such a \
         body is for a model with one bytes input, and this one takes {}",
        body.len(),
        String::from_utf8_lossy(content_type),
        String::from_utf8_lossy(&body[..body.len().min(16)]),
        if inputs.is_empty() { "no input".into() } else { inputs.join(", ") },
    )
}
