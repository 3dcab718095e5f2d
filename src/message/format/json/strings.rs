//! The well-known types that JSON holds as strings: `Timestamp`, `Duration` and `FieldMask`.

use std::ops::Range;

use crate::message::format::{Quoted, Result, invalid};

const NANOS: i64 = 1_000_000_000;
const DAY: i64 = 86_400;
const YEARS_1_TO_9999: Range<i64> = -62_135_596_800..253_402_300_800;
const LONGEST_DURATION: u64 = 315_576_000_000;

/// Seconds and nanoseconds.
pub type Time = (i64, i64);

pub fn print_timestamp(time @ (seconds, nanos): Time) -> Result<String> {
    check_timestamp(time)?;
    let (days, clock) = (seconds.div_euclid(DAY), seconds.rem_euclid(DAY));
    // The estimate is at most a year off.
    let estimate = 1970 + (days * 400).div_euclid(146_097);
    let year = (estimate - 1..=estimate + 1).rfind(|&year| first_day(year, 1) <= days).unwrap_or(estimate);
    let month = (1..=12).rfind(|&month| first_day(year, month) <= days).unwrap_or(1);
    let day = days - first_day(year, month) + 1;
    let (hour, minute, second) = (clock / 3600, clock / 60 % 60, clock % 60);
    Ok(format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{}Z", fraction(nanos)))
}

pub fn parse_timestamp(text: &str) -> Result<Time> {
    let expected = || invalid!("expected a time such as \"2001-02-03T04:05:06.7Z\", got {}", Quoted(text));
    let time = read_timestamp(text).ok_or_else(expected)?;
    check_timestamp(time).map(|()| time)
}

fn read_timestamp(text: &str) -> Option<Time> {
    let (date, rest) = text.split_once('T')?;
    let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
    let (clock, decimals) = clock.split_once('.').unwrap_or((clock, ""));
    let [year, month, day] = numbers(date, '-', [1..10_000, 1..13, 1..32])?;
    let [hour, minute, second] = numbers(clock, ':', [0..24, 0..60, 0..60])?;
    let offset = match zone.split_at(1) {
        ("Z", "") => 0,
        ("Z", _) => return None,
        (sign, offset) => {
            let [hours, minutes] = numbers(offset, ':', [0..100, 0..100])?;
            (hours * 3600 + minutes * 60) * if sign == "-" { -1 } else { 1 }
        }
    };
    let days = first_day(year, month) + day - 1;
    let is_valid = date.find('-') == Some(4) && days < first_day(year, month + 1) && decimals.len() <= 9;
    is_valid.then_some((days * DAY + hour * 3600 + minute * 60 + second - offset, nanos_of(decimals)?))
}

fn check_timestamp((seconds, nanos): Time) -> Result<()> {
    if YEARS_1_TO_9999.contains(&seconds) && (0..NANOS).contains(&nanos) {
        return Ok(());
    }
    Err(invalid!("{seconds} s and {nanos} ns are not a Timestamp, which lies in the years 1 to 9999"))
}

/// The days from 1970 to the start of a month. Month 13 is the next January.
fn first_day(year: i64, month: i64) -> i64 {
    // Years are counted from March, so that a leap day comes last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    year * 365 + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) + (153 * month + 2) / 5 - 719_468
}

fn numbers<const N: usize>(text: &str, separator: char, ranges: [Range<i64>; N]) -> Option<[i64; N]> {
    let (mut parts, mut numbers) = (text.split(separator), [0; N]);
    for (number, range) in numbers.iter_mut().zip(ranges) {
        let most_digits = (range.end - 1).ilog10() as usize + 1;
        let part = parts.next().filter(|part| part.len() <= most_digits && is_digits(part))?;
        *number = part.parse().ok().filter(|number| range.contains(number))?;
    }
    parts.next().is_none().then_some(numbers)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Like Google's parser, rounds what is finer than a nanosecond.
fn nanos_of(decimals: &str) -> Option<i64> {
    let seconds: f64 = is_digits(decimals).then(|| format!("0.{decimals}"))?.parse().ok()?;
    Some((seconds * NANOS as f64).round_ties_even() as i64)
}

/// No digits, or three, six or nine.
fn fraction(nanos: i64) -> String {
    match nanos {
        0 => String::new(),
        _ if nanos % 1_000_000 == 0 => format!(".{:03}", nanos / 1_000_000),
        _ if nanos % 1000 == 0 => format!(".{:06}", nanos / 1000),
        _ => format!(".{nanos:09}"),
    }
}

pub fn print_duration(time @ (seconds, nanos): Time) -> Result<String> {
    check_duration(time)?;
    Ok(format!("{}{}{}s", if seconds < 0 || nanos < 0 { "-" } else { "" }, seconds.abs(), fraction(nanos.abs())))
}

pub fn parse_duration(text: &str) -> Result<Time> {
    let read = || {
        let number = text.strip_suffix('s')?;
        let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
        Some((whole.parse().ok()?, nanos_of(decimals)? * if whole.starts_with('-') { -1 } else { 1 }))
    };
    let time = read().ok_or_else(|| invalid!("expected a duration such as \"1.5s\", got {}", Quoted(text)))?;
    check_duration(time).map(|()| time)
}

fn check_duration((seconds, nanos): Time) -> Result<()> {
    if seconds.unsigned_abs() <= LONGEST_DURATION && nanos.abs() < NANOS && seconds.signum() * nanos.signum() >= 0 {
        return Ok(());
    }
    Err(invalid!("{seconds} s and {nanos} ns are not a Duration, which has one sign and at most 10,000 years"))
}

/// A path of a `FieldMask` in camelCase.
pub fn print_path(path: &str) -> Result<String> {
    let mut words = path.split('_');
    let mut camel = String::from(words.next().unwrap_or_default());
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    }
    match parse_path(&camel) {
        Ok(again) if again == path => Ok(camel),
        _ => Err(invalid!("the path {} would not come back from camelCase", Quoted(path))),
    }
}

pub fn parse_path(camel: &str) -> Result<String> {
    let mut path = String::new();
    for letter in camel.chars() {
        match letter {
            '_' => return Err(invalid!("expected a path in camelCase, got {}", Quoted(camel))),
            _ if letter.is_uppercase() => path.extend(['_'].into_iter().chain(letter.to_lowercase())),
            _ => path.push(letter),
        }
    }
    Ok(path)
}
