//! numpy arrays to and from the core's tensors.

mod borrow;
mod create;
pub mod dtypes;
mod names;

pub use borrow::Borrowed;
#[cfg(feature = "server")]
pub use create::new_view;
pub use create::{ArrayMaker, Memory, Ownership, copy_numbers, new_strings, split};
