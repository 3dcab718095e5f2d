//! JSON numbers as each dtype. Each reader gives `None` for what is not a number or does not fit.

use std::cmp::Ordering;

use half::{bf16, f16};
use jiter::{Jiter, Peek};

use super::Value;
use crate::tensor::Result;

impl Value<'_> {
    pub fn integer<T: TryFrom<i128>>(self) -> Result<T> {
        self.number(integer).ok_or_else(|| self.expected("an integer"))
    }

    pub(super) fn number<T>(self, read: impl FnOnce(&mut Jiter, Peek) -> Option<T>) -> Option<T> {
        whole_text(self.json(), read)
    }
}

/// Reads a text that holds one number and nothing else.
pub fn whole_text<T>(text: &[u8], read: impl FnOnce(&mut Jiter, Peek) -> Option<T>) -> Option<T> {
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    let peek = parser.peek().ok()?;
    read(&mut parser, peek).filter(|_| parser.finish().is_ok())
}

pub fn is_written_as_integer(number: &[u8]) -> bool {
    number.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'))
}

/// Takes ".0" after a whole number, from writers that have only floats. jiter's own integers end at 18 digits.
pub fn integer<T: TryFrom<i128>>(parser: &mut Jiter, peek: Peek) -> Option<T> {
    let text = parser.known_number_bytes(peek).ok()?;
    let whole = text.strip_suffix(b".0").unwrap_or(text);
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    let magnitude = i128::from(digits.iter().try_fold(0_u64, |sum, digit| {
        sum.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    })?);
    T::try_from(if digits.len() < whole.len() { -magnitude } else { magnitude }).ok()
}

pub trait Float: Copy + Into<f64> {
    /// The nearest value, and of two that are as near, the even one.
    fn nearest(number: f64) -> Self;
}

impl Float for f64 {
    fn nearest(number: f64) -> Self {
        number
    }
}

impl Float for f32 {
    fn nearest(number: f64) -> Self {
        number as f32
    }
}

impl Float for f16 {
    fn nearest(number: f64) -> Self {
        Self::from_f32(round_to_odd(number))
    }
}

impl Float for bf16 {
    fn nearest(number: f64) -> Self {
        Self::from_f32(round_to_odd(number))
    }
}

/// Rounding this again, to fewer bits, is as good as rounding once. `half`'s own `from_f64` can round twice.
fn round_to_odd(number: f64) -> f32 {
    let near = number as f32;
    match number.partial_cmp(&near.into()) {
        Some(Ordering::Less) if near.to_bits().is_multiple_of(2) => near.next_down(),
        Some(Ordering::Greater) if near.to_bits().is_multiple_of(2) => near.next_up(),
        _ => near,
    }
}

/// The value nearest to the decimal as it is written. A finite one may not become infinite.
#[inline(always)]
pub fn float<T: Float>(parser: &mut Jiter, peek: Peek) -> Option<T> {
    let start = parser.current_index();
    let mut double = parser.known_float(peek).ok()?;
    if size_of::<T>() < size_of::<f64>() && is_tie::<T>(double) {
        double = break_tie(double, parser.slice_to_current(start));
    }
    let number = T::nearest(double);
    (!number.into().is_infinite() || parser.slice_to_current(start).ends_with(b"Infinity")).then_some(number)
}

/// Like `read`, but `null` is NaN.
pub fn or_nan<T: Float>(read: impl Fn(&mut Jiter, Peek) -> Option<T>) -> impl Fn(&mut Jiter, Peek) -> Option<T> {
    move |parser, peek| match peek {
        Peek::Null => parser.known_null().ok().map(|()| T::nearest(f64::NAN)),
        _ => read(parser, peek),
    }
}

/// Like [`float`], but a number that is written as an integer may not be rounded.
pub fn float_or_exact_integer<T: Float>(parser: &mut Jiter, peek: Peek) -> Option<T> {
    let start = parser.current_index();
    let number = float::<T>(parser, peek)?;
    let (text, value) = (parser.slice_to_current(start), number.into());
    // Where the next integer has a value of its own, so has each smaller one.
    let is_exact =
        || T::nearest(value.abs() + 1.0).into() - value.abs() == 1.0 || text == format!("{value:.0}").as_bytes();
    (!is_written_as_integer(text) || is_exact()).then_some(number)
}

