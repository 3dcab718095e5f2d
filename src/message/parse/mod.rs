//! Wire data: checking it, and referring to parts of it without a copy.

mod blob;
pub(super) mod message_set;
mod numbers;
mod validate;

pub use blob::{Blob, Foreign, Storage};
pub(super) use blob::{Canonicity, Span};
pub use numbers::Numbers;
pub(super) use numbers::{append_array, append_number, append_packed, encode_many, load};
pub use validate::{ParseError, Valid, validate};
