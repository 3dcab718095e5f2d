//! The headers that gRPC defines.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::transport::{Compression, Result, Status};

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
pub const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
pub const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
pub const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub fn is_content_type(value: &HeaderValue) -> bool {
    matches!(value.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// The reply's header for `compression`, if the request with these headers accepts that.
pub fn announce(compression: Compression, request: &HeaderMap) -> Option<HeaderMap> {
    let name = if compression == Compression::Gzip { "gzip" } else { "deflate" };
    let lists = request.get_all(ACCEPT_ENCODING).into_iter().filter_map(|list| list.to_str().ok());
    let is_accepted = lists.flat_map(|list| list.split(',')).any(|accepted| accepted.trim() == name);
    is_accepted.then(|| HeaderMap::from_iter([(ENCODING, HeaderValue::from_static(name))]))
}

pub fn read_timeout(headers: &HeaderMap) -> Result<Option<Duration>> {
    let Some(value) = headers.get(TIMEOUT) else { return Ok(None) };
    let parse = || {
        let (digits, unit) = value.to_str().ok()?.split_at_checked(value.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        Some(unit * digits.parse().ok()?)
    };
    parse().map(Some).ok_or_else(|| Status::invalid_argument(format!("{value:?} is not a valid grpc-timeout")))
}

/// The header has room for eight digits. Rounding up keeps the server from giving up first.
pub fn timeout_header(timeout: Duration) -> Option<HeaderValue> {
    [(1, 'u'), (1_000, 'm'), (1_000_000, 'S'), (3_600_000_000, 'H')]
        .into_iter()
        .map(|(micros, unit)| ((timeout.as_micros() + 1).div_ceil(micros), unit))
        .find(|&(count, _)| count < 100_000_000)
        .and_then(|(count, unit)| HeaderValue::try_from(format!("{count}{unit}")).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_survives_its_header_rounded_up() {
        for micros in [0, 1, 99_999_998, 99_999_999, 123_456_789_012, 1 << 55] {
            let sent = Duration::from_micros(micros);
            let header = timeout_header(sent).unwrap();
            assert!(header.len() <= 9);
            let read = read_timeout(&HeaderMap::from_iter([(TIMEOUT, header)])).unwrap().unwrap();
            assert!(read >= sent && read <= sent.mul_f64(1.0001) + Duration::from_micros(2), "{sent:?} {read:?}");
        }
    }
}
