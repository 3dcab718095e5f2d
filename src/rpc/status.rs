//! The one place where errors become status codes, and status codes become headers.

use std::error::Error as StdError;
use std::iter;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::{Code, Status};
use crate::tensor::{Error, ErrorKind};

pub const OK: (HeaderName, HeaderValue) = (Status::GRPC_STATUS, HeaderValue::from_static("0"));

/// Clients refuse trailers over 8 KiB, and escaping can triple a text.
const MAX_TEXT_BYTES: usize = 1024;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The name and the HTTP status of each code, by number.
const CODES: [(&str, u16); 17] = [
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
];

pub fn all_codes() -> impl Iterator<Item = Code> {
    (0..CODES.len() as i32).map(Code::from_i32)
}

pub fn name(code: Code) -> &'static str {
    CODES[code as usize].0
}

pub fn http_status(code: Code) -> StatusCode {
    StatusCode::from_u16(CODES[code as usize].1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// For data that the peer sent.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = if error.kind() == ErrorKind::TooLarge { Code::ResourceExhausted } else { Code::InvalidArgument };
        Self::new(code, error.to_string())
    }
}

/// The status for a connection or a stream that failed.
pub fn broken(error: &(dyn StdError + 'static)) -> Status {
    let causes = iter::successors(Some(error), |&error| error.source());
    let reset = causes.clone().find_map(|cause| cause.downcast_ref::<h2::Error>().filter(|error| error.is_reset()));
    let code = match reset.and_then(h2::Error::reason) {
        Some(h2::Reason::CANCEL) => Code::Cancelled,
        _ => Code::Unavailable,
    };
    Status::new(code, causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

pub fn expired() -> Status {
    Status::deadline_exceeded("the deadline has passed")
}

/// The status's text, cut as TensorFlow Serving cuts it.
pub fn text(status: &Status) -> String {
    match status.message() {
        short if short.len() <= MAX_TEXT_BYTES => short.to_owned(),
        long => format!("{}...TRUNCATED", &long[..long.floor_char_boundary(MAX_TEXT_BYTES)]),
    }
}

pub fn write(status: &Status, headers: &mut HeaderMap) {
    headers.insert(Status::GRPC_STATUS, (status.code() as i32).into());
    // A header value may not start or end with a space.
    if let Ok(text) = HeaderValue::try_from(utf8_percent_encode(text(status).trim_matches(' '), ESCAPED).to_string()) {
        headers.insert(Status::GRPC_MESSAGE, text);
    }
}

pub fn read(headers: &HeaderMap) -> Option<Status> {
    let code = Code::from_bytes(headers.get(Status::GRPC_STATUS)?.as_bytes());
    let text = headers.get(Status::GRPC_MESSAGE).map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
    Some(Status::new(code, text.unwrap_or_default()))
}

/// mmdeploy reports a failure as text alone, so the text starts with the code's name.
pub fn to_info(status: &Status) -> String {
    format!("{}: {}", name(status.code()), text(status))
}

pub fn from_info(info: &str) -> Status {
    let coded = |code| Some(Status::new(code, info.strip_prefix(name(code))?.strip_prefix(": ")?));
    all_codes().skip(1).find_map(coded).unwrap_or_else(|| Status::unknown(info))
}
