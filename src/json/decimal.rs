//! A shortcut for the decimals that make up most float32 tensors.
//!
//! Clients print a float32 with up to 17 digits, though it has about 7. So an estimate in float64,
//! made from eight digits at a time, almost always settles which float32 is nearest.

use std::hint::select_unpredictable;

const ONES: u64 = u64::MAX / 255;
/// The bits of a float64 that a float32 lacks.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
/// The estimate leaves out less than 1e-16, which from here up is under 2^14 of its last place.
const SMALLEST: f64 = 1e-4;
const MARGIN: u64 = 1 << 15;

/// The nearest float32 to the number that `text` starts with, and that number's length. There is
/// no answer for a number with an exponent, or whenever the estimate leaves any doubt.
#[inline(always)]
pub fn plain_float32(text: &[u8]) -> Option<(f32, usize)> {
    let text: &[u8; 40] = text.first_chunk()?;
    let is_negative = text[0] == b'-';
    let start = usize::from(is_negative);
    let (mut estimate, mut len) = match text[start..] {
        [digit @ b'0'..=b'9', b'.', ..] => (f64::from(digit - b'0'), start + 1),
        _ => match digits(text, start)? {
            (whole, len @ 1..8) if len == 1 || text[start] != b'0' => (value(whole << (64 - 8 * len)), start + len),
            _ => return None,
        },
    };
    let mut is_whole_text = true;
    if text[len] == b'.' {
        let [first, second, third] = [digits(text, len + 1)?, digits(text, len + 9)?, digits(text, len + 17)?];
        if first.1 == 0 {
            return None;
        }
        let second = select_unpredictable(first.1 == 8, second, (0, 0));
        let third_len = select_unpredictable(second.1 == 8, third.1, 0);
        estimate += value(first.0) * 1e-8 + value(second.0) * 1e-16;
        len += 1 + first.1 + second.1 + third_len;
        is_whole_text = third_len == 0;
    }
    let from_halfway = (estimate.to_bits() % (1 << DROPPED_BITS)).abs_diff(1 << (DROPPED_BITS - 1));
    let is_sure = if estimate >= SMALLEST { from_halfway > MARGIN } else { estimate == 0.0 && is_whole_text };
    let number = f32::from_bits((estimate as f32).to_bits() | u32::from(is_negative) << 31);
    (is_sure && !matches!(text.get(len)?, b'0'..=b'9' | b'e' | b'E')).then_some((number, len))
}

/// The run of up to eight digits at `at`, one in each byte and followed by zeros, and its length.
#[inline(always)]
fn digits(text: &[u8], at: usize) -> Option<(u64, usize)> {
    let bytes = u64::from_le_bytes(*text.get(at..)?.first_chunk()?) ^ (ONES * u64::from(b'0'));
    let others = (bytes.wrapping_add(ONES * (0x80 - 10)) | bytes) & (ONES * 0x80);
    let before_others = ((others & others.wrapping_neg()) >> 7).wrapping_sub(1);
    Some((bytes & before_others, others.trailing_zeros() as usize / 8))
}

/// Eight digits as one number: neighbours join into pairs, then fours, then all.
#[inline(always)]
fn value(digits: u64) -> f64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    f64::from((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the shortcut answered. If it did, its answer is the standard library's.
    fn agrees(number: &str) -> bool {
        let Some((found, len)) = plain_float32(format!("{number},{}", "7".repeat(40)).as_bytes()) else { return false };
        assert_eq!((found.to_bits(), len), (number.parse::<f32>().unwrap().to_bits(), number.len()), "{number}");
        true
    }

    #[test]
    fn nearly_all_printed_floats_take_the_shortcut() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut number = || (random.f32() - 0.5) * 10_f32.powi(random.i32(0..7));
        let answered = (0..50_000).filter(|_| agrees(&number().to_string()) & agrees(&f64::from(number()).to_string()));
        assert!(answered.count() > 49_900);
        assert!(["0", "-0", "0.0", "-0.0", "255", "1.5"].into_iter().all(agrees));
    }

    #[test]
    fn numbers_around_a_tie_round_as_they_should() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let below = random.f32() * 10_f32.powi(random.i32(-6..9));
            let tie = f64::from(below).midpoint(below.next_up().into());
            let nudge = random.i64(-1 << 20..1 << 20) >> random.u32(0..22);
            let number = f64::from_bits(tie.to_bits().wrapping_add_signed(nudge));
            agrees(&format!("{number:.*}", random.usize(0..30)));
        }
    }

    #[test]
    fn other_forms_are_left_to_the_full_parser() {
        for text in
            ["1e3", "1.5E3", "-", "NaN", ".5", "1.", "007", "12345678", "0.00000000000000001", "0.00001", "\u{e9}"]
        {
            assert!(!agrees(text), "{text}");
        }
    }
}
