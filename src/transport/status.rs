//! The one place where errors become status codes.

use std::error::Error as StdError;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::{Code, Status};
use crate::tensor::{Error, ErrorKind};

/// Clients refuse trailers over 8 KiB, and escaping can triple a text.
const MAX_TEXT_BYTES: usize = 1024;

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

/// The nearest code to the status that a mounted application gave.
pub fn code_of(status: StatusCode) -> Code {
    match status.as_u16() {
        ..400 => Code::Ok,
        500 => Code::Internal,
        _ => {
            let other = if status.is_client_error() { Code::InvalidArgument } else { Code::Unknown };
            all_codes().find(|&code| http_status(code) == status).unwrap_or(other)
        }
    }
}

/// For data that the peer sent.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = if error.kind() == ErrorKind::TooLarge { Code::ResourceExhausted } else { Code::InvalidArgument };
        let mut status = Self::new(code, error.to_string());
        status.set_source(Arc::new(error));
        status
    }
}

/// The status for a connection or a stream that failed. Those of resets are in gRPC's specification.
pub fn broken(error: impl StdError + Send + Sync + 'static) -> Status {
    let causes = iter::successors(Some(&error as &dyn StdError), |&error| error.source());
    let reset = causes.clone().find_map(|cause| cause.downcast_ref::<h2::Error>().filter(|error| error.is_reset()));
    let code = match reset.and_then(h2::Error::reason) {
        Some(h2::Reason::CANCEL) => Code::Cancelled,
        Some(h2::Reason::ENHANCE_YOUR_CALM) => Code::ResourceExhausted,
        Some(h2::Reason::INADEQUATE_SECURITY) => Code::PermissionDenied,
        Some(h2::Reason::REFUSED_STREAM) | None => Code::Unavailable,
        Some(_) => Code::Internal,
    };
    let mut failure = Status::new(code, causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    failure.set_source(Arc::new(error));
    failure
}

/// Refuses a call that has not run. Its `retry-after` tells a client that sending it again is safe.
pub fn overloaded(text: String, retry_after: Duration) -> Status {
    let mut refusal = Status::unavailable(text);
    refusal.metadata_mut().insert("retry-after", (retry_after.as_secs() + 1).into());
    refusal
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

/// The status as it may be sent.
pub fn shortened(status: Status) -> Status {
    if status.message().len() <= MAX_TEXT_BYTES {
        return status;
    }
    let details = Bytes::copy_from_slice(status.details());
    Status::with_details_and_metadata(status.code(), text(&status), details, status.metadata().clone())
}

/// The status for outputs that cannot be written: the server's fault, whatever the cause.
pub fn unwritable(error: Error) -> Status {
    Status::internal(error.to_string())
}

/// The status for a reply that cannot be read: the server's fault, unless it is past the client's limit.
pub fn unreadable(failure: impl Into<Status>) -> Status {
    let failure = failure.into();
    let code = if failure.code() == Code::ResourceExhausted { failure.code() } else { Code::Internal };
    Status::new(code, format!("cannot read the reply: {}", failure.message()))
}

/// Whether the status came of a dtype that its format does not have.
pub fn is_unsupported_type(status: &Status) -> bool {
    let cause = status.source().and_then(|cause| cause.downcast_ref::<Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::UnsupportedType)
}

/// For a reply that reports a failure as text alone.
pub fn with_code_name(status: &Status) -> String {
    format!("{}: {}", name(status.code()), text(status))
}

pub fn from_code_name(text: &str) -> Status {
    let coded = |code| Some(Status::new(code, text.strip_prefix(name(code))?.strip_prefix(": ")?));
    all_codes().skip(1).find_map(coded).unwrap_or_else(|| Status::unknown(text))
}
