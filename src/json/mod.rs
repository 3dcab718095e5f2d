//! JSON bodies that hold tensors, read with jiter.
//!
//! A tensor's dtype may be named after its numbers, and a tree of values would take many times their
//! size. So a [`Value`] is only a span of the text, and a [`Column`] reads one straight into an array.

mod allowance;
mod column;
mod guess;
mod number;
mod parameters;
mod value;
mod write;

pub use allowance::Allowance;
pub use column::Column;
pub use guess::{Guess, guess_dtype};
pub use parameters::read_parameters;
pub use value::{Members, Value, ValueType};
pub use write::{ElementWriter, StringForm, write_float, write_string, write_text};
