//! The framing of a unary gRPC call.
//!
//! tonic's own framing cannot take a budget before it allocates, align a payload, or send one
//! from where it lies, and those are most of the cost of a large call.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Compression, Lease, Limit, Parts, Reader, Result, Status, compression};
use crate::wire::{WireType, varint};

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
pub const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
pub const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
pub const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub const GZIP: HeaderValue = HeaderValue::from_static("gzip");
pub const ENCODINGS: HeaderValue = HeaderValue::from_static("identity,deflate,gzip");

const PREFIX_BYTES: usize = 5;
/// How far into a message to look for the start of a large tensor.
const HEAD_BYTES: usize = 1024;

pub fn is_content_type(value: &HeaderValue) -> bool {
    matches!(value.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

pub fn prefix(len: usize) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}

pub fn frame(message: &impl prost::Message) -> Parts {
    let body = message.encode_to_vec();
    Parts::from_iter([Bytes::from([&prefix(body.len())[..], &body].concat())])
}

/// Turns a framed message into a framed, gzipped one.
pub fn compress(mut parts: Parts) -> Result<Parts> {
    parts[0].advance(PREFIX_BYTES);
    let mut framed = compression::gzip(&parts, vec![0; PREFIX_BYTES])?;
    let prefix = prefix(framed.len() - PREFIX_BYTES);
    framed[..PREFIX_BYTES].copy_from_slice(&prefix);
    framed[0] = 1;
    Ok(Parts::from_iter([framed.into()]))
}

/// Reads a body that holds one message or none. `payload_depth` helps to align its first large tensor.
pub async fn read_message(
    reader: &mut Reader,
    headers: &HeaderMap,
    payload_depth: usize,
    limit: Limit,
    lease: &mut Lease,
) -> Result<Option<Bytes>> {
    let compression = Compression::named(headers.get(ENCODING))?;
    let (compression, len) = match *reader.peek(PREFIX_BYTES).await? {
        [] => return Ok(None),
        [0, a, b, c, d, ..] => (None, u32::from_be_bytes([a, b, c, d]) as usize),
        [1, a, b, c, d, ..] if compression.is_some() => (compression, u32::from_be_bytes([a, b, c, d]) as usize),
        _ => return Err(Status::internal("the body does not start with a valid gRPC message prefix")),
    };
    reader.skip(PREFIX_BYTES);
    limit.check("the message", len)?;
    lease.grow(len)?;
    let aligned_at = match len > HEAD_BYTES && compression.is_none() {
        true => payload_offset(reader.peek(HEAD_BYTES).await?, payload_depth).unwrap_or(0),
        false => 0,
    };
    let message = reader.exactly(len, aligned_at).await?;
    if !reader.peek(1).await?.is_empty() {
        return Err(Status::unimplemented("the call is unary, but its body holds more than one message"));
    }
    compression.map_or(Ok(message.clone()), |compression| compression.expand(&message, limit, lease)).map(Some)
}

/// Where the contents of the first field start that lies `depth` levels down and runs past the head.
/// A wrong guess only costs a copy.
fn payload_offset(message: &[u8], depth: usize) -> Option<usize> {
    let head = message.get(..HEAD_BYTES)?;
    let mut rest = head;
    for _ in 0..depth {
        loop {
            let (key, value) = (varint::read(&mut rest).ok()?, varint::read(&mut rest).ok()?);
            if key & 7 == WireType::Len as u64 && rest.split_off(..value as usize).is_none() {
                break;
            }
        }
    }
    Some(head.len() - rest.len())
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
    use crate::codec::{Direction, Header};
    use crate::rpc::{Array, Data, Protocol, encode_arrays};
    use crate::tensor::DType;

    #[test]
    fn the_first_large_tensor_is_found_in_every_protocol() {
        let array = |fill, len| Array {
            dtype: DType::UInt8,
            shape: [len][..].into(),
            data: Data::Numbers(vec![fill; len].into()),
        };
        let arrays = [("a".to_owned(), array(1, 20)), ("b".to_owned(), array(0xee, 5000))];
        for protocol in Protocol::ALL {
            let parts = encode_arrays(protocol, Direction::Request, &Header::default(), &arrays, false, |_| []);
            let message = parts.unwrap().concat();
            let start = message.windows(8).position(|window| window == [0xee; 8]);
            assert_eq!(payload_offset(&message, protocol.payload_depth()), start, "{protocol:?}");
        }
    }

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
