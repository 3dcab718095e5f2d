//! What can be wrong with wire data.

use std::fmt;

use super::{MAX_DEPTH, WireType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireError {
    Truncated,
    LongVarint,
    BadFieldNumber,
    BadWireType(u8),
    UnmatchedGroup,
    TooDeep,
    WrongWireType { number: u32, found: WireType },
    NotUtf8 { number: u32 },
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("truncated: the message ends inside a field"),
            Self::LongVarint => f.write_str("a varint is longer than 10 bytes"),
            Self::BadFieldNumber => f.write_str("not protobuf data: a field number is out of range"),
            Self::BadWireType(bits) => write!(f, "not protobuf data: wire type {bits} does not exist"),
            Self::UnmatchedGroup => f.write_str("not protobuf data: a group's start and end do not match"),
            Self::TooDeep => write!(f, "the message nests deeper than {MAX_DEPTH} levels"),
            Self::WrongWireType { number, found } => write!(
                f,
                "field {number} has wire type {found:?}, which its schema does not allow; is this another kind of message?"
            ),
            Self::NotUtf8 { number } => write!(f, "field {number} is a string, but is not valid UTF-8"),
        }
    }
}

impl std::error::Error for WireError {}
