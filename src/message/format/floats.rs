//! The digits that Python and upb print for floating-point numbers.

use super::Text;

/// The double with the fewest digits, but at least six, that still rounds to `value`.
pub fn shortened(value: f32) -> f64 {
    let is_power_of_two = value.to_bits() << 9 == 0;
    if value.is_normal() && !is_power_of_two {
        // Here the shortest digits are also the correctly rounded ones.
        if let Some(short) = reread(zmij::Buffer::new().format_finite(value), value) {
            return short;
        }
    }
    if value == 0.0 || !value.is_finite() {
        return value.into();
    }
    (5..9).find_map(|decimals| reread(&format!("{value:.decimals$e}"), value)).unwrap_or(value.into())
}

fn reread(digits: &str, value: f32) -> Option<f64> {
    digits.parse().ok().filter(|&short: &f64| short as f32 == value)
}

/// Python's `repr`.
pub fn write_repr(value: f64, out: &mut Text) {
    if value == 0.0 || (1e-4..1e16).contains(&value.abs()) {
        return out.push(zmij::Buffer::new().format_finite(value));
    }
    let scientific = format!("{value:e}");
    match split_exponent(&scientific) {
        Some((mantissa, exponent)) => write!(out, "{mantissa}e{exponent:+03}"),
        None => out.push(&scientific.to_lowercase()),
    }
}

/// C's `%.*g`, with `few` digits if `is_exact` takes those, and otherwise with `all`.
pub fn general(value: f64, [few, all]: [usize; 2], is_exact: impl Fn(&str) -> bool) -> String {
    Some(with_digits(value, few)).filter(|short| is_exact(short)).unwrap_or_else(|| with_digits(value, all))
}

fn with_digits(value: f64, digits: usize) -> String {
    fn trimmed(number: &str) -> &str {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
    }
    let scientific = format!("{value:.*e}", digits - 1);
    match split_exponent(&scientific) {
        Some((_, exponent)) if (-4..digits as i32).contains(&exponent) => {
            trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize)).into()
        }
        Some((mantissa, exponent)) => format!("{}e{exponent:+03}", trimmed(mantissa)),
        None => scientific.to_lowercase(),
    }
}

/// `None` for infinity and NaN.
fn split_exponent(scientific: &str) -> Option<(&str, i32)> {
    let (mantissa, exponent) = scientific.split_once('e')?;
    Some((mantissa, exponent.parse().ok()?))
}
