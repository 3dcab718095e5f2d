//! A reply in JSON has no dtypes, and no name for a lone output, so our client takes those from cached metadata.
//! Our server adds a checksum of them to its replies to that client, which thus sees that a model was replaced.

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::tensor::DType;

pub const HEADER: HeaderName = HeaderName::from_static("tensorwire-outputs");

pub fn is_wanted(request: &HeaderMap) -> bool {
    request.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"tensorwire/"))
}

/// Of the declared outputs, in any order.
pub fn of<'a>(outputs: impl Iterator<Item = (&'a str, Option<DType>)>) -> HeaderValue {
    let checksum = |(name, dtype): (&str, Option<DType>)| {
        crc32c::crc32c_append(crc32c::crc32c(name.as_bytes()), dtype.map_or("", DType::name).as_bytes())
    };
    outputs.map(checksum).fold(0, u32::wrapping_add).into()
}
