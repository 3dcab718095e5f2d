//! The memory that messages and their arrays take: its budget, its buffers, and shared memory.

mod arrays;
mod budget;
mod buffer;
mod numbers;
pub mod shared_memory;

pub use arrays::{Received, SENT_IN_PLACE_FROM, decode_arrays, encode_arrays, own_arrays, serialize};
pub use budget::{Budget, Lease, Limit, Share};
pub use buffer::{Buffer, free_unused_spares};
pub use numbers::Number;
