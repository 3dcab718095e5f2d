//! Reads ranges and numbers from the raw bytes of a file.

use crate::tensor::{Result, invalid};

pub fn range<'a>(file: &'a [u8], offset: usize, length: usize, what: &str) -> Result<&'a [u8]> {
    file.get(offset..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
        invalid!(
            "the file is truncated, or an offset is wrong: {what} takes {length} bytes at offset {offset}, \
             past the end of the file's {} bytes",
            file.len()
        )
    })
}

/// The little-endian number in `bytes`, of which there are at most eight.
pub fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
