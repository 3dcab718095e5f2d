//! Shapes, and the checks that come before any view or allocation.

use std::fmt;

use smallvec::SmallVec;

use super::dtype::DType;
use super::error::{Result, invalid};
use crate::wire::varint;

/// numpy's limit.
pub const MAX_RANK: usize = 64;

pub type Shape = SmallVec<[usize; 4]>;

/// Dimensions as they are read from untrusted input.
#[derive(Debug, Default)]
pub struct Dims {
    shape: Shape,
    rank: usize,
}

impl Dims {
    #[inline]
    pub fn push(&mut self, dim: i64) -> Result<()> {
        let dim = usize::try_from(dim).map_err(|_| invalid!("dimension {} is negative: {dim}", self.rank))?;
        self.rank += 1;
        if self.rank <= MAX_RANK {
            self.shape.push(dim);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn push_run(&mut self, mut run: &[u8]) -> Result<()> {
        while !run.is_empty() {
            self.push(varint::read(&mut run)? as i64)?;
        }
        Ok(())
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn into_shape(self) -> Result<Shape> {
        if self.rank > MAX_RANK {
            return Err(invalid!("rank {} is above numpy's limit of {MAX_RANK}", self.rank));
        }
        Ok(self.shape)
    }
}

/// The number of elements. Afterwards, multiplying it by the element size cannot overflow.
#[inline]
pub fn element_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    // Like numpy, refuse huge dimensions even where a zero beside them leaves no elements.
    let size = shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim.max(1)));
    match size {
        Some(size) if isize::try_from(size).is_ok() => Ok(shape.iter().product()),
        _ => Err(invalid!("the shape is too large: the size of {} overflows", Described(dtype, shape))),
    }
}

/// Prints as `float32[2,3]`.
pub struct Described<'a>(pub DType, pub &'a [usize]);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = self.1.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.0, dims.join(","))
    }
}
