//! The tokenizer. Whatever reads wire data does so through this, and so accepts the same framing as upb.

use super::{WireError, WireType, varint};

/// A key is at most 32 bits, in at most five bytes.
const MAX_KEY_LEN: usize = 5;

/// A position in wire data.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    padded: bool,
}

/// One field.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub key: u32,
    /// The value of a varint or of a fixed-width number.
    pub number: u64,
    /// The value as stored: a number's own bytes, or what a length or a group encloses.
    pub raw: &'a [u8],
    /// All of the field, from its key on.
    pub whole: &'a [u8],
}

impl Token<'_> {
    #[inline(always)]
    pub fn is(&self, wire_type: WireType) -> bool {
        self.key & 7 == wire_type as u32
    }
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, padded: false }
    }

    /// What is still to be read.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Goes on at `rest`, a later part of the same data.
    #[inline(always)]
    pub fn go_to(&mut self, rest: &'a [u8]) {
        self.rest = rest;
    }

    /// Whether any varint so far took more bytes than a writer gives it.
    #[inline(always)]
    pub fn met_padding(&self) -> bool {
        self.padded
    }

    /// What has been read since [`Self::rest`] returned `earlier`.
    #[inline(always)]
    pub fn since(&self, earlier: &'a [u8]) -> &'a [u8] {
        &earlier[..earlier.len() - self.rest.len()]
    }

    /// The next field, or `None` at the end. Groups may nest `depth` deep.
    #[inline(always)]
    pub fn token(&mut self, depth: usize) -> Result<Option<Token<'a>>, WireError> {
        let start = self.rest;
        if start.is_empty() {
            return Ok(None);
        }
        let key = self.key()?;
        let (number, raw) = self.value(key, depth)?;
        Ok(Some(Token { key, number, raw, whole: self.since(start) }))
    }

    /// The next field of data that is known to be valid, such as what a writer made.
    #[inline(always)]
    pub fn valid_token(&mut self) -> Option<Token<'a>> {
        // A writer may nest more deeply than a parser allows, though never without bound.
        self.token(usize::MAX).expect("the data is valid")
    }

    /// Passes over the valid fields with this key that come next.
    #[inline(always)]
    pub fn skip_valid_run(&mut self, key: u32) {
        let mut ahead = *self;
        while !ahead.rest.is_empty() && ahead.key() == Ok(key) {
            ahead.value(key, usize::MAX).expect("the data is valid");
            *self = ahead;
        }
    }

    #[inline(always)]
    pub fn valid_tokens(mut self) -> impl Iterator<Item = Token<'a>> {
        std::iter::from_fn(
            #[inline(always)]
            move || self.valid_token(),
        )
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<u32, WireError> {
        if let [key @ 8..0x80, ref rest @ ..] = *self.rest {
            self.rest = rest;
            return Ok(key.into());
        }
        let before = self.rest.len();
        match u32::try_from(self.varint()?) {
            Ok(key @ 8..) if before - self.rest.len() <= MAX_KEY_LEN => Ok(key),
            _ => Err(WireError::BadFieldNumber),
        }
    }

    /// Passes over `key`, which takes one byte, if it comes next.
    #[inline(always)]
    pub fn skip_short_key(&mut self, key: u32) -> bool {
        self.rest.strip_prefix(&[key as u8]).map(|rest| self.rest = rest).is_some()
    }

    /// What follows `key`: the `number` and the `raw` of a [`Token`].
    #[inline(always)]
    pub fn value(&mut self, key: u32, depth: usize) -> Result<(u64, &'a [u8]), WireError> {
        let start = self.rest;
        // Two branches for the usual wire types cost less than a jump table for all of them.
        if key & 7 == WireType::Len as u32 {
            return Ok((0, self.delimited()?));
        }
        if key & 7 == WireType::Varint as u32 {
            return Ok((self.varint()?, self.since(start)));
        }
        let number = match WireType::of(key)? {
            WireType::Fixed64 => u64::from_le_bytes(self.fixed()?),
            WireType::Fixed32 => u32::from_le_bytes(self.fixed()?).into(),
            WireType::StartGroup => {
                let contents;
                (contents, *self) = self.group(key, depth)?;
                return Ok((0, contents));
            }
            _ => return Err(WireError::UnmatchedGroup),
        };
        Ok((number, self.since(start)))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, WireError> {
        varint::read_noting(&mut self.rest, &mut self.padded)
    }

    /// A length, and that many bytes.
    #[inline(always)]
    pub fn delimited(&mut self) -> Result<&'a [u8], WireError> {
        let len = self.varint()?;
        self.take(len as usize)
    }

    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..len).ok_or(WireError::Truncated)
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        self.take(N).map(|bytes| bytes.try_into().expect("that many were taken"))
    }

    /// The contents of the group that `start_key` opened, and the position after it. The position
    /// goes by value, so that the caller's stays in registers.
    #[cold]
    fn group(mut self, start_key: u32, depth: usize) -> Result<(&'a [u8], Self), WireError> {
        let depth = depth.checked_sub(1).ok_or(WireError::TooDeep)?;
        let (start, padded) = (self.rest, self.padded);
        loop {
            let contents = self.since(start);
            // Padding inside is for whoever reads the contents to find.
            self.padded = padded;
            match self.key()? {
                key if key == start_key + 1 => return Ok((contents, self)),
                key => self.value(key, depth)?,
            };
        }
    }
}

/// In the `head` of a message, where the contents start of the field that lies `depth` levels down
/// and runs past the end of the head.
pub fn open_field_offset(head: &[u8], depth: usize) -> Option<usize> {
    let mut reader = Reader::new(head);
    for _ in 0..depth {
        let mut ahead = reader;
        while let Ok(Some(_)) = ahead.token(0) {
            reader = ahead;
        }
        reader.key().ok().filter(|key| key & 7 == WireType::Len as u32)?;
        reader.varint().ok()?;
    }
    Some(reader.since(head).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_open_field_is_found_past_whole_ones() {
        let head = b"\x08\x01\x15four\x12\x02ab\x12\xff\x7f\x0a\x01x\x22\xf0\x7fpayload";
        let payload = head.len() - b"payload".len();
        assert_eq!([1, 2].map(|depth| open_field_offset(head, depth)), [Some(14), Some(payload)]);
        assert_eq!(open_field_offset(b"\x08\x01", 1), None);
    }
}
