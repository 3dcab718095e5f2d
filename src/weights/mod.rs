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
pub mod records;

pub use file::{FileError, MappedFile};
pub use folder::Folder;
pub use listing::{Sparse, Weight};

use crate::codec::{External, Part, Stored};
use crate::tensor::{Result, invalid};

/// Reads a tensor from the contents of the file that it names.
pub fn read_external<'a>(tensor: External, file: &'a [u8]) -> Result<Stored<'a>> {
    let External { dtype, dims, part, .. } = tensor;
    match part {
        Part::Range { offset, length } => {
            let length = length.unwrap_or(file.len().saturating_sub(offset));
            Stored::packed(dtype, dims, "external data", range(file, offset, length, "the data")?)
        }
        Part::Blob { offset } => blob::read(file, offset, dtype, dims),
    }
}

fn range<'a>(file: &'a [u8], offset: usize, length: usize, what: &str) -> Result<&'a [u8]> {
    file.get(offset..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
        invalid!(
            "the file is truncated, or an offset is wrong: {what} takes {length} bytes at offset {offset}, \
             past the end of the file's {} bytes",
            file.len()
        )
    })
}

/// The little-endian number in `bytes`, of which there are at most eight.
fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
