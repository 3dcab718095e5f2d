//! Protobuf's object model, driven by descriptors: the engine of the drop-in message classes.
//!
//! Parsing is one pass of [`validate()`], which builds nothing. A [`Node`] then stays a span of the
//! input until something looks inside it, and opens one level at a time. What was never changed
//! is written back by copy, provided that it is in the form the writer would have given it, so
//! reading a message never changes the bytes that it serializes to.
//!
//! Even a read changes a message's state, so a [`Tree`] belongs to one thread at a time. Trees share
//! nothing but immutable bytes.

// The binding's lock on a tree is what makes its cells safe to share.
#![cfg_attr(Py_GIL_DISABLED, allow(clippy::arc_with_non_send_sync))]

mod audit;
mod blob;
mod close;
mod compare;
mod copy;
mod counted;
mod descriptor;
mod link;
mod list;
mod map;
pub mod memory;
mod merge;
mod message_set;
mod node;
mod numbers;
mod open;
mod samples;
mod schema;
mod tables;
mod text;
mod unknown;
mod validate;
mod value;
mod walk;
mod write;

pub use audit::audit;
pub use blob::{Blob, Foreign, Storage};
pub use counted::Rc;
pub use descriptor::Kind;
pub use link::{Handle, MAX_TREE_DEPTH, Place, TooDeep, Tree};
pub use list::{List, Values};
pub use map::Map;
pub use node::Node;
pub use numbers::Numbers;
pub use samples::sample_files;
pub use schema::{EnumType, Field, MessageType, Shape};
pub use tables::{Extension, File, Import, SchemaError};
pub use unknown::{UnknownData, UnknownField};
pub use validate::{ParseError, Valid, validate};
pub use value::Value;
pub use write::{Order, Serialized};