/// Whether `double` lies just halfway between two values of `T`, which is float32 or narrower.
fn is_tie<T: Float>(double: f64) -> bool {
    const UNUSED_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS - 1;
    let nearest = |bits| T::nearest(f64::from_bits(bits)).into();
    let bits = double.abs().to_bits();
    bits.trailing_zeros() >= UNUSED_BITS && nearest(bits.saturating_sub(1)) < nearest(bits + 1)
}

/// Moves `tie` a little towards the decimal `text`, which float64 may have rounded to it.
#[cold]
fn break_tie(tie: f64, text: &[u8]) -> f64 {
    let significant_digits = |text: &[u8]| {
        let mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
        let mut digits: Vec<u8> =
            mantissa.copied().filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').collect();
        digits.truncate(digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1));
        digits
    };
    // A tie has at most 113 digits. None is a power of ten, so both numbers start at the same place.
    let order = significant_digits(text).cmp(&significant_digits(format!("{tie:.112e}").as_bytes()));
    f64::from_bits(tie.to_bits().wrapping_add_signed(order as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: Float>(text: &str) -> Option<f64> {
        whole_text(text.as_bytes(), float::<T>).map(Into::into)
    }

    /// The tie between two neighbours, and decimals just beside it that float64 cannot tell from it.
    fn check_around_the_tie<T: Float>(below: f64, above: f64, is_below_even: bool) {
        let exact = format!("{:.130e}", below.midpoint(above));
        let (digits, exponent) = exact.split_once('e').unwrap();
        let last = digits.rfind(|digit| !matches!(digit, '0' | '.')).unwrap();
        let lowered = char::from(digits.as_bytes()[last] - 1);
        let under = format!("{}{lowered}{}e{exponent}", &digits[..last], digits[last + 1..].replace('0', "9"));
        let even = if is_below_even { below } else { above };
        for (text, expected) in [(under, below), (format!("{digits}1e{exponent}"), above), (exact.clone(), even)] {
            assert_eq!((read::<T>(&text), read::<T>(&format!("-{text}"))), (Some(expected), Some(-expected)), "{text}");
        }
    }

    #[test]
    fn decimals_are_rounded_once() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let bits = random.u32(..f32::MAX.to_bits()) >> random.choice([0, 0, 9, 30]).unwrap();
            let [below, above] = [bits, bits + 1].map(|bits| f32::from_bits(bits).into());
            check_around_the_tie::<f32>(below, above, bits.is_multiple_of(2));
            let bits = random.u16(..f16::MAX.to_bits());
            let [below, above] = [bits, bits + 1].map(|bits| f16::from_bits(bits).into());
            check_around_the_tie::<f16>(below, above, bits.is_multiple_of(2));
            let bits = random.u16(..bf16::MAX.to_bits());
            let [below, above] = [bits, bits + 1].map(|bits| bf16::from_bits(bits).into());
            check_around_the_tie::<bf16>(below, above, bits.is_multiple_of(2));
        }
    }

    #[test]
    fn float32_is_that_of_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let below = random.f32() * 10_f32.powi(random.i32(-6..9));
            let tie = f64::from(below).midpoint(below.next_up().into());
            let nudge = random.i64(-1 << 20..1 << 20) >> random.u32(0..22);
            let text = format!("{:.*}", random.usize(0..30), f64::from_bits(tie.to_bits().wrapping_add_signed(nudge)));
            assert_eq!(read::<f32>(&text), Some(text.parse::<f32>().unwrap().into()), "{text}");
        }
    }

    #[test]
    fn only_infinity_is_infinite() {
        assert_eq!(read::<f16>("65519.99999999999999999"), Some(65504.0));
        assert_eq!([read::<f16>("65520"), read::<f32>("1e39"), read::<f64>("-1e999")], [None; 3]);
        assert_eq!(read::<f16>("-Infinity"), Some(f64::NEG_INFINITY));
    }

    #[test]
    fn integers_among_floats_are_exact_or_refused() {
        for offset in -3..=3_i64 {
            let is_read = |number: i64, read: fn(&mut Jiter, Peek) -> Option<f64>| {
                whole_text(number.to_string().as_bytes(), read).is_some()
            };
            let narrow = |parser: &mut Jiter, peek| float_or_exact_integer::<f32>(parser, peek).map(f64::from);
            let fits = offset <= 0 || offset % 2 == 0;
            assert_eq!(is_read((1 << 24) + offset, narrow), fits);
            assert_eq!(is_read(-(1 << 53) - offset, float_or_exact_integer), fits);
        }
    }
}
