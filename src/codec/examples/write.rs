//! Serializes columns, one row at a time.

use super::column::{Column, FeatureType};
use crate::codec::limits::{check_entries, check_message_size};
use crate::codec::plan::{MAP_KEY, MAP_VALUE};
use crate::schema::tfserving::fields::{bytes_list::VALUE, example, features};
use crate::tensor::{DType, Result};
use crate::wire::packed::{Kernel, Widening};
use crate::wire::{Output, WireType, varint};

/// Room before a row's features for their key and length, which are known last.
const HEADROOM: usize = 1 + varint::MAX_LEN;
/// From this many integers on, a kernel beats a plain loop.
const MANY_INTEGERS: usize = 64;
/// An entry of up to this many bytes has lengths of one byte.
const SHORT: usize = 128;
const INT64: Widening = Widening { size: size_of::<i64>(), sign_bits: 64 };

pub struct ExampleWriter<'a> {
    /// Sorted, so that equal inputs give equal bytes.
    cursors: Vec<Cursor<'a>>,
    row: usize,
    message: Vec<u8>,
}

struct Cursor<'a> {
    column: &'a Column<'a>,
    /// The column's name, as the key field of a map entry.
    key: Vec<u8>,
    /// The start of a short entry, up to its value, with lengths as if that were empty.
    template: [u8; SHORT],
    next_cell: usize,
    next_value: usize,
}

impl<'a> ExampleWriter<'a> {
    pub fn new(columns: &'a [Column<'a>]) -> Result<Self> {
        check_entries("features", columns.len())?;
        let cursor = |column: &'a Column| {
            let mut key = Vec::new();
            open_field(MAP_KEY, column.name.len(), &mut key);
            key.extend_from_slice(column.name.as_bytes());
            let mut template = [0; SHORT];
            if let (Some(feature_type), Some(start)) = (column.feature_type, template.get_mut(..key.len() + 8)) {
                let entry = [delimited_key(features::FEATURE), key.len() as u8 + 6];
                let value =
                    [delimited_key(MAP_VALUE), 4, delimited_key(feature_type as u32), 2, delimited_key(VALUE), 0];
                start.copy_from_slice(&[&entry[..], &key, &value].concat());
            }
            Cursor { column, key, template, next_cell: 0, next_value: 0 }
        };
        let mut cursors: Vec<Cursor> = columns.iter().map(cursor).collect();
        cursors.sort_unstable_by_key(|cursor| &cursor.column.name);
        Ok(Self { cursors, row: 0, message: Vec::new() })
    }

    /// The next row's `Example`.
    pub fn next_row(&mut self) -> Result<&[u8]> {
        let (row, message) = (self.row, &mut self.message);
        self.row += 1;
        message.resize(HEADROOM, 0);
        for cursor in &mut self.cursors {
            if let Some(cell) = cursor.column.cells.get(cursor.next_cell).filter(|cell| cell.row == row) {
                if cell.end != cursor.next_value + 1 || cursor.write_short_entry(message).is_none() {
                    cursor.write_entry(cell.end, message).map_err(|error| cursor.column.locate(error, row))?;
                }
                (cursor.next_cell, cursor.next_value) = (cursor.next_cell + 1, cell.end);
            }
        }
        let end = check_message_size(message.len())?;
        open_field(example::FEATURES, end - HEADROOM, message);
        let start = HEADROOM - (message.len() - end);
        message.copy_within(end.., start);
        Ok(&message[start..end])
    }
}

impl Cursor<'_> {
    /// Writes the next value as an entry, if that is short. Most are, and need only four lengths patched.
    #[inline(always)]
    fn write_short_entry(&self, out: &mut Vec<u8>) -> Option<()> {
        let (column, index, start, head) = (self.column, self.next_value, out.len(), self.key.len() + 8);
        let feature_type = column.feature_type?;
        let most = if feature_type == FeatureType::Bytes { column.strings[index].len() } else { varint::MAX_LEN };
        if head + most > SHORT {
            return None;
        }
        out.extend_from_slice(&self.template);
        let (entry, mut len) = (&mut out[start..], 0);
        let mut put = |bytes: &[u8]| {
            entry[head + len..][..bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
        };
        match feature_type {
            FeatureType::Bytes => put(column.strings[index]),
            FeatureType::Float => put(&column.numbers.as_chunks::<4>().0[index]),
            FeatureType::Int64 => {
                varint::encode(u64::from_le_bytes(column.numbers.as_chunks().0[index]), |byte| put(&[byte]))
            }
        }
        for at in [1, head - 5, head - 3, head - 1] {
            entry[at] = self.template[at] + len as u8;
        }
        out.truncate(start + head + len);
        Some(())
    }

    #[inline(never)]
    fn write_entry(&self, end: usize, out: &mut Vec<u8>) -> Result<()> {
        let (column, start) = (self.column, self.next_value);
        let Some(feature_type) = column.feature_type else { return self.open_entry(0, out) };
        let open_list = |len, out: &mut Vec<u8>| {
            self.open_entry(field_len(len), out).map(|()| open_field(feature_type as u32, len, out))
        };
        let open_packed = |len, out: &mut Vec<u8>| open_list(field_len(len), out).map(|()| open_field(VALUE, len, out));
        let numbers = |dtype: DType| &column.numbers[start * dtype.size()..end * dtype.size()];
        match feature_type {
            _ if start == end => open_list(0, out)?,
            FeatureType::Bytes => {
                let strings = &column.strings[start..end];
                open_list(strings.iter().map(|string| field_len(string.len())).sum(), out)?;
                for string in strings {
                    open_field(VALUE, string.len(), out);
                    out.extend_from_slice(string);
                }
            }
            FeatureType::Float => {
                let floats = numbers(DType::Float32);
                open_packed(floats.len(), out)?;
                out.extend_from_slice(floats);
            }
            FeatureType::Int64 if end - start < MANY_INTEGERS => {
                let integers = numbers(DType::Int64).as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
                open_packed(integers.clone().map(varint::len).sum(), out)?;
                integers.for_each(|integer| varint::write(integer, out));
            }
            FeatureType::Int64 => {
                let (kernel, integers) = (Kernel::best(), numbers(DType::Int64));
                let len = kernel.encoded_len(integers, INT64);
                open_packed(len, out)?;
                Output::append_to(out, len, |out| kernel.encode(integers, INT64, out))?;
            }
        }
        Ok(())
    }

    /// Writes all that comes before a `Feature` of `len` bytes.
    #[inline(always)]
    fn open_entry(&self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        let entry_len = self.key.len() + field_len(len);
        check_message_size(out.len() + field_len(entry_len))?;
        open_field(features::FEATURE, entry_len, out);
        out.extend_from_slice(&self.key);
        open_field(MAP_VALUE, len, out);
        Ok(())
    }
}

/// The size of a field that holds `len` bytes. All keys here take one byte.
#[inline(always)]
fn field_len(len: usize) -> usize {
    if len < 0x80 { 2 + len } else { 1 + varint::len(len as u64) + len }
}

const fn delimited_key(number: u32) -> u8 {
    (number << 3) as u8 | WireType::Len as u8
}

#[inline(always)]
fn open_field(number: u32, len: usize, out: &mut Vec<u8>) {
    let key = delimited_key(number);
    if len < 0x80 {
        out.extend_from_slice(&[key, len as u8]);
    } else {
        out.push(key);
        varint::write(len as u64, out);
    }
}
