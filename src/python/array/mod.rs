//! numpy arrays to and from the core's tensors.

mod borrow;
mod create;
mod dtypes;

pub use borrow::Borrowed;
pub use create::{ArrayMaker, Memory, Ownership};
