//! A message that has been sized but not yet written.

use smallvec::SmallVec;

use super::limits::check_message_size;
use super::typed_field::{TypedField, ValueType, widening};
use crate::tensor::{DType, Result, Tensor, bits};
use crate::wire::packed::Kernel;
use crate::wire::{Full, Output, WireType, delimited_key, varint};

/// The fields of a map's entry.
pub const MAP_KEY: u32 = 1;
pub const MAP_VALUE: u32 = 2;

/// The small fields are serialized at once; each tensor's elements are only noted, and are written
/// straight to their final place.
#[derive(Debug)]
pub struct Plan<'a> {
    frame: Vec<u8>,
    payloads: SmallVec<[Payload<'a>; 2]>,
    payload_bytes: usize,
}

#[derive(Debug)]
struct Payload<'a> {
    /// The offset in `frame` before which it goes.
    at: usize,
    len: usize,
    tensor: &'a Tensor<'a>,
    encoding: ElementEncoding,
}

/// How elements are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementEncoding {
    /// The array's own bytes.
    Dense,
    /// Sub-byte elements as a bit stream; others as `Dense`.
    Packed,
    Varints,
    /// Each byte of the bit stream as a varint.
    PackedVarints,
    /// Each string as a field with this one-byte key.
    StringFields(u8),
    /// Each string after its 32-bit length.
    LengthPrefixed,
}

impl<'a> Plan<'a> {
    pub fn new(tensors: usize) -> Self {
        Self {
            frame: Vec::with_capacity(96 + 48 * tensors),
            payloads: SmallVec::with_capacity(tensors),
            payload_bytes: 0,
        }
    }

    /// The size of the message, in bytes.
    pub fn size(&self) -> usize {
        self.frame.len() + self.payload_bytes
    }

    /// Fills `out`, which has room for exactly [`Self::size`] bytes.
    pub fn write(&self, out: &mut Output) -> Result<()> {
        self.write_around(out, usize::MAX, |_, _| {})
    }

    /// The bytes that [`Self::write_around`] leaves out.
    pub fn borrowable_size(&self, threshold: usize) -> usize {
        self.payloads.iter().filter_map(|payload| payload.borrowable(threshold)).map(<[u8]>::len).sum()
    }

