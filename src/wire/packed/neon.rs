//! Varints on 64-bit ARM with NEON. Holding a `Neon` proves that the CPU has it.

use std::arch::aarch64::*;

use super::batch::{BATCH, BATCH_BYTES, BatchKernel};
use super::portable::{decode_words, encode_words, gather, scatter};
use super::shuffle::{Vector, append_joined, decode_steps, load, store};

impl Vector for uint8x16_t {}
impl Vector for uint32x4_t {}

#[derive(Clone, Copy, Debug)]
pub struct Neon(());

impl Neon {
    pub(super) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
}

#[allow(unsafe_code)]
impl BatchKernel for Neon {
    const HAS_SHORT_PATH: bool = true;

    /// The compiler may use NEON everywhere.
    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize {
        // SAFETY: `detect` found NEON.
        decode_words(input, values, |block| unsafe { find_ends(block) }, gather)
    }

    #[inline(always)]
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        encode_words(values, bytes, scatter)
    }

    #[inline(always)]
    fn decode_short(self, input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
        // SAFETY: `detect` found NEON.
        unsafe { decode_short(input, values) }
    }

    #[inline(always)]
    fn encode_short(self, groups: &[[u32; 8]], bytes: &mut [u8; BATCH_BYTES]) -> usize {
        // SAFETY: `detect` found NEON.
        unsafe { encode_short(groups, bytes) }
    }
}

/// One bit for each byte of `block` that ends a varint. NEON has no instruction that gathers sign
/// bits, so each byte becomes its own bit, and neighbours are added three times.
#[inline]
#[target_feature(enable = "neon")]
fn find_ends(block: &[u8; 64]) -> u64 {
    let bits = load(&[0x8040_2010_0804_0201_u64; 2]);
    let ends = |quarter: usize| vandq_u8(vcltq_u8(load(&block.as_chunks::<16>().0[quarter]), vdupq_n_u8(0x80)), bits);
    let nibbles = vpaddq_u8(vpaddq_u8(ends(0), ends(1)), vpaddq_u8(ends(2), ends(3)));
    vgetq_lane_u64::<0>(vreinterpretq_u64_u8(vpaddq_u8(nibbles, nibbles)))
}

#[target_feature(enable = "neon")]
fn decode_short(input: &mut &[u8], values: &mut [u32; BATCH]) -> usize {
    let decode_step = |bytes: &[u8; 16], spread: &[u32; 8], slots: &mut [u32; 8]| {
        for (spread, slots) in spread.as_chunks::<4>().0.iter().zip(slots.as_chunks_mut::<4>().0) {
            let words = vreinterpretq_u32_u8(vqtbl1q_u8(load(bytes), load(spread)));
            // Subtracting one sets every bit below a lane's first end, and none of the payload bits above it.
            let below_first_end = vsubq_u32(vbicq_u32(vdupq_n_u32(0x8080_8080), words), vdupq_n_u32(1));
            let payload = vreinterpretq_u16_u32(vandq_u32(vandq_u32(words, vdupq_n_u32(0x7f7f_7f7f)), below_first_end));
            let pairs = vreinterpretq_u32_u16(vsliq_n_u16::<7>(payload, vshrq_n_u16::<8>(payload)));
            store(slots, vsliq_n_u32::<14>(pairs, vshrq_n_u32::<16>(pairs)));
        }
    };
    decode_steps(input, values, |block| find_ends(block), decode_step)
}

#[target_feature(enable = "neon")]
fn encode_short(groups: &[[u32; 8]], bytes: &mut [u8; BATCH_BYTES]) -> usize {
    let mut end = 0;
    for group in groups.as_flattened().as_chunks::<4>().0 {
        let value: uint32x4_t = load(group);
        let [second, third, fourth] = [7, 14, 21].map(|bits| vcgeq_u32(value, vdupq_n_u32(1 << bits)));
        let and = |vector, mask| vandq_u32(vector, vdupq_n_u32(mask));
        let pairs = vsliq_n_u32::<16>(and(value, 0x3fff), vshrq_n_u32::<14>(value));
        // Adding a pair's upper seven bits to it moves them up by one.
        let payload = vaddq_u32(pairs, and(pairs, 0x3f80_3f80));
        let flags = vorrq_u32(vorrq_u32(and(second, 0x80), and(third, 0x8000)), and(fourth, 0x80_0000));
        let words = vreinterpretq_u8_u32(vorrq_u32(payload, flags));

        let ones = vandq_u32(veorq_u32(veorq_u32(second, third), fourth), load(&[1_u32, 2, 4, 8]));
        let index = vaddvq_u32(vorrq_u32(ones, vandq_u32(third, load(&[16_u32, 32, 64, 128]))));
        append_joined(bytes, &mut end, index as usize, |shuffle| vqtbl1q_u8(words, shuffle));
    }
    end
}
