//! Varints a machine word at a time, for any CPU.

use super::batch::{BATCH, BATCH_BYTES, BatchKernel};
use crate::wire::varint;

pub(super) const CONTINUATION_BITS: u64 = 0x8080_8080_8080_8080;
#[cfg(target_arch = "x86_64")]
pub(super) const PAYLOAD_BITS: u64 = !CONTINUATION_BITS;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl BatchKernel for Portable {
    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize {
        decode_words(input, values, find_ends, gather)
    }

    #[inline(always)]
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        encode_words(values, bytes, scatter)
    }
}

/// One bit for each byte of `block` that ends a varint.
#[inline(always)]
fn find_ends(block: &[u8; 64]) -> u64 {
    let mut ends = 0;
    for (index, word) in block.as_chunks::<8>().0.iter().enumerate() {
        // The product lines the eight flags up in the top byte.
        let flags = (!u64::from_le_bytes(*word) & CONTINUATION_BITS).wrapping_mul(0x0002_0408_1020_4081) >> 56;
        ends |= flags << (8 * index);
    }
    ends
}

/// Joins the low seven bits of each byte.
#[inline(always)]
pub(super) fn gather(word: u64) -> u64 {
    let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
    word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4
}

/// The inverse of [`gather`], for the low 56 bits.
#[inline(always)]
pub(super) fn scatter(value: u64) -> u64 {
    let word = value & 0x0fff_ffff | (value << 4) & 0x0fff_ffff_0000_0000;
    let word = word & 0x0000_3fff_0000_3fff | (word << 2) & 0x3fff_0000_3fff_0000;
    word & 0x007f_007f_007f_007f | (word << 1) & 0x7f00_7f00_7f00_7f00
}

/// Finds all ends in 64 bytes at once, so that no value waits for the length of the one before.
#[inline(always)]
pub(super) fn decode_words(
    input: &mut &[u8],
    values: &mut [u64; BATCH],
    find_ends: impl Fn(&[u8; 64]) -> u64,
    gather: impl Fn(u64) -> u64,
) -> usize {
    let mut count = 0;
    while let (Some(window), true) = (input.first_chunk::<80>(), count + 64 <= BATCH) {
        let word_at = |start: usize| u64::from_le_bytes(*window[start..].first_chunk().unwrap());
        let (mut ends, mut start) = (find_ends(window.first_chunk().unwrap()), 0);
        while ends != 0 {
            let (next, word) = (ends.trailing_zeros() as usize + 1, word_at(start % 64));
            values[count % BATCH] = match next - start {
                len @ ..=8 => gather(word & u64::MAX >> (64 - 8 * len)),
                9 => gather(word) | u64::from(window[start % 64 + 8]) << 56,
                10 => gather(word) | gather(word_at(start % 64 + 8)) << 56,
                _ => break,
            };
            (start, count, ends) = (next, count + 1, ends & (ends - 1));
        }
        if start == 0 {
            break;
        }
        *input = &input[start..];
    }
    count
}

#[inline(always)]
pub(super) fn encode_words(values: &[u64], bytes: &mut [u8], scatter: impl Fn(u64) -> u64) -> usize {
    let mut end = 0;
    for &value in values {
        let slot: &mut [u8; varint::MAX_LEN] = bytes[end..].first_chunk_mut().unwrap();
        let len = varint::len(value);
        let continuation = if len <= 8 {
            CONTINUATION_BITS >> 8 >> (64 - 8 * len)
        } else {
            // Bit 63 doubles as the ninth byte's continuation bit.
            slot[8..].copy_from_slice(&[(value >> 56) as u8, 1]);
            CONTINUATION_BITS
        };
        slot[..8].copy_from_slice(&(scatter(value) | continuation).to_le_bytes());
        end += len;
    }
    end
}
