//! The text of a file or a field, for an input that is declared as `str`.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;

use crate::json::Allowance;
use crate::tensor::invalid;
use crate::transport::Result;

/// The charset that a content type states.
pub fn charset(content_type: Option<&Mime>) -> Option<String> {
    Some(content_type?.get_param(mime::CHARSET)?.to_string())
}

/// As UTF-8. A byte order mark counts before the stated charset, and is dropped.
pub fn decode<'a>(
    name: &str,
    bytes: &'a [u8],
    charset: Option<&str>,
    allowance: &mut Allowance,
) -> Result<Cow<'a, [u8]>> {
    let label = charset.unwrap_or_default().to_ascii_lowercase();
    // Its mark starts as UTF-16's does.
    if bytes.starts_with(b"\xff\xfe\0\0") || label.starts_with("utf-32") {
        return Err(invalid!("input {name:?} is UTF-32; send UTF-8").into());
    }
    // Browsers take ASCII for windows-1252, but what is beyond it is more likely UTF-8.
    let stated = Encoding::for_label(label.as_bytes()).filter(|_| !label.ends_with("ascii"));
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((stated.unwrap_or(UTF_8), 0));
    let bytes = &bytes[mark..];
    if encoding == UTF_8 {
        // The signature's check refuses what is not UTF-8.
        return Ok(bytes.into());
    }
    // A byte becomes at most three, and those are copied once more.
    allowance.spend(2 * bytes.len())?;
    allowance.hold(3 * bytes.len())?;
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
    let text = text.ok_or_else(|| invalid!("input {name:?} is not valid {}", encoding.name()))?;
    Ok(text.into_owned().into_bytes().into())
}
