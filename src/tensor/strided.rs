//! Reads arrays in any memory order or byte order, without a full copy.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{CHUNK, DType, Result};

/// Contiguous rows of at least this many bytes are handed out where they lie.
const LONG_ROW: usize = 512;

#[derive(Clone, Copy, Debug)]
struct Axis {
    len: usize,
    stride: isize,
}

/// An array with at least one element.
#[derive(Debug)]
pub struct Strided<'a> {
    memory: &'a [u8],
    first: usize,
    /// Outermost first, with axes that continue each other joined.
    outer: SmallVec<[Axis; 4]>,
    row: Axis,
    big_endian: bool,
}

impl<'a> Strided<'a> {
    /// The bytes that an array reaches, relative to its first element.
    pub fn extent(shape: &[usize], strides: &[isize], item_size: usize) -> Range<isize> {
        let reaches = || shape.iter().zip(strides).map(|(&len, &stride)| (len as isize - 1) * stride);
        reaches().filter(|&reach| reach < 0).sum()
            ..reaches().filter(|&reach| reach > 0).sum::<isize>() + item_size as isize
    }

    /// `memory` covers exactly the [`Self::extent`].
    pub fn new(memory: &'a [u8], shape: &[usize], strides: &[isize], big_endian: bool) -> Self {
        let mut outer = SmallVec::<[Axis; 4]>::new();
        for (&len, &stride) in shape.iter().zip(strides).filter(|(len, _)| **len != 1) {
            match outer.last_mut() {
                Some(last) if last.stride == stride * len as isize => *last = Axis { len: last.len * len, stride },
                _ => outer.push(Axis { len, stride }),
            }
        }
        let row = outer.pop().unwrap_or(Axis { len: 1, stride: 0 });
        Self { memory, first: Self::extent(shape, strides, 0).start.unsigned_abs(), outer, row, big_endian }
    }

    /// Gives whole little-endian elements in row-major order.
    pub fn for_each_chunk(&self, dtype: DType, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let row_size = self.row.len * dtype.size();
        if !self.big_endian && self.row.stride == dtype.size() as isize && row_size >= LONG_ROW {
            return self.for_each_row(|start| visit(&self.memory[start..start + row_size]));
        }
        match (dtype.size(), dtype.part_size()) {
            (1, _) => self.gather::<1, 1>(visit),
            (2, _) => self.gather::<2, 2>(visit),
            (4, _) => self.gather::<4, 4>(visit),
            (8, 4) => self.gather::<8, 4>(visit),
            (8, _) => self.gather::<8, 8>(visit),
            _ => self.gather::<16, 8>(visit),
        }
    }

    fn gather<const SIZE: usize, const PART: usize>(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut chunk = [0; CHUNK];
        let (slots, _) = chunk.as_chunks_mut::<SIZE>();
        let mut flush = |slots: &mut [[u8; SIZE]]| {
            let bytes = slots.as_flattened_mut();
            if self.big_endian {
                bytes.as_chunks_mut::<PART>().0.iter_mut().for_each(|part| part.reverse());
            }
            visit(bytes)
        };
        let (memory, row, mut filled) = (self.memory, self.row, 0);
        self.for_each_row(|mut at| {
            let mut left = row.len;
            while left > 0 {
                let taken = left.min(slots.len() - filled);
                copy_elements(&mut slots[filled..filled + taken], memory, at, row.stride);
                at = at.wrapping_add_signed(row.stride * taken as isize);
                (left, filled) = (left - taken, filled + taken);
                if filled == slots.len() {
                    filled = 0;
                    flush(slots)?;
                }
            }
            Ok(())
        })?;
        flush(&mut slots[..filled])
    }

    #[inline(always)]
    fn for_each_row(&self, mut visit: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let mut indices: SmallVec<[usize; 4]> = smallvec![0; self.outer.len()];
        let (indices, axes, mut start) = (&mut indices[..], &self.outer[..], self.first);
        'rows: loop {
            visit(start)?;
            for (index, axis) in indices.iter_mut().zip(axes).rev() {
                *index += 1;
                if *index < axis.len {
                    start = start.wrapping_add_signed(axis.stride);
                    continue 'rows;
                }
                *index = 0;
                start = start.wrapping_add_signed(-axis.stride * (axis.len as isize - 1));
            }
            return Ok(());
        }
    }
}

#[inline(always)]
fn copy_elements<const SIZE: usize>(slots: &mut [[u8; SIZE]], memory: &[u8], mut at: usize, stride: isize) {
    if stride == SIZE as isize && slots.len() >= 8 {
        let row = &memory[at..][..size_of_val(slots)];
        return slots.as_flattened_mut().copy_from_slice(row);
    }
    // One comparison for each element, which the compiler can tell is enough.
    let last_start = memory.len().checked_sub(SIZE).expect("the array has an element");
    for slot in slots {
        assert!(at <= last_start);
        slot.copy_from_slice(&memory[at..][..SIZE]);
        at = at.wrapping_add_signed(stride);
    }
}
