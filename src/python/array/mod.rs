//! numpy arrays to and from the core's tensors.

mod borrow;
mod create;
pub mod dtypes;
mod names;

pub use borrow::Borrowed;
pub use create::{ArrayMaker, Memory, Ownership};
#[cfg(feature = "server")]
pub use create::{new_strings, new_view};
