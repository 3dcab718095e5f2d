//! Serializes columns. A block of rows is written column by column, so that each loop has one type and one name.

use std::ops::Range;

use super::column::{Column, FeatureType};
use crate::codec::limits::{check_entries, check_message_size};
use crate::codec::plan::{MAP_KEY, MAP_VALUE};
use crate::schema::tfserving::fields::{bytes_list::VALUE, example, features};
use crate::tensor::Result;
use crate::wire::packed::{Kernel, Widening};
use crate::wire::{Output, delimited_key, varint};

/// Room before a row's features for their key and length, which are known last.
const HEADROOM: usize = 16;
/// About what a block of rows takes, so that it stays in the first cache.
const BLOCK_BYTES: usize = 16 << 10;
/// From this many integers on, a kernel beats a plain loop.
const MANY_INTEGERS: usize = 64;
/// The most that a template holds: a name and ten bytes of keys and lengths.
const TEMPLATE: usize = 48;
const INT64: Widening = Widening { size: size_of::<i64>(), sign_bits: 64 };

pub struct ExampleWriter<'a> {
    /// Sorted, so that equal inputs give equal bytes.
    features: Vec<FeatureWriter<'a>>,
    /// The rows of the current block, each after its headroom.
    block: Vec<Vec<u8>>,
    row: usize,
    written: Range<usize>,
}

impl<'a> ExampleWriter<'a> {
    pub fn new(columns: &'a [Column<'a>]) -> Result<Self> {
        check_entries("features", columns.len())?;
        let mut features: Vec<_> = columns.iter().map(FeatureWriter::new).collect();
        features.sort_unstable_by_key(|feature| &feature.column.name);
        let rows = columns.iter().map(Column::end).max().unwrap_or(0).max(1);
        let row_bytes = features.iter().map(|feature| feature.rough_size() / rows).sum::<usize>();
        let room = (HEADROOM + row_bytes + TEMPLATE).min(BLOCK_BYTES);
        let block = (0..rows.min(BLOCK_BYTES / room)).map(|_| Vec::with_capacity(room)).collect();
        Ok(Self { features, block, row: 0, written: 0..0 })
    }

    /// The next row's `Example`.
    #[inline]
    pub fn next_row(&mut self) -> Result<&[u8]> {
        if self.row == self.written.end {
            self.write_block()?;
        }
        let message = &mut self.block[self.row - self.written.start];
        self.row += 1;
        let len = (check_message_size(message.len())? - HEADROOM) as u64;
        let (bytes, used) = varint::to_word(len);
        message[..HEADROOM].copy_from_slice(&(bytes << (8 * (HEADROOM - used))).to_le_bytes());
        let start = HEADROOM - used - 1;
        message[start] = delimited_key(example::FEATURES);
        Ok(&message[start..])
    }

    fn write_block(&mut self) -> Result<()> {
        self.written = self.row..self.row + self.block.len();
        for message in &mut self.block {
            message.clear();
            message.extend_from_slice(&[0; HEADROOM]);
        }
        self.features.iter().try_for_each(|feature| feature.write(self.written.clone(), &mut self.block))
    }
}

struct FeatureWriter<'a> {
    column: &'a Column<'a>,
    template: Template,
}

/// The start of a short entry whose list is one field: packed numbers, or a lone string.
#[derive(Clone, Copy)]
struct Template {
    /// With lengths as if that field were empty.
    bytes: [u8; TEMPLATE],
    /// All ones where a length is.
    lengths: [u8; TEMPLATE],
    used: usize,
    /// The field is shorter than this, or else some length takes two bytes.
    limit: usize,
}

impl Template {
    fn new(column: &Column) -> Self {
        let (name, used) = (column.name.as_bytes(), column.name.len() + 10);
        let mut template = Self { bytes: [0; _], lengths: [0; _], used, limit: 0 };
        if let (Some(list), ..=TEMPLATE) = (column.feature_type, used) {
            let entry = [delimited_key(features::FEATURE), used as u8 - 2, delimited_key(MAP_KEY), name.len() as u8];
            let value = [delimited_key(MAP_VALUE), 4, delimited_key(list as u32), 2, delimited_key(VALUE), 0];
            template.bytes[..used].copy_from_slice(&[&entry, name, &value].concat());
            [1, used - 5, used - 3, used - 1].into_iter().for_each(|at| template.lengths[at] = u8::MAX);
            template.limit = 0x80 - (used - 2);
        }
        template
    }

    fn write(&self, len: usize, out: &mut Vec<u8>) {
        let mut bytes = self.bytes;
        for (byte, mask) in bytes.iter_mut().zip(&self.lengths) {
            *byte = byte.wrapping_add(mask & len as u8);
        }
        put_prefix(bytes, self.used, out);
    }
}

