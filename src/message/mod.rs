//! Protobuf's object model, driven by descriptors: the engine of the drop-in message classes.
//!
//! `schema` holds the types. `parse` checks wire data in one pass, and builds nothing. In `tree`, a [`Node`]
//! stays a span of that data until something looks inside it, and then opens one level at a time. The
//! other modules are operations on a tree.
//!
//! Even a read changes a tree's state, so only one thread may use it at a time. Trees share nothing but
//! immutable bytes.

// The binding's lock on a tree is what makes its cells safe to share.
#![cfg_attr(Py_GIL_DISABLED, allow(clippy::arc_with_non_send_sync))]

mod compare;
mod copy;
pub mod format;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod memory;
mod merge;
mod parse;
mod schema;
mod tree;
mod unknown;
mod walk;
mod write;

pub use memory::Rc;
pub use parse::{Blob, Foreign, Numbers, ParseError, Storage, Valid, validate};
pub use schema::{EnumType, Extension, Field, FieldType, File, Import, MessageType, SchemaError, Shape};
pub use tree::{Handle, LockId, MAX_TREE_DEPTH, Map, Node, Place, RepeatedField, TooDeep, Value, Values};
pub use unknown::{UnknownData, UnknownField};
pub use write::{Order, Serialized};
