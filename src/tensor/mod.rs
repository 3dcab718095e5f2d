//! Tensors in memory, independent of any format.

pub mod bits;
mod dtype;
mod error;
mod shape;
mod strided;

pub use dtype::{Class, DType, Home};
pub(crate) use error::invalid;
pub use error::{Error, ErrorKind, Result};
pub use shape::{Described, Dims, MAX_RANK, Shape, element_count};
pub use strided::Strided;

/// The default limit on the decoded size of a message.
pub const DEFAULT_MAX_BYTES: usize = 1 << 31;

/// Elements are prepared in pieces of this many bytes, which stay in the first-level cache.
const CHUNK: usize = 8 << 10;

/// A borrowed array, ready to be encoded.
#[derive(Debug)]
pub struct Tensor<'a> {
    pub dtype: DType,
    pub shape: Shape,
    pub elements: Elements<'a>,
}

#[derive(Debug)]
pub enum Elements<'a> {
    /// Row-major and little-endian.
    Dense(&'a [u8]),
    Strided(Box<Strided<'a>>),
    Strings(Vec<&'a [u8]>),
}

impl<'a> Tensor<'a> {
    pub fn count(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// The size of the elements, in bytes.
    pub fn size(&self) -> usize {
        match &self.elements {
            Elements::Dense(bytes) => bytes.len(),
            Elements::Strided(_) => self.count() * self.dtype.size(),
            Elements::Strings(strings) => strings.iter().map(|string| string.len()).sum(),
        }
    }

    /// The elements, if they already are as [`Self::for_each_chunk`] would give them.
    pub fn canonical_bytes(&self) -> Option<&'a [u8]> {
        match self.elements {
            Elements::Dense(bytes) if !self.dtype.has_spare_bits() => Some(bytes),
            _ => None,
        }
    }

    /// Empty unless this is a tensor of strings.
    pub fn strings(&self) -> &[&'a [u8]] {
        match &self.elements {
            Elements::Strings(strings) => strings,
            _ => &[],
        }
    }

    /// Gives whole numeric elements in row-major order, little-endian and with no stray bits.
    pub fn for_each_chunk(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if !self.dtype.has_spare_bits() {
            return self.for_each_stored_chunk(visit);
        }
        let mut clean = [0; CHUNK];
        self.for_each_stored_chunk(&mut |stored| {
            stored.chunks(CHUNK).try_for_each(|stored| {
                let clean = &mut clean[..stored.len()];
                bits::clear_spare(self.dtype, stored, clean)?;
                visit(clean)
            })
        })
    }

    fn for_each_stored_chunk(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match &self.elements {
            Elements::Dense(bytes) => visit(bytes),
            Elements::Strided(strided) => strided.for_each_chunk(self.dtype, visit),
            Elements::Strings(_) => Ok(()),
        }
    }
}
