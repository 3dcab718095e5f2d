//! The value that a JSON scalar gives to a field.

use base64::Engine as _;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::Scalar;
use crate::message::format::{Cause, FormatError, Result, invalid};
use crate::message::memory::with_capacity;
use crate::message::parse::Blob;
use crate::message::schema::{Field, FieldType};
use crate::message::tree::{Map, Value};

pub fn value_of(field: &Field, scalar: Scalar) -> Result<Value> {
    let bits = match (field.kind, scalar) {
        (FieldType::String, Scalar::Str(text)) => return Ok(Value::Blob(Blob::copy_of(text.as_bytes()))),
        (FieldType::Bytes, Scalar::Str(text)) => match decode_base64(text) {
            Some(bytes) => return Ok(Value::Blob(Blob::copy_of(&bytes))),
            None => None,
        },
        (FieldType::Bool, Scalar::Bool(value)) => Some(value.into()),
        (FieldType::String | FieldType::Bytes | FieldType::Bool, _) => None,
        (FieldType::Double | FieldType::Float, _) => float(field, scalar),
        (FieldType::Enum, _) => Some(enum_number(field, scalar)?),
        _ => integer(scalar).filter(|&value| field.holds(value)).map(|value| value as u64),
    };
    bits.map(Value::Bits).ok_or_else(|| wrong_value(field, scalar))
}

pub fn key_of(field: &Field, key: Scalar) -> Result<Blob> {
    let key = match key {
        Scalar::Str(text @ ("true" | "false")) if field.kind == FieldType::Bool => Scalar::Bool(text == "true"),
        other => other,
    };
    value_of(field, key).map(Map::key_of)
}

#[cold]
pub fn wrong_value(field: &Field, found: impl std::fmt::Display) -> Box<FormatError> {
    let expected = match field.kind {
        FieldType::String => "a string".into(),
        FieldType::Bytes => "a string in base64".into(),
        FieldType::Bool => "true or false without quotes".into(),
        FieldType::Enum => "the name or the number of an enum value".into(),
        FieldType::Double | FieldType::Float => {
            format!("a number that fits {}, or \"NaN\", \"Infinity\" or \"-Infinity\" in quotes", field.type_name())
        }
        _ => format!("an integer that fits {}", field.type_name()),
    };
    invalid!("expected {expected}, got {found}")
}

fn integer(scalar: Scalar) -> Option<i128> {
    let whole = |value: f64| (value.fract() == 0.0).then_some(value as i128);
    match scalar {
        Scalar::Int(value) => Some(value),
        Scalar::Float(value) => whole(value),
        Scalar::Str(text) => text.parse().ok().or_else(|| whole(text.parse().ok()?)),
        Scalar::Null | Scalar::Bool(_) => None,
    }
}

fn float(field: &Field, scalar: Scalar) -> Option<u64> {
    let (value, is_word) = match scalar {
        Scalar::Int(value) => (value as f64, false),
        Scalar::Float(value) => (value, false),
        Scalar::Bool(value) => (u8::from(value).into(), false),
        Scalar::Null | Scalar::Str("nan") => return None,
        Scalar::Str(text) => (text.trim().parse().ok()?, !text.contains(|letter: char| letter.is_ascii_digit())),
    };
    // Only a word such as "Infinity" may give what is not finite, so that nothing overflows in silence.
    match field.kind {
        FieldType::Float => (is_word || (value as f32).is_finite()).then_some((value as f32).to_bits().into()),
        _ => (is_word || value.is_finite()).then_some(value.to_bits()),
    }
}

fn enum_number(field: &Field, scalar: Scalar) -> Result<u64> {
    let enumeration = field.enumeration.expect("the field holds an enum");
    let unknown = || invalid!("Invalid enum value {scalar} for enum type {}", enumeration.full_name);
    let number = match scalar {
        Scalar::Str(name) => match enumeration.number_in_json(name) {
            Some(number) => Some(number.into()),
            None => Some(name.trim().parse().map_err(|_| unknown().because(Cause::UnknownEnumName))?),
        },
        Scalar::Bool(value) => Some(value.into()),
        _ => integer(scalar),
    };
    number.filter(|&number| field.holds(number)).map(|number| number as u64).ok_or_else(unknown)
}

/// Takes either alphabet, any padding, and line breaks.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let mut bytes = with_capacity(base64::decoded_len_estimate(text.len()));
    if LENIENT.decode_vec(text, &mut bytes).is_err() {
        let mut plain = with_capacity(text.len());
        let symbols = text.trim_end().trim_end_matches('=').bytes().filter(|byte| !byte.is_ascii_whitespace());
        plain.extend(symbols.map(|byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            _ => byte,
        }));
        bytes.clear();
        LENIENT.decode_vec(plain, &mut bytes).ok()?;
    }
    Some(bytes)
}
