//! JSON bodies that hold tensors.
//!
//! Their numbers must go straight to a dtype that may be named later in the text, and a tree of
//! values would take many times their size. jiter could do that; docs/performance.md has what it would cost.

mod allowance;
mod column;
mod cursor;
mod decimal;
mod value;
mod write;

pub use allowance::Allowance;
pub use column::{Column, guess_dtype};
pub use value::{Value, ValueType};
pub use write::{ElementWriter, StringForm, write_float, write_string, write_text};
