//! Single varints.

use super::WireError;

/// The longest varint: 64 bits, seven to a byte.
pub const MAX_LEN: usize = 10;

/// Reads the varint at the front of `input` and advances past it.
#[inline(always)]
pub fn read(input: &mut &[u8]) -> Result<u64, WireError> {
    read_noting(input, &mut false)
}

/// Like [`read`], and sets `padded` if [`encode`] would write the value in another way.
#[inline(always)]
pub fn read_noting(input: &mut &[u8], padded: &mut bool) -> Result<u64, WireError> {
    match **input {
        [low @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Ok(low.into())
        }
        [low, high @ 1..0x80, ref rest @ ..] => {
            *input = rest;
            Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            let (value, len) = read_long(input)?;
            let last = input[len - 1];
            *padded |= last == 0 || (len == MAX_LEN && last != 1);
            *input = &input[len..];
            Ok(value)
        }
    }
}

fn read_long(input: &[u8]) -> Result<(u64, usize), WireError> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(MAX_LEN).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value, index + 1));
        }
    }
    Err(if input.len() < MAX_LEN { WireError::Truncated } else { WireError::LongVarint })
}

/// The number of bytes that `value` takes.
#[inline(always)]
pub const fn len(value: u64) -> usize {
    (((value | 1).ilog2() * 9 + 73) / 64) as usize
}

/// Gives `put` each of the [`len`] bytes of `value`.
#[inline(always)]
pub fn encode(mut value: u64, mut put: impl FnMut(u8)) {
    while value >= 0x80 {
        put(value as u8 | 0x80);
        value >>= 7;
    }
    put(value as u8);
}

/// The bytes of `value`, the first lowest, and their number. Unlike [`encode`], it does not branch on each.
#[inline(always)]
pub fn to_word(value: u64) -> (u128, usize) {
    let len = len(value);
    if len > 4 {
        let (mut word, mut shift) = (0, 0);
        encode(value, |byte| (word, shift) = (word | u128::from(byte) << shift, shift + 8));
        return (word, len);
    }
    let halves = value & 0x3fff | (value & 0xfff_c000) << 2;
    let spread = halves + (halves & 0x3f80_3f80);
    ((spread | 0x80_8080 >> (32 - 8 * len)).into(), len)
}

#[inline(always)]
pub fn write(value: u64, out: &mut Vec<u8>) {
    encode(value, |byte| out.push(byte));
}