impl<'a> FeatureWriter<'a> {
    fn new(column: &'a Column) -> Self {
        Self { column, template: Template::new(column) }
    }

    fn rough_size(&self) -> usize {
        let strings = self.column.strings.iter().map(|string| string.len());
        self.column.end() * self.template.used + self.column.numbers.len() + strings.sum::<usize>()
    }

    /// Adds its entry to each of `rows` that has one.
    fn write(&self, rows: Range<usize>, block: &mut [Vec<u8>]) -> Result<()> {
        let (column, template, first) = (self.column, self.template, rows.start);
        let rows = first..rows.end.min(column.end());
        let has_short_values = column.width(rows.end) == Some(1) && template.limit > varint::MAX_LEN;
        match column.feature_type.filter(|_| has_short_values && !rows.is_empty()) {
            Some(FeatureType::Float) => {
                for (out, float) in block.iter_mut().zip(&column.numbers.as_chunks::<4>().0[rows]) {
                    template.write(float.len(), out);
                    out.extend_from_slice(float);
                }
            }
            Some(FeatureType::Int64) => {
                for (out, &integer) in block.iter_mut().zip(&column.numbers.as_chunks().0[rows]) {
                    let (bytes, len) = varint::to_word(u64::from_le_bytes(integer));
                    template.write(len, out);
                    put_prefix(bytes.to_le_bytes(), len, out);
                }
            }
            Some(FeatureType::Bytes) if column.strings[rows.clone()].iter().all(|it| it.len() < template.limit) => {
                for (out, string) in block.iter_mut().zip(&column.strings[rows]) {
                    template.write(string.len(), out);
                    out.extend_from_slice(string);
                }
            }
            _ => column.rows(rows).try_for_each(|(row, values)| {
                self.write_entry(values, &mut block[row - first]).map_err(|error| column.locate(error, row))
            })?,
        }
        Ok(())
    }

    fn write_entry(&self, values: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let column = self.column;
        let Some(list) = column.feature_type else { return self.open_entry(0, out) };
        match list {
            _ if values.is_empty() => self.open_list(list, 0, out)?,
            FeatureType::Bytes => {
                let strings = &column.strings[values];
                self.open_list(list, strings.iter().map(|string| field_len(string.len())).sum(), out)?;
                for string in strings {
                    open_field(VALUE, string.len(), out);
                    out.extend_from_slice(string);
                }
            }
            FeatureType::Float => {
                let floats = column.numbers.as_chunks::<4>().0[values].as_flattened();
                self.open_packed(list, floats.len(), out)?;
                out.extend_from_slice(floats);
            }
            FeatureType::Int64 if values.len() < MANY_INTEGERS => {
                let integers = column.numbers.as_chunks().0[values].iter().map(|&bytes| u64::from_le_bytes(bytes));
                self.open_packed(list, integers.clone().map(varint::len).sum(), out)?;
                integers.map(varint::to_word).for_each(|(bytes, len)| put_prefix(bytes.to_le_bytes(), len, out));
            }
            FeatureType::Int64 => {
                let (kernel, integers) = (Kernel::best(), column.numbers.as_chunks::<8>().0[values].as_flattened());
                let len = kernel.encoded_len(integers, INT64);
                self.open_packed(list, len, out)?;
                Output::append_to(out, len, |out| kernel.encode(integers, INT64, out))?;
            }
        }
        Ok(())
    }

    fn open_packed(&self, list: FeatureType, len: usize, out: &mut Vec<u8>) -> Result<()> {
        if len < self.template.limit {
            self.template.write(len, out);
            return Ok(());
        }
        self.open_list(list, field_len(len), out).map(|()| open_field(VALUE, len, out))
    }

    fn open_list(&self, list: FeatureType, len: usize, out: &mut Vec<u8>) -> Result<()> {
        self.open_entry(field_len(len), out).map(|()| open_field(list as u32, len, out))
    }

    /// Writes all that comes before a `Feature` of `len` bytes.
    fn open_entry(&self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        let name = self.column.name.as_bytes();
        let entry_len = field_len(name.len()) + field_len(len);
        check_message_size(out.len() + field_len(entry_len))?;
        open_field(features::FEATURE, entry_len, out);
        open_field(MAP_KEY, name.len(), out);
        out.extend_from_slice(name);
        open_field(MAP_VALUE, len, out);
        Ok(())
    }
}

/// A copy of a fixed size needs no call and no loop.
fn put_prefix<const N: usize>(bytes: [u8; N], len: usize, out: &mut Vec<u8>) {
    let end = out.len() + len;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

/// The size of a field that holds `len` bytes. All keys here take one byte.
fn field_len(len: usize) -> usize {
    if len < 0x80 { 2 + len } else { 1 + varint::len(len as u64) + len }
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
