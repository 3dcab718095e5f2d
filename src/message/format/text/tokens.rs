//! Splits text into tokens, and reads the scalars among them.

use crate::message::format::{FormatError, Quoted, Result, invalid};
use crate::message::memory::reserve_vec;
use crate::message::parse::Blob;
use crate::message::schema::{Field, FieldType, unescape};
use crate::message::tree::Value;

pub struct Tokens<'a> {
    text: &'a str,
    /// Empty at the end.
    pub current: &'a str,
    /// Where the current and the previous token start.
    start: usize,
    previous: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { text, current: "", start: 0, previous: 0 };
        tokens.advance();
        tokens
    }

    /// Returns the current token, and moves to the next.
    pub fn advance(&mut self) -> &'a str {
        let mut rest = &self.text[self.start + self.current.len()..];
        loop {
            rest = rest.trim_ascii_start();
            rest = match rest.chars().next() {
                Some('#') => rest.split_once(['\n', '\r']).map_or("", |(_, next_line)| next_line),
                Some(space) if space.is_whitespace() => &rest[space.len_utf8()..],
                _ => break,
            };
        }
        (self.previous, self.start) = (self.start, self.text.len() - rest.len());
        std::mem::replace(&mut self.current, &rest[..token_len(rest)])
    }

    pub fn accept(&mut self, symbol: u8) -> bool {
        let is_next = self.current.as_bytes() == [symbol];
        if is_next {
            self.advance();
        }
        is_next
    }

    pub fn expect(&mut self, symbol: u8) -> Result<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.expected(format_args!("\"{}\"", char::from(symbol)))) }
    }

    /// Takes an opening bracket, and returns the one that closes it.
    pub fn open_message(&mut self) -> Result<u8> {
        if self.accept(b'<') { Ok(b'>') } else { self.expect(b'{').map(|()| b'}') }
    }

    /// A name, or a number that stands for one.
    pub fn word(&mut self) -> Result<&'a str> {
        let is_word = self.current.starts_with(|first: char| first.is_alphanumeric() || first == '_');
        if is_word { Ok(self.advance()) } else { Err(self.expected("a field name")) }
    }

    pub fn extension_name(&mut self) -> Result<String> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.accept(b'.') {
            if !is_name(self.current) {
                return Err(self.expected("the name of an extension"));
            }
            parts.push(self.advance());
        }
        Ok(parts.join("."))
    }

    /// The URL of a type, up to the closing bracket.
    pub fn type_url(&mut self) -> Result<String> {
        let is_url = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&()*+,;=%/".contains(&byte);
        let mut name = String::new();
        while !self.current.is_empty() && self.current.bytes().all(is_url) {
            name.push_str(self.advance());
        }
        if name.is_empty() { Err(self.expected("a name")) } else { Ok(name) }
    }

    pub fn scalar(&mut self, field: &Field) -> Result<Value> {
        let token = self.current;
        let bits = match field.kind {
            FieldType::String | FieldType::Bytes => {
                return self.string(field.kind == FieldType::String).map(Value::Blob);
            }
            FieldType::Float => float(token).map(|value| (value as f32).to_bits().into()),
            FieldType::Double => float(token).map(f64::to_bits),
            FieldType::Bool => match token {
                "true" | "True" | "t" | "1" => Some(1),
                "false" | "False" | "f" | "0" => Some(0),
                _ => None,
            },
            _ => (field.enumeration.and_then(|enumeration| enumeration.number(token)).map(i128::from))
                .or_else(|| integer(token))
                .filter(|&value| field.holds(value))
                .map(|value| value as u64),
        };
        let bits = bits.ok_or_else(|| match field.enumeration {
            Some(enumeration) => self.expected(format_args!("a value of the enum {}", enumeration.full_name)),
            None => self.expected(format_args!("a value of type {}", field.type_name())),
        })?;
        self.advance();
        Ok(Value::Bits(bits))
    }

    pub fn skip_scalar(&mut self) -> Result<()> {
        let token = self.current;
        if is_string(token) {
            return self.string(false).map(drop);
        }
        if !is_name(token) && integer(token).is_none() && float(token).is_none() {
            return Err(self.expected("a value"));
        }
        self.advance();
        Ok(())
    }

    /// One or more literals in a row.
    fn string(&mut self, is_text: bool) -> Result<Blob> {
        let mut bytes = Vec::new();
        loop {
            let (quote, rest) = self.current.split_at_checked(1).filter(|_| is_string(self.current)).unzip();
            let (Some(quote), Some(rest)) = (quote, rest) else { return Err(self.expected("a string")) };
            let contents = rest.strip_suffix(quote).ok_or_else(|| self.error(invalid!("the string does not end")))?;
            reserve_vec(&mut bytes, contents.len());
            unescape(contents.as_bytes(), &mut bytes)
                .ok_or_else(|| self.error(invalid!("the string has an invalid escape")))?;
            self.advance();
            if !is_string(self.current) {
                break;
            }
        }
        if is_text && simdutf8::basic::from_utf8(&bytes).is_err() {
            return Err(self.error_before(invalid!("the string is not UTF-8")));
        }
        Ok(Blob::copy_of(&bytes))
    }

    #[cold]
    pub fn expected(&self, what: impl std::fmt::Display) -> Box<FormatError> {
        self.error(match self.current {
            "" => invalid!("Expected {what}, but the text ends"),
            token => invalid!("Expected {what}, got {}", Quoted(token)),
        })
    }

    /// Gives `error` the position of the current token.
    pub fn error(&self, error: Box<FormatError>) -> Box<FormatError> {
        self.locate(error, self.start)
    }

    /// Gives `error` the position of the previous token.
    pub fn error_before(&self, error: Box<FormatError>) -> Box<FormatError> {
        self.locate(error, self.previous)
    }

    #[cold]
    fn locate(&self, mut error: Box<FormatError>, offset: usize) -> Box<FormatError> {
        let before = &self.text[..offset];
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        error.position.get_or_insert((before.split('\n').count(), column));
        error
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

fn is_string(token: &str) -> bool {
    token.starts_with(['"', '\''])
}

fn token_len(text: &str) -> usize {
    let run = |with_dots: bool| {
        let goes_on = |byte: u8| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'+' | b'-') || (with_dots && byte == b'.')
        };
        text.bytes().position(|byte| !goes_on(byte)).unwrap_or(text.len())
    };
    match *text.as_bytes() {
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => run(false),
        [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..] => run(true),
        [quote @ (b'"' | b'\''), ref rest @ ..] => {
            let mut is_escaped = false;
            for (index, &byte) in rest.iter().enumerate() {
                match byte {
                    b'\n' => return index + 1,
                    _ if byte == quote && !is_escaped => return index + 2,
                    _ => is_escaped = byte == b'\\' && !is_escaped,
                }
            }
            text.len()
        }
        _ => text.chars().next().map_or(0, char::len_utf8),
    }
}

/// Decimal, octal or hexadecimal.
pub fn integer(token: &str) -> Option<i128> {
    let digits = token.strip_prefix(['-', '+']).unwrap_or(token);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', _, ..] => (digits, 8),
        _ => (digits, 10),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if token.starts_with('-') { -magnitude } else { magnitude })
}

fn float(token: &str) -> Option<f64> {
    if let [b'0', b'0'..=b'9', ..] = token.strip_prefix('-').unwrap_or(token).as_bytes() {
        return None;
    }
    token.parse().ok().or_else(|| token.strip_suffix(['f', 'F'])?.parse().ok())
}
