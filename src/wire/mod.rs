//! Protobuf's wire format, with no knowledge of any schema.

mod error;
mod fields;
mod merged;
mod output;
pub mod packed;
mod reader;
pub mod varint;

use bytes::Bytes;

pub use error::WireError;
pub use fields::{Field, Fields};
pub use merged::Merged;
pub use output::{Full, Output};
pub use reader::{Reader, Token, open_field_offset};

/// Protobuf's limit on a serialized message.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// How deeply messages and groups may nest, as in Google's parsers.
pub const MAX_DEPTH: usize = 100;

/// The low three bits of a field's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Len = 2,
    StartGroup = 3,
    EndGroup = 4,
    Fixed32 = 5,
}

impl WireType {
    #[inline(always)]
    pub fn of(key: u32) -> Result<Self, WireError> {
        const ALL: [WireType; 6] = {
            use WireType::*;
            [Varint, Fixed64, Len, StartGroup, EndGroup, Fixed32]
        };
        ALL.get(key as usize & 7).copied().ok_or(WireError::BadWireType(key as u8 & 7))
    }
}

/// The one-byte key of a length-delimited field whose number is under 16.
#[inline(always)]
pub const fn delimited_key(number: u32) -> u8 {
    (number << 3) as u8 | WireType::Len as u8
}

/// The wire type, unused by protobuf, that marks a reference in an [`Outline`].
pub const REFERENCE: u8 = 7;

/// A serialized message whose large values stay where they are.
///
/// `bytes` is ordinary wire data, except that a length-delimited field may be written as a key of
/// wire type [`REFERENCE`] and a varint index into `references`. The lengths of enclosing messages
/// count those few bytes, not the value. An outline never leaves the process.
#[derive(Debug, Default)]
pub struct Outline {
    pub bytes: Vec<u8>,
    pub references: Vec<Bytes>,
}
