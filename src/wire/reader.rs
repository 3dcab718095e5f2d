//! Walks the fields of one message without copying or allocating.

use std::fmt;

use bytes::Bytes;

use super::{MAX_DEPTH, Outline, REFERENCE, WireType, varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireError {
    Truncated,
    LongVarint,
    BadFieldNumber,
    BadWireType(u8),
    UnmatchedGroup,
    TooDeep,
    WrongWireType { number: u32, found: WireType },
    NotUtf8 { number: u32 },
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("truncated: the message ends inside a field"),
            Self::LongVarint => f.write_str("a varint is longer than 10 bytes"),
            Self::BadFieldNumber => f.write_str("not protobuf data: a field number is out of range"),
            Self::BadWireType(bits) => write!(f, "not protobuf data: wire type {bits} does not exist"),
            Self::UnmatchedGroup => f.write_str("not protobuf data: a group's start and end do not match"),
            Self::TooDeep => write!(f, "the message nests deeper than {MAX_DEPTH} levels"),
            Self::WrongWireType { number, found } => write!(
                f,
                "field {number} has wire type {found:?}, which its schema does not allow; is this another kind of message?"
            ),
            Self::NotUtf8 { number } => write!(f, "field {number} is a string, but is not valid UTF-8"),
        }
    }
}

impl std::error::Error for WireError {}

/// The fields of a message that are still to be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields<'a> {
    rest: &'a [u8],
    references: &'a [Bytes],
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// The value as stored, without its key or length. An unpacked number is thus a run of one.
    pub raw: &'a [u8],
    varint: u64,
    references: &'a [Bytes],
}

impl<'a> From<&'a Outline> for Fields<'a> {
    fn from(outline: &'a Outline) -> Self {
        Self { rest: &outline.bytes, references: &outline.references }
    }
}

impl<'a> Fields<'a> {
    pub fn new(message: &'a [u8]) -> Self {
        Self { rest: message, references: &[] }
    }

