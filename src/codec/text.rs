//! Strings that are copied out of a message before they are checked. The message may lie in a
//! buffer or a file that changes meanwhile, and a `str` must stay valid.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use crate::wire::{Field, Merged, WireError};

/// An owned string that needs no allocation if it is short and ASCII, as most names are.
#[derive(Clone, PartialEq, Eq)]
pub struct Text(Storage);

#[derive(Clone, PartialEq, Eq)]
enum Storage {
    /// The characters, then zeros, and the length in the last byte.
    Ascii([u64; 4]),
    Other(Box<str>),
}

impl Text {
    #[inline(always)]
    pub fn of(field: &Field) -> Result<Self, WireError> {
        match Self::short(field.bytes()?) {
            Some(text) => Ok(text),
            None => string_of(field).map(|string| Self(Storage::Other(string.into()))),
        }
    }

    /// `None` unless the text is short and ASCII.
    #[inline(always)]
    pub(super) fn short(bytes: &[u8]) -> Option<Self> {
        // Whole words, since reading one back after writing its bytes would stall.
        let (whole, rest) = bytes.as_chunks();
        let last = match bytes.last_chunk() {
            Some(end) => u64::from_le_bytes(*end) >> 8 >> (56 - 8 * rest.len()),
            None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let word = u64::from_le_bytes;
        let mut words = match *whole {
            [] => [last, 0, 0, 0],
            [first] => [word(first), last, 0, 0],
            [first, second] => [word(first), word(second), last, 0],
            [first, second, third] => [word(first), word(second), word(third), last],
            _ => return None,
        };
        words[3] |= (bytes.len() as u64) << 56;
        (words.iter().fold(0, |bits, word| bits | word) & 0x8080_8080_8080_8080 == 0)
            .then_some(Self(Storage::Ascii(words)))
    }

    /// A quick hash, for a table that collisions cannot slow down. Its high bits are the good ones.
    #[inline(always)]
    pub fn weak_hash(&self) -> u64 {
        let mix = |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match &self.0 {
            Storage::Ascii(words) => words.iter().copied().fold(0, mix),
            Storage::Other(text) => text.bytes().map(u64::from).fold(0, mix),
        }
    }

    /// The value of a singular string field, empty if it is absent.
    pub fn last<'a>(message: impl Into<Merged<'a>>, number: u32) -> Result<Self, WireError> {
        let mut last = Self::default();
        message.into().for_each(|field| match field.number == number {
            true => Self::of(&field).map(|text| last = text),
            false => Ok(()),
        })?;
        Ok(last)
    }
}

pub fn string_of(field: &Field) -> Result<String, WireError> {
    String::from_utf8(field.bytes()?.to_vec()).map_err(|_| WireError::NotUtf8 { number: field.number })
}

impl Default for Text {
    fn default() -> Self {
        Self(Storage::Ascii([0; 4]))
    }
}

impl Deref for Text {
    type Target = str;

    #[allow(unsafe_code)]
    #[inline(always)]
    fn deref(&self) -> &str {
        match &self.0 {
            // SAFETY: the words begin with that many ASCII bytes, since the CPU is little-endian.
            Storage::Ascii(words) => unsafe {
                str::from_utf8_unchecked(std::slice::from_raw_parts(words.as_ptr().cast(), (words[3] >> 56) as usize))
            },
            Storage::Other(text) => text,
        }
    }
}

impl Hash for Text {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Storage::Ascii(words) => words.iter().for_each(|&word| state.write_u64(word)),
            Storage::Other(text) => text.hash(state),
        }
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        (*text).into()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Fields;

    #[test]
    fn text_is_a_checked_copy_at_every_length() {
        for (len, tail) in (0..40).flat_map(|len| [&b""[..], b"\0", "é".as_bytes(), b"\x80"].map(|tail| (len, tail))) {
            let bytes: Vec<u8> = (b'A'..).take(len).chain(tail.iter().copied()).collect();
            let mut message = [&[0x0a, bytes.len() as u8], &bytes[..]].concat();
            let text = Text::last(Fields::new(&message), 1);
            message.fill(0xff);
            assert_eq!(text.as_deref().ok(), str::from_utf8(&bytes).ok());
        }
    }
}
