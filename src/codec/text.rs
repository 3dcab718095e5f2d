//! String fields. Each is copied before it is checked, since the message may lie in a buffer or a
//! file that changes meanwhile, and a `str` must stay valid.

use crate::wire::{Field, Merged, WireError};

pub fn string_of(field: &Field) -> Result<String, WireError> {
    String::from_utf8(field.bytes()?.to_vec()).map_err(|_| WireError::NotUtf8 { number: field.number })
}

/// The value of a singular string field: its last occurrence, or empty if it is absent.
pub fn last_string<'a>(message: impl Into<Merged<'a>>, number: u32) -> Result<String, WireError> {
    let mut last = String::new();
    message.into().for_each(|field| match field.number == number {
        true => string_of(&field).map(|text| last = text),
        false => Ok(()),
    })?;
    Ok(last)
}
