//! Varints on x86-64 with AVX2. Holding an `Avx2` proves that the CPU has its features.
//!
//! Varints of up to four bytes, which token ids and 16-bit floats are, move eight at a time through
//! byte shuffles from a table. Longer ones move one at a time.

use std::arch::x86_64::*;

use super::batch::{BATCH, BATCH_BYTES, BatchKernel};
use super::portable::{PAYLOAD_BITS, decode_words, encode_words, gather, scatter};

#[derive(Clone, Copy, Debug)]
pub struct Avx2 {
    /// AMD before Zen 3 (family 0x19), and Hygon's derivative, take hundreds of cycles for `pext` and `pdep`.
    slow_pext: bool,
}

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt");
        found.then(|| Self { slow_pext: !cfg!(miri) && is_early_amd() })
    }
}

fn is_early_amd() -> bool {
    let (vendor, signature) = (__cpuid(0).ebx.to_le_bytes(), __cpuid(1).eax);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    matches!(&vendor, b"Auth" | b"Hygo") && family < 0x19
}

#[allow(unsafe_code)]
impl BatchKernel for Avx2 {
    const HAS_SHORT_PATH: bool = true;

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `detect` found these features.
        unsafe { run(work) }
    }

    #[inline(always)]
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize {
        // SAFETY: `detect` found the function's features.
        unsafe { decode_long(input, values, self.slow_pext) }
    }

    #[inline(always)]
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        if self.slow_pext {
            return encode_words(values, bytes, scatter);
        }
        // SAFETY: `detect` found BMI2.
        encode_words(values, bytes, |value| unsafe { _pdep_u64(value, PAYLOAD_BITS) })
    }

    #[inline(always)]
    fn decode_short(self, input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
        // SAFETY: `detect` found the function's features.
        unsafe { decode_short(input, values) }
    }

    #[inline(always)]
    fn encode_short(self, groups: &[[u32; 8]], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        // SAFETY: `detect` found the function's features.
        unsafe { encode_short(groups, bytes) }
    }
}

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

pub(super) trait Vector {}
impl Vector for __m128i {}
impl Vector for __m256i {}
impl Vector for __m512i {}

pub(super) trait Integer {}
impl Integer for u8 {}
impl Integer for u32 {}
impl Integer for u64 {}

#[inline]
#[target_feature(enable = "avx2")]
fn lanes(word: u32) -> __m256i {
    _mm256_set1_epi32(word as i32)
}

/// One bit for each byte of `block` that ends a varint.
#[inline]
#[target_feature(enable = "avx2")]
fn find_ends(block: &[u8; 64]) -> u64 {
    let continues = |half: usize| u64::from(_mm256_movemask_epi8(load(&block.as_chunks::<32>().0[half])) as u32);
    !(continues(0) | continues(1) << 32)
}

#[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
fn decode_long(input: &mut &[u8], values: &mut [u64; BATCH], slow_pext: bool) -> usize {
    match slow_pext {
        true => decode_words(input, values, |block| find_ends(block), gather),
        false => decode_words(input, values, |block| find_ends(block), |word| _pext_u64(word, PAYLOAD_BITS)),
    }
}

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

/// Steps through the input eight bytes at a time, so that no step waits for the lengths in the one before.
#[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
fn decode_short(input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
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
            let bytes = _mm256_broadcastsi128_si256(load(window[8 * step..].first_chunk::<16>().unwrap()));
            let words = _mm256_shuffle_epi8(bytes, load(&SPREADS.0[usize::from(starts)]));
            // Subtracting one sets every bit below a lane's first end, and none of the payload bits above it.
            let below_first_end = _mm256_sub_epi32(_mm256_andnot_si256(words, lanes(0x8080_8080)), lanes(1));
            let payload = _mm256_and_si256(_mm256_and_si256(words, lanes(0x7f7f_7f7f)), below_first_end);
            let value = _mm256_madd_epi16(_mm256_maddubs_epi16(lanes(0x8001_8001), payload), lanes(0x4000_0001));
            store(slots[found % 64..].first_chunk_mut::<8>().unwrap(), value);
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

#[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
fn encode_short(groups: &[[u32; 8]], bytes: &mut [u8; BATCH_BYTES]) -> usize {
    let mut end = 0;
    for group in groups {
        let value: __m256i = load(group);
        let [second, third, fourth] = [7, 14, 21].map(|bits| _mm256_cmpgt_epi32(value, lanes((1 << bits) - 1)));
        let and = |vector, mask| _mm256_and_si256(vector, lanes(mask));
        let pairs = _mm256_or_si256(and(value, 0x3fff), and(_mm256_slli_epi32::<2>(value), 0x3fff_0000));
        // Adding a pair's upper seven bits to it moves them up by one.
        let payload = _mm256_add_epi32(pairs, and(pairs, 0x3f80_3f80));
        let flags = _mm256_or_si256(_mm256_or_si256(and(second, 0x80), and(third, 0x8000)), and(fourth, 0x80_0000));
        let words = _mm256_or_si256(payload, flags);

        let signs = |vector| _mm256_movemask_ps(_mm256_castsi256_ps(vector)) as usize;
        let (ones, twos) = (signs(_mm256_xor_si256(_mm256_xor_si256(second, third), fourth)), signs(third));
        let halves = [
            (_mm256_castsi256_si128(words), ones & 0xf | twos << 4 & 0xf0),
            (_mm256_extracti128_si256::<1>(words), ones >> 4 & 0xf | twos & 0xf0),
        ];
        for (words, index) in halves {
            let slot = bytes[end % (4 * BATCH)..].first_chunk_mut::<16>().unwrap();
            store(slot, _mm_shuffle_epi8(words, load(&JOINS.0.0[index])));
            end += usize::from(JOINS.1[index]);
        }
    }
    end
}