    /// Like [`Self::write`], but payloads of at least `threshold` bytes that need no conversion are
    /// given to `borrow`, with the offset in `out` at which they belong.
    #[inline]
    pub fn write_around(
        &self,
        out: &mut Output,
        threshold: usize,
        mut borrow: impl FnMut(usize, &'a [u8]),
    ) -> Result<()> {
        let mut written = 0;
        for payload in &self.payloads {
            out.put(&self.frame[written..payload.at])?;
            written = payload.at;
            match payload.borrowable(threshold) {
                Some(bytes) => borrow(out.filled(), bytes),
                None => match payload.borrowable(0) {
                    Some(bytes) => out.put(bytes)?,
                    None => payload.convert(out)?,
                },
            }
        }
        out.put(&self.frame[written..])?;
        if out.remaining() == 0 { Ok(()) } else { Err(Full.into()) }
    }

    #[inline]
    fn key(&mut self, number: u32, wire_type: WireType) {
        varint::write(u64::from(number) << 3 | wire_type as u64, &mut self.frame);
    }

    #[inline(always)]
    fn key_and_varint(&mut self, number: u32, wire_type: WireType, value: u64) {
        match (number, value) {
            (..16, ..0x80) => self.frame.extend_from_slice(&[(number << 3) as u8 | wire_type as u8, value as u8]),
            _ => self.long_key_and_varint(number, wire_type, value),
        }
    }

    #[inline(never)]
    fn long_key_and_varint(&mut self, number: u32, wire_type: WireType, value: u64) {
        self.key(number, wire_type);
        varint::write(value, &mut self.frame);
    }

    #[inline]
    pub(super) fn varint(&mut self, number: u32, value: u64) {
        self.key_and_varint(number, WireType::Varint, value);
    }

    /// Like [`Self::varint`], but zero is left out, as proto3 does.
    #[inline]
    pub(super) fn nonzero(&mut self, number: u32, value: u64) {
        if value != 0 {
            self.varint(number, value);
        }
    }

    pub(super) fn double(&mut self, number: u32, value: f64) {
        self.key(number, WireType::Fixed64);
        self.frame.extend(value.to_le_bytes());
    }

    #[inline]
    pub(super) fn text(&mut self, number: u32, text: &str) {
        self.bytes(number, text.as_bytes());
    }

    #[inline]
    pub(super) fn bytes(&mut self, number: u32, bytes: &[u8]) {
        self.key_and_varint(number, WireType::Len, bytes.len() as u64);
        self.frame.extend_from_slice(bytes);
    }

    /// Like [`Self::text`], but an empty string is left out, as proto3 does.
    #[inline]
    pub(super) fn nonempty(&mut self, number: u32, text: &str) {
        if !text.is_empty() {
            self.text(number, text);
        }
    }

    pub(super) fn packed_dims(&mut self, number: u32, shape: &[usize]) {
        if !shape.is_empty() {
            self.key(number, WireType::Len);
            varint::write(shape.iter().map(|&dim| varint::len(dim as u64) as u64).sum(), &mut self.frame);
            shape.iter().for_each(|&dim| varint::write(dim as u64, &mut self.frame));
        }
    }

    #[inline(always)]
    pub(super) fn message<T>(&mut self, number: u32, write: impl FnOnce(&mut Self) -> T) -> T {
        self.key_and_varint(number, WireType::Len, 0);
        let (start, size_before, payloads_before) = (self.frame.len(), self.size(), self.payloads.len());
        let result = write(self);
        match self.size() - size_before {
            len @ ..0x80 => self.frame[start - 1] = len as u8,
            len => self.insert_long_length(start, len, payloads_before),
        }
        result
    }

    #[inline(never)]
    fn insert_long_length(&mut self, start: usize, len: usize, payloads_before: usize) {
        let (end, added) = (self.frame.len(), varint::len(len as u64) - 1);
        self.frame.resize(end + added, 0);
        self.frame.copy_within(start..end, start + added);
        let mut at = start - 1;
        varint::encode(len as u64, |byte| (self.frame[at], at) = (byte, at + 1));
        self.payloads[payloads_before..].iter_mut().for_each(|payload| payload.at += added);
    }

    pub(super) fn map_entry<T>(&mut self, number: u32, key: &str, write_value: impl FnOnce(&mut Self) -> T) -> T {
        self.message(number, |plan| {
            plan.text(MAP_KEY, key);
            plan.message(MAP_VALUE, write_value)
        })
    }

    /// Writes the elements as one field, even if there are none.
    #[inline(always)]
    pub(super) fn elements(&mut self, number: u32, tensor: &'a Tensor, encoding: ElementEncoding) -> Result<()> {
        let len = match (tensor.canonical_bytes(), encoding) {
            (Some(bytes), ElementEncoding::Dense | ElementEncoding::Packed) => check_message_size(bytes.len())?,
            _ => measure(tensor, encoding)?,
        };
        if !matches!(encoding, ElementEncoding::StringFields(_)) {
            self.key_and_varint(number, WireType::Len, len as u64);
        }
        self.payloads.push(Payload { at: self.frame.len(), len, tensor, encoding });
        self.payload_bytes += len;
        Ok(())
    }

    /// Like [`Self::elements`], but an empty tensor is left out.
    pub(super) fn any_elements(&mut self, number: u32, tensor: &'a Tensor, encoding: ElementEncoding) -> Result<()> {
        if tensor.count() == 0 { Ok(()) } else { self.elements(number, tensor, encoding) }
    }

    pub(super) fn list(&mut self, list: &TypedField, tensor: &'a Tensor) -> Result<()> {
        let encoding = match list.value_type {
            ValueType::Varint(_) => ElementEncoding::Varints,
            ValueType::String => ElementEncoding::StringFields(delimited_key(list.number)),
            ValueType::Float | ValueType::Double | ValueType::Bytes => ElementEncoding::Dense,
        };
        self.any_elements(list.number, tensor, encoding)
    }
}

fn measure(tensor: &Tensor, encoding: ElementEncoding) -> Result<usize> {
    let strings = tensor.strings().iter().map(|string| string.len());
    check_message_size(match encoding {
        ElementEncoding::Packed if tensor.dtype.is_sub_byte() => bits::packed_len(tensor.dtype, tensor.count()),
        ElementEncoding::Dense | ElementEncoding::Packed => tensor.size(),
        ElementEncoding::StringFields(_) => strings.map(|len| 1 + varint::len(len as u64) + len).sum(),
        ElementEncoding::LengthPrefixed => strings.map(|len| 4 + len).sum(),
        ElementEncoding::Varints | ElementEncoding::PackedVarints => {
            // A varint takes at least a byte, so a huge broadcast array is refused unread.
            check_message_size(if encoding == ElementEncoding::Varints {
                tensor.count()
            } else {
                bits::packed_len(tensor.dtype, tensor.count())
            })?;
            let mut len = 0;
            for_each_integers(tensor, encoding, &mut |integers, dtype| {
                len += Kernel::best().encoded_len(integers, widening(dtype));
                check_message_size(len).map(drop)
            })?;
            len
        }
    })
}

fn for_each_integers(
    tensor: &Tensor,
    encoding: ElementEncoding,
    visit: &mut dyn FnMut(&[u8], DType) -> Result<()>,
) -> Result<()> {
    match encoding {
        ElementEncoding::PackedVarints => bits::pack(tensor, &mut |stream| visit(stream, DType::UInt8)),
        _ => tensor.for_each_chunk(&mut |chunk| visit(chunk, tensor.dtype)),
    }
}

impl<'a> Payload<'a> {
    fn borrowable(&self, threshold: usize) -> Option<&'a [u8]> {
        self.tensor.canonical_bytes().filter(|_| {
            self.len >= threshold && matches!(self.encoding, ElementEncoding::Dense | ElementEncoding::Packed)
        })
    }

    fn convert(&self, out: &mut Output) -> Result<()> {
        let (tensor, end) = (self.tensor, out.filled() + self.len);
        match self.encoding {
            ElementEncoding::Packed if tensor.dtype.is_sub_byte() => {
                bits::pack(tensor, &mut |stream| Ok(out.put(stream)?))?
            }
            ElementEncoding::Dense | ElementEncoding::Packed => {
                tensor.for_each_chunk(&mut |chunk| Ok(out.put(chunk)?))?
            }
            ElementEncoding::Varints | ElementEncoding::PackedVarints => {
                for_each_integers(tensor, self.encoding, &mut |integers, dtype| {
                    Ok(Kernel::best().encode(integers, widening(dtype), out)?)
                })?
            }
            ElementEncoding::StringFields(key) => out.put_fields(key, tensor.strings())?,
            ElementEncoding::LengthPrefixed => {
                for string in tensor.strings() {
                    out.put(&(string.len() as u32).to_le_bytes())?;
                    out.put(string)?;
                }
            }
        }
        if out.filled() == end { Ok(()) } else { Err(Full.into()) }
    }
}
