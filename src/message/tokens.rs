//! Splits wire data into fields for the opener. Unlike `wire::Fields`, it tells where each field
//! lies and gives the contents of a group.

use std::ops::Range;

use crate::wire::{MAX_DEPTH, WireError, WireType, varint};

/// A key is at most 32 bits, in at most five bytes.
pub(super) const MAX_KEY_LEN: usize = 5;

pub(super) struct Token {
    pub key: u32,
    /// The value of a varint or of a fixed-width number.
    pub number: u64,
    /// Where the key starts.
    pub start: usize,
    /// What a length or a group encloses.
    pub contents: Range<usize>,
    pub end: usize,
}

impl Token {
    #[inline(always)]
    pub fn is(&self, wire_type: WireType) -> bool {
        self.key & 7 == wire_type as u32
    }
}

pub(super) struct Tokens<'a> {
    rest: &'a [u8],
    len: usize,
}

impl<'a> Tokens<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, len: data.len() }
    }

    #[inline(always)]
    fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    /// The next field, where groups may nest `depth` deep.
    #[inline(always)]
    pub fn read(&mut self, depth: usize) -> Result<Option<Token>, WireError> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let token = self.token(depth)?;
        if token.is(WireType::EndGroup) { Err(WireError::UnmatchedGroup) } else { Ok(Some(token)) }
    }

    #[inline(always)]
    fn token(&mut self, depth: usize) -> Result<Token, WireError> {
        let start = self.offset();
        let key = varint::read(&mut self.rest)?;
        let mut from = self.offset();
        if key < 8 || key > u32::MAX.into() || from - start > MAX_KEY_LEN {
            return Err(WireError::BadFieldNumber);
        }
        let (key, mut number) = (key as u32, 0);
        match key & 7 {
            2 => {
                let len = varint::read(&mut self.rest)?;
                from = self.offset();
                self.rest = self.rest.get(usize::try_from(len).unwrap_or(usize::MAX)..).ok_or(WireError::Truncated)?;
            }
            0 => number = varint::read(&mut self.rest)?,
            1 => number = u64::from_le_bytes(self.take()?),
            5 => number = u32::from_le_bytes(self.take()?).into(),
            3 => {
                let (to, rest) = Self { ..*self }.end_of_group(key, depth)?;
                self.rest = rest;
                return Ok(Token { key, number, start, contents: from..to, end: self.offset() });
            }
            4 => {}
            bits => return Err(WireError::BadWireType(bits as u8)),
        }
        let end = self.offset();
        Ok(Token { key, number, start, contents: from..end, end })
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Where the key that ends the group starts, and what follows that key.
    #[cold]
    fn end_of_group(mut self, start_key: u32, depth: usize) -> Result<(usize, &'a [u8]), WireError> {
        let depth = depth.checked_sub(1).ok_or(WireError::TooDeep)?;
        loop {
            let token = self.token(depth)?;
            if token.is(WireType::EndGroup) {
                return if token.key == start_key + 1 {
                    Ok((token.start, self.rest))
                } else {
                    Err(WireError::UnmatchedGroup)
                };
            }
        }
    }
}

/// For data that has been validated, or that the writer made.
impl Iterator for Tokens<'_> {
    type Item = Token;

    #[inline(always)]
    fn next(&mut self) -> Option<Token> {
        // The writer may nest more deeply than a parser allows, though never without bound.
        self.read(MAX_DEPTH * 100).expect("only valid data is opened")
    }
}
