//! The attributes and methods of messages and their containers.

mod extensions;
mod fields;
mod file;
mod map;
mod message;
mod repeated;
mod slices;

pub use file::{PyExtension, PyFile};
