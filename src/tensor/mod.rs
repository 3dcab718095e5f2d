//! Tensors in memory, independent of any format.

mod array;
pub mod bits;
mod dtype;
mod elements;
mod error;
mod shape;
mod strided;
mod transpose;

pub use array::{Array, Arrays, Data, STRING_OVERHEAD, Strings, total_size};
pub use dtype::{Class, DType, DTypeOrigin};
pub use elements::{Elements, Tensor};
pub(crate) use error::invalid;
pub use error::{Error, ErrorKind, Result};
pub use shape::{Described, Dims, FewDims, MAX_RANK, Shape, element_count};
pub use strided::Strided;

/// The default limit on the decoded size of a message.
pub const DEFAULT_MAX_BYTES: usize = 1 << 31;
