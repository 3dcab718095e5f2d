//! The text format.

mod parse;
mod print;
mod tokens;

pub use self::parse::{ParseOptions, parse};
pub(crate) use self::print::scalar_text;
pub use self::print::{Formatter, PrintOptions, print, print_field};
