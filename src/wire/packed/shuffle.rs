//! What the vector kernels share. Varints of up to four bytes, which token ids and 16-bit floats
//! are, move several at a time through byte shuffles from a table.

use super::batch::{BATCH, BATCH_BYTES};

/// Reads integers as a vector of the same size.
#[allow(unsafe_code)]
#[inline(always)]
pub(super) fn load<V: Vector, T: Integer, const N: usize>(source: &[T; N]) -> V {
    const { assert!(size_of::<[T; N]>() == size_of::<V>()) };
    // SAFETY: the sizes are equal, and any bits are a valid vector.
    unsafe { source.as_ptr().cast::<V>().read_unaligned() }
}

#[allow(unsafe_code)]
#[inline(always)]
pub(super) fn store<V: Vector, T: Integer, const N: usize>(target: &mut [T; N], vector: V) {
    const { assert!(size_of::<[T; N]>() == size_of::<V>()) };
    // SAFETY: the sizes are equal, and any bits are valid integers.
    unsafe { target.as_mut_ptr().cast::<V>().write_unaligned(vector) }
}

/// A register type, of which any bits are a valid value.
pub(super) trait Vector {}

pub(super) trait Integer {}
impl Integer for u8 {}
impl Integer for u32 {}
impl Integer for u64 {}

#[repr(align(64))]
struct Aligned<T>(T);

/// For each set of starts among eight bytes, the shuffle that gives each lane four bytes from its start.
static SPREADS: Aligned<[[u32; 8]; 256]> = {
    let (mut table, mut starts) = ([[0; 8]; 256], 0);
    while starts < 256 {
        let (mut left, mut lane) = (starts, 0);
        while left != 0 {
            table[starts][lane] = 0x0302_0100 + 0x0101_0101 * left.trailing_zeros();
            (left, lane) = (left & (left - 1), lane + 1);
        }
        starts += 1;
    }
    Aligned(table)
};

/// Steps through the input eight bytes at a time, so that no step waits for the lengths in the one
/// before. `decode_step` shuffles 16 bytes into eight lanes, and decodes the first varint of each.
#[inline(always)]
pub(super) fn decode_steps(
    input: &mut &[u8],
    values: &mut [u32; BATCH],
    find_ends: impl Fn(&[u8; 64]) -> u64,
    decode_step: impl Fn(&[u8; 16], &[u32; 8], &mut [u32; 8]),
) -> usize {
    let (mut rest, mut count) = (*input, 0);
    while let (Some(window), Some(slots)) = (rest.first_chunk::<72>(), values[count..].first_chunk_mut::<72>()) {
        let ends = find_ends(window.first_chunk().unwrap());
        let two_continue = !ends & !ends >> 1;
        if two_continue & two_continue >> 2 != 0 {
            break;
        }
        let starts = (ends << 1 | 1) & u64::MAX >> ends.leading_zeros();
        let mut found = 0;
        for (step, starts) in starts.to_le_bytes().into_iter().enumerate() {
            let (bytes, slots) =
                (window[8 * step..].first_chunk().unwrap(), slots[found % 64..].first_chunk_mut().unwrap());
            decode_step(bytes, &SPREADS.0[usize::from(starts)], slots);
            found += starts.count_ones() as usize;
        }
        count += found;
        rest = &rest[64 - ends.leading_zeros() as usize..];
    }
    *input = rest;
    count
}

/// For four lanes, the shuffle that joins their varints, and its length. Bits `n` and `n + 4` of
/// the index count the bytes that follow the first in lane `n`.
static JOINS: (Aligned<[[u8; 16]; 256]>, [u8; 256]) = {
    let (mut shuffles, mut lengths, mut index) = ([[0; 16]; 256], [0; 256], 0);
    while index < 256 {
        let mut byte = 0;
        while byte < 16 {
            if byte % 4 <= (index >> (byte / 4) & 1) + 2 * (index >> (byte / 4 + 4) & 1) {
                shuffles[index][lengths[index] as usize] = byte as u8;
                lengths[index] += 1;
            }
            byte += 1;
        }
        index += 1;
    }
    (Aligned(shuffles), lengths)
};

/// Appends four varints at `end`, where `join` applies the shuffle that has this `index` in [`JOINS`].
#[inline(always)]
pub(super) fn append_joined<V: Vector>(
    bytes: &mut [u8; BATCH_BYTES],
    end: &mut usize,
    index: usize,
    join: impl FnOnce(V) -> V,
) {
    store(bytes[*end % (4 * BATCH)..].first_chunk_mut::<16>().unwrap(), join(load(&JOINS.0.0[index])));
    *end += usize::from(JOINS.1[index]);
}
