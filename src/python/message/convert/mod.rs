//! Conversions between Python's objects and the values of fields.

pub mod arrays;
mod extend;
mod initialize;
pub mod json;
mod messages;
mod scalars;

pub use extend::*;
pub use initialize::*;
pub use messages::*;
pub use scalars::*;
