//! Walks the fields of one message without copying or allocating, for a caller that knows what each should be.

use bytes::Bytes;

use super::reader::Reader;
use super::{MAX_DEPTH, Outline, REFERENCE, WireError, WireType, varint};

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

    /// What is left to read, unless it may hold references.
    #[inline]
    pub fn wire_data(&self) -> Option<&'a [u8]> {
        self.references.is_empty().then_some(self.rest)
    }

    /// The next field, or `None` at the end. A group is one field.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Field<'a>>, WireError> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let mut reader = Reader::new(self.rest);
        let key = reader.key()?;
        let field = if key & 7 == WireType::Len as u32 {
            self.field(key, WireType::Len, (0, reader.delimited()?))
        } else if key & 7 == WireType::Varint as u32 {
            let start = reader.rest();
            self.field(key, WireType::Varint, (reader.varint()?, reader.since(start)))
        } else {
            let field;
            (field, self.rest) = Self { rest: reader.rest(), ..*self }.read_other(key)?;
            return Ok(Some(field));
        };
        self.rest = reader.rest();
        Ok(Some(field))
    }

    /// Reads the next field if it is valid and has this `number`, which is under 16. It is several times faster
    /// than [`Self::read`]. On `None` nothing is consumed, and the caller falls back on `read`, which reports errors.
    #[inline]
    pub fn take_bytes(&mut self, number: u32) -> Option<&'a [u8]> {
        let (len, rest) = self.key_and_varint(number, WireType::Len)?;
        let (value, rest) = rest.split_at_checked(len as usize)?;
        self.rest = rest;
        Some(value)
    }

    /// Like [`Self::take_bytes`].
    #[inline]
    pub fn take_message(&mut self, number: u32) -> Option<Self> {
        Some(Self { rest: self.take_bytes(number)?, references: self.references })
    }

    /// Like [`Self::take_bytes`].
    #[inline]
    pub fn take_varint(&mut self, number: u32) -> Option<u64> {
        let (value, rest) = self.key_and_varint(number, WireType::Varint)?;
        self.rest = rest;
        Some(value)
    }

    #[inline(always)]
    fn key_and_varint(&self, number: u32, wire_type: WireType) -> Option<(u64, &'a [u8])> {
        debug_assert!(number < 16);
        match *self.rest {
            [key, _, ..] if u32::from(key) == number << 3 | wire_type as u32 => {
                let mut rest = &self.rest[1..];
                varint::read(&mut rest).ok().map(|value| (value, rest))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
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
    #[inline]
    pub fn last_varint(mut self, number: u32) -> Result<Option<u64>, WireError> {
        let mut last = None;
        while let Some(field) = self.read()? {
            if field.number == number {
                last = Some(field.varint()?);
            }
        }
        Ok(last)
    }

    #[inline]
    fn field(&self, key: u32, wire_type: WireType, (varint, raw): (u64, &'a [u8])) -> Field<'a> {
        Field { number: key >> 3, wire_type, raw, varint, references: self.references }
    }

    /// Takes and returns its position by value, so that the caller's stays in registers.
    #[inline(never)]
    fn read_other(self, key: u32) -> Result<(Field<'a>, &'a [u8]), WireError> {
        let mut reader = Reader::new(self.rest);
        let field = if key as u8 & 7 == REFERENCE && !self.references.is_empty() {
            let value = self.references.get(reader.varint()? as usize).ok_or(WireError::BadWireType(REFERENCE))?;
            self.field(key, WireType::Len, (0, value))
        } else {
            self.field(key, WireType::of(key)?, reader.value(key, MAX_DEPTH)?)
        };
        Ok((field, reader.rest()))
    }
}

impl<'a> Field<'a> {
    #[inline]
    fn expect(&self, wire_type: WireType) -> Result<(), WireError> {
        if self.wire_type == wire_type {
            Ok(())
        } else {
            Err(WireError::WrongWireType { number: self.number, found: self.wire_type })
        }
    }

    #[inline]
    pub fn varint(&self) -> Result<u64, WireError> {
        self.expect(WireType::Varint).map(|()| self.varint)
    }

    pub fn double(&self) -> Result<f64, WireError> {
        self.expect(WireType::Fixed64)?;
        self.raw.try_into().map(f64::from_le_bytes).map_err(|_| WireError::Truncated)
    }

    #[inline]
    pub fn bytes(&self) -> Result<&'a [u8], WireError> {
        self.expect(WireType::Len).map(|()| self.raw)
    }

    #[inline]
    pub fn message(&self) -> Result<Fields<'a>, WireError> {
        Ok(Fields { rest: self.bytes()?, references: self.references })
    }

    /// The bytes of a run of repeated numbers, whether it is packed or one unpacked `element`.
    #[inline]
    pub fn run(&self, element: WireType) -> Result<&'a [u8], WireError> {
        if self.wire_type == element { Ok(self.raw) } else { self.bytes() }
    }
}
