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

/// Up to four dimensions, and their product. The fast paths use these in place of [`Dims`]: no heap, and no error messages.
#[derive(Clone, Copy)]
pub struct FewDims {
    pub sizes: [usize; 4],
    pub rank: usize,
    pub count: usize,
}

impl FewDims {
    /// Takes what `next` gives, up to four. `None` if their product overflows.
    #[inline(always)]
    pub fn read(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
        let mut dims = Self { sizes: [0; 4], rank: 0, count: 1 };
        for size in &mut dims.sizes {
            let Some(found) = next() else { break };
            *size = usize::try_from(found).ok()?;
            (dims.rank, dims.count) = (dims.rank + 1, dims.count.checked_mul(*size)?);
        }
        Some(dims)
    }

    /// `None` unless they are all of `run`.
    #[inline(always)]
    pub fn packed(mut run: &[u8]) -> Option<Self> {
        Self::read(|| (!run.is_empty()).then(|| varint::read(&mut run).ok())?).filter(|_| run.is_empty())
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
