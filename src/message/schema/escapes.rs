//! C's escapes, as the text format and the default of a bytes field have them.

/// Appends at most `text.len()` bytes. Like Google's Python parser, keeps an escape that it does not know.
pub fn unescape(mut text: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = text.iter().position(|&byte| byte == b'\\') {
        bytes.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        if matches!(text.first()?, b'0'..=b'7') {
            bytes.push(number(&mut text, 8, 1, 3)?.try_into().ok()?);
            continue;
        }
        match *text.split_off_first()? {
            b'x' | b'X' => bytes.push(number(&mut text, 16, 1, 2)? as u8),
            letter @ (b'u' | b'U') => {
                let digits = if letter == b'u' { 4 } else { 8 };
                let character = char::from_u32(number(&mut text, 16, digits, digits)?)?;
                bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            plain @ (b'\\' | b'\'' | b'"' | b'?') => bytes.push(plain),
            // BEL to CR are consecutive.
            letter => match b"abtnvfr".iter().position(|&name| name == letter) {
                Some(index) => bytes.push(7 + index as u8),
                None => bytes.extend([b'\\', letter]),
            },
        }
    }
    bytes.extend_from_slice(text);
    Some(())
}

fn number(text: &mut &[u8], radix: u32, fewest: usize, most: usize) -> Option<u32> {
    let count = text.iter().take(most).take_while(|&&digit| char::from(digit).is_digit(radix)).count();
    let digits = text.split_off(..count).filter(|_| count >= fewest)?;
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
