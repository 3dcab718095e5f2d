//! Tensors whose elements lie in another file.

use super::stored::Stored;
use crate::tensor::{DType, Dims, Result, invalid};

#[derive(Debug)]
pub enum Located<'a> {
    Inline(Stored<'a>),
    External(Box<External>),
}

#[derive(Debug)]
pub struct External {
    pub dtype: DType,
    pub dims: Dims,
    /// Relative to the model's folder, and not yet checked.
    pub file: String,
    pub region: FileRegion,
}

/// Where in their file the elements lie.
#[derive(Clone, Copy, Debug)]
pub enum FileRegion {
    /// With no length, the range runs to the end of the file.
    Range { offset: usize, length: Option<usize> },
    /// `offset` is that of the blob's metadata.
    Blob { offset: usize },
}

impl<'a> Located<'a> {
    #[inline]
    pub fn inline(self) -> Result<Stored<'a>> {
        match self {
            Self::Inline(stored) => Ok(stored),
            Self::External(external) => {
                let place =
                    if matches!(external.region, FileRegion::Blob { .. }) { "the blob file" } else { "the file" };
                let file = external.file;
                Err(invalid!("the data is external: it lies in {place} {file:?}, so decode_tensor needs folder="))
            }
        }
    }
}
