//! A borrowed array, and its elements in the order and form that formats store.

use super::dtype::{Class, DType, DTypeOrigin};
use super::error::{Result, invalid};
use super::shape::Shape;
use super::strided::{CHUNK, Strided};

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
                clear_spare_bits(self.dtype, stored, clean)?;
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

/// Copies one-byte elements, keeping their values and zeroing the bits that those do not need.
fn clear_spare_bits(dtype: DType, stored: &[u8], clean: &mut [u8]) -> Result<()> {
    let mask = u8::MAX >> (8 - dtype.bits());
    if dtype.origin() == DTypeOrigin::Uint8
        && let Some(misfit) = stored.iter().copied().max().filter(|&max| max > mask)
    {
        return Err(invalid!("{misfit} does not fit {dtype}"));
    }
    let pairs = clean.iter_mut().zip(stored);
    match dtype.class() {
        Class::Bool => pairs.for_each(|(clean, &byte)| *clean = u8::from(byte != 0)),
        // ml_dtypes reads any spare bit of a narrow float as its sign.
        Class::Float => {
            pairs.for_each(|(clean, &byte)| *clean = byte & mask | u8::from(byte > mask) << (dtype.bits() - 1))
        }
        _ => pairs.for_each(|(clean, &byte)| *clean = byte & mask),
    }
    Ok(())
}
