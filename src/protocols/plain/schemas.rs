//! The JSON Schemas of a signature's requests and replies.

use serde_json::{Map, Value, json};

use super::listing::default_as_json;
use super::rows::is_one_row;
use crate::scheduler::{Signature, Spec, Specs};
use crate::tensor::{Class, DType};

type Dims<'a> = &'a [Option<usize>];

pub fn request(signature: &Signature) -> Value {
    let record = |spec: &Spec| with_default(spec, input_row(spec));
    object_or_records(|schema| object(signature.inputs.as_ref(), true, schema), &input, &record)
}

pub fn reply(signature: &Signature) -> Value {
    // The shapes that a model file states for its outputs are often wrong.
    let is_strict = signature.enforces_outputs;
    let under = |skipped: usize| {
        move |spec: &Spec| match spec.shape.as_ref().filter(|_| is_strict) {
            Some(dims) => nested(dims.get(skipped..).unwrap_or_default(), element(spec, false)),
            None => json!({}),
        }
    };
    object_or_records(|schema| object(signature.outputs.as_ref(), is_strict, schema), &under(0), &under(1))
}

/// A multipart form, in which a name is repeated for each row.
pub fn form(signature: &Signature) -> Value {
    object(signature.inputs.as_ref(), true, &|spec| match (spec.dtype, spec.shape.as_deref()) {
        (Some(DType::String), _) if spec.is_text => json!({ "type": "string" }),
        (Some(DType::String), _) => json!({ "type": "string", "format": "binary" }),
        (Some(_), Some([] | [_] | [_, Some(1)])) => with_default(spec, element(spec, false)),
        _ => json!({ "type": "string", "contentMediaType": "application/json" }),
    })
}

type SchemaOf<'a> = &'a dyn Fn(&Spec) -> Value;

fn object_or_records(object: impl Fn(SchemaOf) -> Value, whole: SchemaOf, row: SchemaOf) -> Value {
    let mut by_name = object(whole);
    by_name["title"] = "By name".into();
    json!({ "oneOf": [by_name, { "title": "Records", "type": "array", "items": object(row) }] })
}

fn object(specs: Option<&Specs>, is_strict: bool, schema_of: SchemaOf) -> Value {
    let Some(specs) = specs else { return json!({ "type": "object" }) };
    let property = |spec: &Spec| {
        let mut schema = schema_of(spec);
        let separator = if spec.description.is_empty() { "" } else { ": " };
        schema["description"] = format!("{spec}{separator}{}", spec.description).into();
        (spec.name.clone(), schema)
    };
    let required: Vec<_> = specs.values().filter(|spec| is_strict && !spec.optional).map(|spec| &spec.name).collect();
    let properties: Map<_, _> = specs.values().map(property).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": !is_strict })
}

/// In its declared shape, or without a dimension of 1 that may be left out.
fn input(spec: &Spec) -> Value {
    let Some(dims) = spec.shape.as_deref() else { return json!({}) };
    let mut forms = vec![match dims {
        [rows, row @ ..] => nested(&[*rows], or_null(spec, nested(row, element(spec, true)))),
        [] => element(spec, true),
    }];
    match dims {
        [rows @ None, Some(1)] => forms.push(nested(&[*rows], or_null(spec, element(spec, true)))),
        [None | Some(1), row @ ..] if !row.is_empty() && is_one_row(Some(spec), row.len()) => {
            forms.push(nested(row, element(spec, true)));
        }
        _ => {}
    }
    if !dims.is_empty() && dims.iter().all(|dim| matches!(dim, None | Some(1))) {
        forms.push(element(spec, true));
    }
    forms.extend(spec.optional.then(|| json!({ "type": "null" })));
    any_of(forms)
}

fn input_row(spec: &Spec) -> Value {
    match spec.shape.as_deref() {
        None => json!({}),
        Some([_, one @ Some(1)]) => {
            or_null(spec, any_of(vec![element(spec, true), nested(&[*one], element(spec, true))]))
        }
        Some(dims) => or_null(spec, nested(dims.get(1..).unwrap_or_default(), element(spec, true))),
    }
}

/// A default may be for less than a row, and then is no value of the schema.
fn with_default(spec: &Spec, mut schema: Value) -> Value {
    let is_row =
        spec.default.as_ref().zip(spec.shape.as_ref()).is_some_and(|(row, dims)| row.shape.len() + 1 == dims.len());
    default_as_json(spec).filter(|_| is_row).into_iter().for_each(|default| schema["default"] = default);
    schema
}

/// A row that is null takes the default, or is NaN.
fn or_null(spec: &Spec, row: Value) -> Value {
    let is_float = spec.dtype.is_some_and(|dtype| dtype.class() == Class::Float);
    let has_null = row["type"].is_array();
    if (spec.optional || is_float) && !has_null { any_of(vec![row, json!({ "type": "null" })]) } else { row }
}

fn any_of(mut forms: Vec<Value>) -> Value {
    if forms.len() == 1 { forms.remove(0) } else { json!({ "anyOf": forms }) }
}

fn nested(dims: Dims, element: Value) -> Value {
    dims.iter().rev().fold(element, |items, dim| match dim {
        Some(len) => json!({ "type": "array", "items": items, "minItems": len, "maxItems": len }),
        None => json!({ "type": "array", "items": items }),
    })
}

fn element(spec: &Spec, is_input: bool) -> Value {
    let Some(dtype) = spec.dtype else { return json!({}) };
    let unused_bits = 64 - dtype.bits().min(64);
    let integer = |min: i64, max: u64| json!({ "type": "integer", "minimum": min, "maximum": max });
    // A number above the dtype's largest is rounded down to it, up to halfway to the next power of two.
    let largest = match dtype {
        DType::Float16 => Some(65520_f64.next_down()),
        DType::BFloat16 => Some(2_f64.powi(128) - 2_f64.powi(119)),
        DType::Float32 => Some(2_f64.powi(128) - 2_f64.powi(103)),
        _ => None,
    };
    match (dtype.class(), largest.filter(|_| is_input)) {
        (Class::Bool, _) => json!({ "type": "boolean" }),
        (Class::Signed, _) => integer(i64::MIN >> unused_bits, i64::MAX.unsigned_abs() >> unused_bits),
        (Class::Unsigned, _) => integer(0, u64::MAX >> unused_bits),
        (Class::Float, Some(largest)) => json!({ "type": ["number", "null"], "minimum": -largest, "maximum": largest }),
        (Class::Float, None) => json!({ "type": ["number", "null"] }),
        (Class::String, _) if spec.is_text => json!({ "type": "string" }),
        (Class::String, _) => json!({ "anyOf": [{ "type": "string" }, { "$ref": "#/components/schemas/Base64" }] }),
        (Class::Complex, _) => json!({}),
    }
}
