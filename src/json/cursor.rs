//! JSON's tokens.

use std::borrow::Cow;

use crate::tensor::{Error, Result, invalid};

const BLOCK: usize = 128;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// The whole document up to the end of what may be read, so that errors can give a position.
    pub text: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// After an item: whether another follows, or `close` ends the list.
    #[inline]
    pub fn has_next(&mut self, close: u8) -> Result<bool> {
        if self.eat(b',') {
            Ok(true)
        } else if self.eat(close) {
            Ok(false)
        } else {
            Err(self.expected(format_args!("',' or '{}'", close as char)))
        }
    }

    #[cold]
    pub fn expected(&self, what: impl std::fmt::Display) -> Error {
        match self.rest() {
            [] => invalid!("expected {what} at byte {} of the JSON, where it ends", self.at),
            rest => {
                let found = String::from_utf8_lossy(&rest[..rest.len().min(24)]);
                invalid!("expected {what} at byte {} of the JSON, found {found:?}", self.at)
            }
        }
    }

    /// The run of bytes that a number or a word such as `true` takes.
    #[inline]
    pub fn word(&self) -> &'a [u8] {
        let rest = self.rest();
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        &rest[..rest.iter().position(|byte| !is_part(byte)).unwrap_or(rest.len())]
    }

    /// Whether a number starts here as JSON has them, or `NaN`, `Infinity` or `-Infinity`. Parsers
    /// of floats take more, such as `+1`, `.5` and `inf`, but find the end as JSON does.
    #[inline]
    pub fn is_at_number(&self) -> bool {
        let unsigned = self.rest().strip_prefix(b"-").unwrap_or(self.rest());
        let (whole, after) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
        match (whole, after) {
            ([], _) => unsigned.starts_with(b"Infinity") || self.rest().starts_with(b"NaN"),
            ([b'0', _, ..], _) => false,
            (_, [b'.', fraction @ ..]) => fraction.first().is_some_and(u8::is_ascii_digit),
            _ => true,
        }
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a string"));
        }
        let start = self.at;
        let has_escapes = self.skip_string()?;
        let quoted = &self.text[start..self.at];
        let text = match has_escapes {
            true => serde_json::from_slice(quoted).ok().map(Cow::Owned),
            false if quoted.iter().fold(u8::MAX, |least, &byte| least.min(byte)) < b' ' => None,
            false => simdutf8::basic::from_utf8(&quoted[1..quoted.len() - 1]).ok().map(Cow::Borrowed),
        };
        text.ok_or_else(|| invalid!("the string at byte {start} of the JSON is not valid UTF-8, or has a bad escape or a bare control character"))
    }

    /// Starts at the opening quote, and says whether the string has escapes.
    fn skip_string(&mut self) -> Result<bool> {
        let (mut at, mut has_escapes) = (self.at + 1, false);
        while let Some(offset) = self.text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
            at += offset + 1;
            if self.text[at - 1] == b'"' {
                self.at = at;
                return Ok(has_escapes);
            }
            (at, has_escapes) = (at + 1, true);
        }
        Err(invalid!("the string at byte {} of the JSON never ends", self.at))
    }

    /// Passes over one value, finding its end but checking little else.
    pub fn skim(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'"') => self.skip_string().map(drop),
            Some(b'[' | b'{') => self.skim_nested(),
            _ if self.word().is_empty() => Err(self.expected("a value")),
            _ => {
                self.at += self.word().len();
                Ok(())
            }
        }
    }

    fn skim_nested(&mut self) -> Result<()> {
        // Setting one bit turns square brackets into curly ones.
        let is = |byte: u8, curly: u8| byte | 0x20 == curly;
        let (start, mut depth) = (self.at, 0_usize);
        while self.at < self.text.len() {
            // Most of a tensor is numbers, which are passed a block at a time.
            if let Some(block) = self.rest().first_chunk::<BLOCK>() {
                let (mut opens, mut closes, mut quotes) = (0_u8, 0_u8, 0_u8);
                for &byte in block {
                    opens += u8::from(is(byte, b'{'));
                    closes += u8::from(is(byte, b'}'));
                    quotes += u8::from(byte == b'"');
                }
                if quotes == 0 && depth > closes.into() {
                    depth = depth + usize::from(opens) - usize::from(closes);
                    self.at += BLOCK;
                    continue;
                }
            }
            let end = self.text.len().min(self.at + BLOCK);
            while self.at < end {
                let byte = self.text[self.at];
                if byte == b'"' {
                    self.skip_string()?;
                    continue;
                }
                self.at += 1;
                depth = depth + usize::from(is(byte, b'{')) - usize::from(is(byte, b'}'));
                if depth == 0 {
                    return Ok(());
                }
            }
        }
        Err(invalid!("the list or object at byte {start} of the JSON never ends"))
    }
}
