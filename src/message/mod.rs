//! Protobuf's object model, driven by descriptors: the engine of the drop-in message classes.
//!
//! Parsing is one pass of [`validate`], which allocates nothing. A [`Node`] then stays a span of
//! the input until something looks inside it, and opens one level at a time. What was never changed
//! is written back by copy, provided that it is in the form the writer would have given it, so
//! reading a message never changes the bytes that it serializes to.
//!
//! Messages are reference-counted without atomics, and so belong to one thread at a time.

mod audit;
mod blob;
mod close;
mod compare;
mod copy;
mod link;
mod list;
mod map;
mod memory;
mod node;
mod open;
mod schema;
mod tables;
mod text;
mod tokens;
mod validate;
mod value;
mod walk;
mod write;

pub use audit::audit;
pub use blob::{Blob, Foreign, Storage};
pub use link::{Handle, MAX_TREE_DEPTH, TooDeep};
pub use list::List;
pub use map::Map;
pub use memory::{OutOfMemory, reserve};
pub use node::Node;
pub use schema::{EnumType, Field, File, Kind, MessageType, Shape};
pub use tables::SchemaError;
pub use validate::ParseError;
pub use value::Value;
pub use write::{Order, Serialized};
