//! Varints on x86-64 with AVX2. Holding an `Avx2` proves that the CPU has its features.

use std::arch::x86_64::*;

use super::batch::{BATCH, BATCH_BYTES, BatchKernel};
use super::portable::{PAYLOAD_BITS, decode_words, encode_words, gather, scatter};
use super::shuffle::{Vector, append_joined, decode_steps, load, store};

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
        found.then(|| Self { slow_pext: is_early_amd() })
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

impl Vector for __m128i {}
impl Vector for __m256i {}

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

#[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
fn decode_short(input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
    let decode_step = |bytes: &[u8; 16], spread: &[u32; 8], slots: &mut [u32; 8]| {
        let words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load(bytes)), load(spread));
        // Subtracting one sets every bit below a lane's first end, and none of the payload bits above it.
        let below_first_end = _mm256_sub_epi32(_mm256_andnot_si256(words, lanes(0x8080_8080)), lanes(1));
        let payload = _mm256_and_si256(_mm256_and_si256(words, lanes(0x7f7f_7f7f)), below_first_end);
        let value = _mm256_madd_epi16(_mm256_maddubs_epi16(lanes(0x8001_8001), payload), lanes(0x4000_0001));
        store(slots, value);
    };
    decode_steps(input, values, |block| find_ends(block), decode_step)
}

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
            append_joined(bytes, &mut end, index, |shuffle| _mm_shuffle_epi8(words, shuffle));
        }
    }
    end
}
