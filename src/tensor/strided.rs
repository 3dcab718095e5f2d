//! Reads arrays in any memory order or byte order, without a full copy.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::dtype::DType;
use super::error::Result;
use super::transpose::{REGISTER, Row, prefetch, transpose};
use crate::wire::packed::Kernel;

/// Elements are prepared in pieces of this many bytes, which stay in the first-level cache.
pub(super) const CHUNK: usize = 8 << 10;
/// Contiguous rows of at least this many bytes are handed out where they lie.
const LONG_ROW: usize = 512;
/// The most bytes in a tile of rows. It stays in the second-level cache.
const TILE: usize = 128 << 10;
const CACHE_LINE: usize = 64;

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
            return self.for_each_start(&self.outer, |start| visit(&self.memory[start..start + row_size]));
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
        let mut flush = |slots: &mut [[u8; SIZE]]| {
            let bytes = slots.as_flattened_mut();
            if self.big_endian {
                Kernel::best().vectorize(
                    #[inline(always)]
                    || swap_bytes::<PART>(bytes),
                );
            }
            visit(bytes)
        };
        // The cache lines of a shorter row are still in the cache when the next row needs them.
        let is_long = (2048..=TILE / SIZE / 4).contains(&self.row.len);
        let is_transposed = |rows: &Axis| rows.stride.unsigned_abs() < self.row.stride.unsigned_abs();
        match self.outer.split_last() {
            Some((rows, outer))
                if self.row.len < 8 || is_long && is_transposed(rows) || self.has_squares::<SIZE>(*rows) =>
            {
                self.gather_tiles(outer, *rows, &mut flush)
            }
            _ => self.gather_rows(&mut flush),
        }
    }

    /// Whether columns are contiguous, as in Fortran order, and a tile holds whole squares.
    fn has_squares<const SIZE: usize>(&self, rows: Axis) -> bool {
        let side = REGISTER / SIZE;
        rows.stride == SIZE as isize && side > 1 && rows.len >= side && (side..=TILE / REGISTER).contains(&self.row.len)
    }

    fn gather_rows<const SIZE: usize>(&self, flush: &mut impl FnMut(&mut [[u8; SIZE]]) -> Result<()>) -> Result<()> {
        let mut chunk = [0; CHUNK];
        let (slots, row) = (chunk.as_chunks_mut::<SIZE>().0, self.row);
        self.fill_slots(&self.outer, row, slots, 1, flush, |slots, at| {
            if row.stride == SIZE as isize {
                let size = size_of_val(slots);
                slots.as_flattened_mut().copy_from_slice(&self.memory[at..][..size]);
            } else if SIZE == 1 && matches!(row.stride, 3 | 4) {
                let (pixels, plane) = (&self.memory[at..], slots.as_flattened_mut());
                Kernel::best().vectorize(
                    #[inline(always)]
                    || {
                        if row.stride == 3 {
                            copy_channel::<3>(pixels, plane)
                        } else {
                            copy_channel::<4>(pixels, plane)
                        }
                    },
                );
            } else {
                copy_elements(self.memory, at, row.stride, slots, 1);
            }
        })
    }

    /// Takes many rows at once, column by column. For short rows that makes the inner loop long,
    /// and in a transposed array it uses the whole of each cache line.
    fn gather_tiles<const SIZE: usize>(
        &self,
        outer: &[Axis],
        rows: Axis,
        flush: &mut impl FnMut(&mut [[u8; SIZE]]) -> Result<()>,
    ) -> Result<()> {
        let (row, all_rows) = (self.row, self.outer.iter().map(|axis| axis.len).product());
        let side = if self.has_squares::<SIZE>(rows) { REGISTER / SIZE } else { 1 };
        let height = (CHUNK / SIZE / row.len).max(64).min(TILE / SIZE / row.len).min(all_rows) / side * side;
        self.fill_slots(outer, rows, &mut vec![[0; SIZE]; height * row.len], row.len, flush, |tile, at| {
            let (top, left) = match side {
                1 => (0, 0),
                _ => self.copy_squares(at, tile),
            };
            for column in if top * row.len == tile.len() { left } else { 0 }..row.len {
                let done = if column < left { top } else { 0 };
                let at = at.wrapping_add_signed(row.stride * column as isize + rows.stride * done as isize);
                copy_elements(self.memory, at, rows.stride, &mut tile[done * row.len + column..], row.len);
            }
        })
    }

    /// Fills as many rows and columns of `tile` as whole squares cover, and returns those two numbers.
    #[allow(unsafe_code)]
    #[inline(never)]
    fn copy_squares<const SIZE: usize>(&self, at: usize, tile: &mut [[u8; SIZE]]) -> (usize, usize) {
        let (row, side) = (self.row, REGISTER / SIZE);
        let (top, left) = (tile.len() / row.len / side * side, row.len / side * side);
        let start = |column: usize| at.wrapping_add_signed(row.stride.wrapping_mul(column as isize));
        assert!([0, row.len - 1].iter().all(|&column| self.memory[start(column)..].len() >= top * SIZE));
        // A band of columns fills a cache line in each row.
        let band = CACHE_LINE / SIZE;
        for first in (0..left).step_by(band) {
            // The CPU cannot foresee the jumps from one column to the next.
            for column in first + band..(first + 2 * band).min(left) {
                self.memory[start(column)..][..top * SIZE].iter().step_by(CACHE_LINE).for_each(prefetch);
            }
            for (down, rows) in tile.chunks_exact_mut(side * row.len).enumerate() {
                for column in (first..left.min(first + band)).step_by(side) {
                    let mut lines = [[0; REGISTER]; REGISTER];
                    // SAFETY: the first and the last column have `top` elements in `memory`, and so do
                    // those between them. `rows` has `side` rows, and `column + side` is at most `left`.
                    unsafe {
                        let source = self.memory.as_ptr().add(start(column) + down * REGISTER);
                        for (index, line) in lines[..side].iter_mut().enumerate() {
                            *line = source.offset(row.stride * index as isize).cast::<Row>().read();
                        }
                        for (index, &line) in transpose::<SIZE>(lines)[..side].iter().enumerate() {
                            rows.as_mut_ptr().add(index * row.len + column).cast::<Row>().write(line);
                        }
                    }
                }
            }
        }
        (top, left)
    }

    /// Walks `inner` within `outer`. Each step takes `width` slots, which `copy` fills from an offset.
    #[inline(always)]
    fn fill_slots<T>(
        &self,
        outer: &[Axis],
        inner: Axis,
        slots: &mut [T],
        width: usize,
        flush: &mut impl FnMut(&mut [T]) -> Result<()>,
        copy: impl Fn(&mut [T], usize),
    ) -> Result<()> {
        let (room, mut filled) = (slots.len() / width, 0);
        self.for_each_start(outer, |mut at| {
            let mut left = inner.len;
            while left > 0 {
                let taken = left.min(room - filled);
                copy(&mut slots[filled * width..][..taken * width], at);
                at = at.wrapping_add_signed(inner.stride.wrapping_mul(taken as isize));
                (left, filled) = (left - taken, filled + taken);
                if filled == room {
                    filled = 0;
                    flush(slots)?;
                }
            }
            Ok(())
        })?;
        flush(&mut slots[..filled * width])
    }

    #[inline(always)]
    fn for_each_start(&self, axes: &[Axis], mut visit: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let mut indices: SmallVec<[usize; 4]> = smallvec![0; axes.len()];
        let (indices, mut start) = (&mut indices[..], self.first);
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

/// Fills every `step`th of `slots` with the elements from `at` on.
#[allow(unsafe_code)]
#[inline(always)]
fn copy_elements<const SIZE: usize>(memory: &[u8], at: usize, stride: isize, slots: &mut [[u8; SIZE]], step: usize) {
    let Some(last_index) = slots.len().checked_sub(1).map(|last| last / step) else { return };
    let last = stride.checked_mul(last_index as isize).and_then(|reach| at.checked_add_signed(reach));
    assert!(last.is_some_and(|last| memory.len().saturating_sub(at.max(last)) >= SIZE));
    for index in 0..last_index + 1 {
        // SAFETY: the first and the last element lie in `memory`, and so do those between them.
        // `index * step` is at most the index of the last slot.
        unsafe {
            let element = memory.as_ptr().add(at).offset(stride * index as isize);
            *slots.get_unchecked_mut(index * step) = element.cast::<[u8; SIZE]>().read();
        }
    }
}

/// Takes one channel from an image's pixels. With a constant step, the compiler makes this a shuffle.
#[inline(always)]
fn copy_channel<const CHANNELS: usize>(pixels: &[u8], plane: &mut [u8]) {
    // The memory may end within the last pixel.
    let Some((last, others)) = plane.split_last_mut() else { return };
    *last = pixels[others.len() * CHANNELS];
    others.iter_mut().zip(pixels.as_chunks::<CHANNELS>().0).for_each(|(value, pixel)| *value = pixel[0]);
}

/// Works on integers, because reversing an array of bytes is several times slower.
#[inline(always)]
fn swap_bytes<const SIZE: usize>(bytes: &mut [u8]) {
    match SIZE {
        2 => bytes.as_chunks_mut().0.iter_mut().for_each(|part| *part = u16::from_be_bytes(*part).to_le_bytes()),
        4 => bytes.as_chunks_mut().0.iter_mut().for_each(|part| *part = u32::from_be_bytes(*part).to_le_bytes()),
        8 => bytes.as_chunks_mut().0.iter_mut().for_each(|part| *part = u64::from_be_bytes(*part).to_le_bytes()),
        _ => {}
    }
}