    /// The next field, or `None` at the end. A group is returned as one field with no value.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Field<'a>>, WireError> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        // Two branches for the usual wire types cost less than a jump table for all of them.
        let key = self.read_key()?;
        if key & 7 == WireType::Len as u32 {
            return self.read_len(key).map(Some);
        }
        if key & 7 == WireType::Varint as u32 {
            return self.read_varint(key).map(Some);
        }
        let (field, rest) = self.read_other(key)?;
        self.rest = rest;
        Ok(Some(field))
    }

    /// The next value if it is in field `number`, and its key and length take a byte each.
    /// This is several times faster than [`Self::read`] on a list of short strings.
    #[inline(always)]
    pub fn read_short_bytes(&mut self, number: u32) -> Option<&'a [u8]> {
        let [key @ ..0x80, len @ ..0x80, ref rest @ ..] = *self.rest else { return None };
        if u32::from(key) != number << 3 | WireType::Len as u32 {
            return None;
        }
        let (value, rest) = rest.split_at_checked(len.into())?;
        self.rest = rest;
        Some(value)
    }

    /// Calls `visit` with each occurrence of field `number`.
    #[inline]
    pub fn for_each<E: From<WireError>>(
        mut self,
        number: u32,
        mut visit: impl FnMut(Field<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(field) = self.read()? {
            if field.number == number {
                visit(field)?;
            }
        }
        Ok(())
    }

    /// Appends the fields to `out` as they are, but for references, whose values take their place.
    /// References in nested messages are not looked for.
    pub fn serialize(mut self, out: &mut Vec<u8>) -> Result<(), WireError> {
        let mut start = self.rest;
        while let Some(field) = self.read()? {
            if start[0] & 7 == REFERENCE {
                varint::write(u64::from(field.number) << 3 | WireType::Len as u64, out);
                varint::write(field.raw.len() as u64, out);
                out.extend_from_slice(field.raw);
            } else {
                out.extend_from_slice(&start[..start.len() - self.rest.len()]);
            }
            start = self.rest;
        }
        Ok(())
    }

    /// The value of a singular integer field: its last occurrence.
    #[inline(always)]
    pub fn last_varint(self, number: u32) -> Result<Option<u64>, WireError> {
        self.last(number, Field::varint)
    }

    /// The value of a singular string field, empty if it is absent.
    #[inline(always)]
    pub fn last_text(self, number: u32) -> Result<&'a str, WireError> {
        self.last(number, Field::text).map(Option::unwrap_or_default)
    }

    #[inline(always)]
    fn last<T>(
        mut self,
        number: u32,
        value: impl Fn(&Field<'a>) -> Result<T, WireError>,
    ) -> Result<Option<T>, WireError> {
        let mut last = None;
        while let Some(field) = self.read()? {
            if field.number == number {
                last = Some(value(&field)?);
            }
        }
        Ok(last)
    }

    #[inline(always)]
    fn read_key(&mut self) -> Result<u32, WireError> {
        u32::try_from(varint::read(&mut self.rest)?).ok().filter(|&key| key >= 8).ok_or(WireError::BadFieldNumber)
    }

    #[inline(always)]
    fn field(&self, key: u32, wire_type: WireType, raw: &'a [u8]) -> Field<'a> {
        Field { number: key >> 3, wire_type, raw, varint: 0, references: self.references }
    }

    #[inline(always)]
    fn read_len(&mut self, key: u32) -> Result<Field<'a>, WireError> {
        let len = varint::read(&mut self.rest)?;
        self.take(len as usize).map(|raw| self.field(key, WireType::Len, raw))
    }

    #[inline(always)]
    fn read_varint(&mut self, key: u32) -> Result<Field<'a>, WireError> {
        let start = self.rest;
        let varint = varint::read(&mut self.rest)?;
        Ok(Field { varint, ..self.field(key, WireType::Varint, &start[..start.len() - self.rest.len()]) })
    }

    /// Takes and returns its position by value, so that the caller's stays in registers.
    #[inline(never)]
    fn read_other(mut self, key: u32) -> Result<(Field<'a>, &'a [u8]), WireError> {
        let field = self.read_token(key)?;
        match field.wire_type {
            WireType::StartGroup => self = self.after_group(field.number, 1)?,
            WireType::EndGroup => return Err(WireError::UnmatchedGroup),
            _ => {}
        }
        Ok((field, self.rest))
    }

    #[inline(always)]
    fn read_token(&mut self, key: u32) -> Result<Field<'a>, WireError> {
        let (wire_type, raw) = match key as u8 & 7 {
            0 => return self.read_varint(key),
            1 => (WireType::Fixed64, self.take(8)?),
            2 => return self.read_len(key),
            3 => (WireType::StartGroup, &[][..]),
            4 => (WireType::EndGroup, &[][..]),
            5 => (WireType::Fixed32, self.take(4)?),
            REFERENCE if !self.references.is_empty() => {
                let index = varint::read(&mut self.rest)? as usize;
                (WireType::Len, &**self.references.get(index).ok_or(WireError::BadWireType(REFERENCE))?)
            }
            bits => return Err(WireError::BadWireType(bits)),
        };
        Ok(self.field(key, wire_type, raw))
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..len).ok_or(WireError::Truncated)
    }

    #[cold]
    fn after_group(mut self, number: u32, depth: usize) -> Result<Self, WireError> {
        if depth > MAX_DEPTH {
            return Err(WireError::TooDeep);
        }
        loop {
            let field = self.read_key().and_then(|key| self.read_token(key))?;
            match field.wire_type {
                WireType::StartGroup => self = self.after_group(field.number, depth + 1)?,
                WireType::EndGroup if field.number == number => return Ok(self),
                WireType::EndGroup => return Err(WireError::UnmatchedGroup),
                _ => {}
            }
        }
    }
}

impl<'a> Field<'a> {
    #[inline(always)]
    fn expect(&self, wire_type: WireType) -> Result<(), WireError> {
        if self.wire_type == wire_type {
            Ok(())
        } else {
            Err(WireError::WrongWireType { number: self.number, found: self.wire_type })
        }
    }

    #[inline(always)]
    pub fn varint(&self) -> Result<u64, WireError> {
        self.expect(WireType::Varint).map(|()| self.varint)
    }

    pub fn double(&self) -> Result<f64, WireError> {
        self.expect(WireType::Fixed64)?;
        self.raw.try_into().map(f64::from_le_bytes).map_err(|_| WireError::Truncated)
    }

    #[inline(always)]
    pub fn bytes(&self) -> Result<&'a [u8], WireError> {
        self.expect(WireType::Len).map(|()| self.raw)
    }

    #[inline(always)]
    pub fn text(&self) -> Result<&'a str, WireError> {
        str::from_utf8(self.bytes()?).map_err(|_| WireError::NotUtf8 { number: self.number })
    }

    #[inline(always)]
    pub fn message(&self) -> Result<Fields<'a>, WireError> {
        Ok(Fields { rest: self.bytes()?, references: self.references })
    }

    /// The bytes of a run of repeated numbers, whether it is packed or one unpacked `element`.
    #[inline(always)]
    pub fn run(&self, element: WireType) -> Result<&'a [u8], WireError> {
        if self.wire_type == element { Ok(self.raw) } else { self.bytes() }
    }
}
