//! The tensors in model files, and the files that lie beside a model.
//!
//! A reader walks a model's bytes and lists its tensors. Those that lie in other files are found
//! through a [`Folder`], and read with [`read_external`].

mod blob;
pub mod coreml;
mod file;
mod folder;
mod listing;
pub mod onnx;
mod raw;
pub mod records;

pub use file::{FileError, MappedFile, open_file};
pub use folder::Folder;
pub use listing::{Sparse, Weight};

use crate::codec::{External, FileRegion, Stored};
use crate::tensor::Result;

/// Reads a tensor from the contents of the file that it names.
pub fn read_external<'a>(tensor: External, file: &'a [u8]) -> Result<Stored<'a>> {
    let External { dtype, dims, region, .. } = tensor;
    match region {
        FileRegion::Range { offset, length } => {
            let length = length.unwrap_or(file.len().saturating_sub(offset));
            Stored::packed(dtype, dims, "external data", raw::range(file, offset, length, "the data")?)
        }
        FileRegion::Blob { offset } => blob::read(file, offset, dtype, dims),
    }
}
