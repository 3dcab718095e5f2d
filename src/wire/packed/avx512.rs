//! Varints on x86-64 with AVX-512. Holding an `Avx512` proves that the CPU has its features.
//!
//! Byte permutes and compression (VBMI and VBMI2) move long varints eight at a time. Short ones
//! take AVX2's path.

use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::batch::{BATCH, BATCH_BYTES, BatchKernel};
use super::portable::{CONTINUATION_BITS, PAYLOAD_BITS, encode_words};
use super::shuffle::{Vector, load, store};

impl Vector for __m512i {}

#[derive(Clone, Copy, Debug)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512cd")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi")
            && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().filter(|_| found).map(Self)
    }
}

#[allow(unsafe_code)]
impl BatchKernel for Avx512 {
    const HAS_SHORT_PATH: bool = true;

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "bmi1,bmi2,lzcnt,popcnt,avx512bw,avx512cd,avx512vl,avx512vbmi,avx512vbmi2")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `detect` found these features.
        unsafe { run(work) }
    }

    #[inline(always)]
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize {
        // SAFETY: `detect` found the function's features.
        unsafe { decode_avx512(input, values) }
    }

    #[inline(always)]
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        // SAFETY: `detect` found the function's features.
        unsafe { encode_avx512(values, bytes) }
    }

    #[inline(always)]
    fn decode_short(self, input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
        self.0.decode_short(input, values)
    }

    #[inline(always)]
    fn encode_short(self, groups: &[[u32; 8]], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        self.0.encode_short(groups, bytes)
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn lanes(word: u64) -> __m512i {
    _mm512_set1_epi64(word as i64)
}

/// Keeps the payload bits of each lane's first varint, and says which lanes hold no end.
#[inline]
#[target_feature(enable = "avx512f")]
fn first_varint(words: __m512i) -> (__m512i, __mmask8) {
    let ends = _mm512_andnot_si512(words, lanes(CONTINUATION_BITS));
    let through_first_end = _mm512_xor_si512(ends, _mm512_sub_epi64(ends, lanes(1)));
    let payload = _mm512_and_si512(_mm512_and_si512(words, through_first_end), lanes(PAYLOAD_BITS));
    (payload, _mm512_testn_epi64_mask(ends, ends))
}

#[target_feature(enable = "bmi1,bmi2,lzcnt,popcnt,avx512bw,avx512vbmi,avx512vbmi2")]
fn decode_avx512(input: &mut &[u8], values: &mut [u64; BATCH]) -> usize {
    let positions = load(&std::array::from_fn::<u8, 64, _>(|index| index as u8));
    let lane_numbers = load(&std::array::from_fn::<u8, 64, _>(|index| index as u8 / 8));
    let join_pairs = |payload| _mm512_maddubs_epi16(_mm512_set1_epi16(0x8001_u16 as i16), payload);

    let (mut rest, mut count) = (*input, 0);
    while let (Some(block), Some(slots)) = (rest.first_chunk::<64>(), values[count..].first_chunk_mut::<64>()) {
        let block = load(block);
        let continues = _mm512_movepi8_mask(block);
        let two_continue = continues & continues >> 1;
        let four_continue = two_continue & two_continue >> 2;
        let eight_continue = four_continue & four_continue >> 4;
        if eight_continue & eight_continue >> 2 != 0 {
            break;
        }
        let ends = !continues;
        let found = ends.count_ones() as usize;
        let starts = _mm512_maskz_compress_epi8(ends << 1 | 1, positions);
        let mut wanted = lane_numbers;
        for slots in slots.as_chunks_mut::<8>().0.iter_mut().take(found.div_ceil(8)) {
            // Each lane gets the eight bytes from its value's start. Indices wrap only past the value's end.
            let indices = _mm512_add_epi8(_mm512_permutexvar_epi8(wanted, starts), lanes(0x0706_0504_0302_0100));
            let (payload, longer) = first_varint(_mm512_permutexvar_epi8(indices, block));
            let quads = _mm512_madd_epi16(join_pairs(payload), _mm512_set1_epi32(0x4000_0001));
            // 0xca takes bits from the second operand where the first is set, else from the third.
            let mut value = _mm512_ternarylogic_epi64::<0xca>(lanes(0x0fff_ffff), quads, _mm512_srli_epi64::<4>(quads));
            if eight_continue != 0 {
                let indices = _mm512_add_epi8(indices, _mm512_set1_epi8(8));
                let (payload, _) = first_varint(_mm512_permutexvar_epi8(indices, block));
                value = _mm512_mask_or_epi64(value, longer, value, _mm512_slli_epi64::<56>(join_pairs(payload)));
            }
            store(slots, value);
            wanted = _mm512_add_epi8(wanted, _mm512_set1_epi8(8));
        }
        count += found;
        rest = &rest[64 - ends.leading_zeros() as usize..];
    }
    *input = rest;
    count
}

#[target_feature(enable = "bmi1,bmi2,lzcnt,popcnt,avx512bw,avx512cd,avx512vbmi,avx512vbmi2")]
fn encode_avx512(values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize {
    let scatter = |value| _pdep_u64(value, PAYLOAD_BITS);
    let (groups, tail) = values.as_chunks::<8>();
    let mut end = 0;
    for group in groups {
        let value = load(group);
        if _mm512_test_epi64_mask(value, lanes(0xff << 56)) != 0 {
            end += encode_words(group, &mut bytes[end..], scatter);
            continue;
        }
        let bit_offsets = lanes(u64::from_le_bytes([0, 7, 14, 21, 28, 35, 42, 49]));
        let payload = _mm512_and_si512(_mm512_multishift_epi64_epi8(bit_offsets, value), lanes(PAYLOAD_BITS));
        let unused_bits = _mm512_and_si512(_mm512_lzcnt_epi64(_mm512_or_si512(payload, lanes(1))), lanes(!7));
        let used = _mm512_srlv_epi64(lanes(CONTINUATION_BITS), unused_bits);
        let kept = _mm512_movepi8_mask(used);
        let words = _mm512_or_si512(payload, _mm512_srli_epi64::<8>(used));
        store(bytes[end..].first_chunk_mut::<64>().unwrap(), _mm512_maskz_compress_epi8(kept, words));
        end += kept.count_ones() as usize;
    }
    end + encode_words(tail, &mut bytes[end..], scatter)
}
