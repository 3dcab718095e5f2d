//! Protobuf's object model, driven by descriptors: the engine of the drop-in message classes.
//!
//! Parsing is one pass of [`validate()`], which builds nothing. A [`Node`] then stays a span of the
//! input until something looks inside it, and opens one level at a time. What was never changed
//! is written back by copy, provided that it is in the form the writer would have given it, so
//! reading a message never changes the bytes that it serializes to.
//!
//! Even a read changes a message's state, so a [`Tree`] belongs to one thread at a time. Trees share
//! nothing but immutable bytes.
//!
//! Each file imports only from those that are listed before it.

// The binding's lock on a tree is what makes its cells safe to share.
#![cfg_attr(Py_GIL_DISABLED, allow(clippy::arc_with_non_send_sync))]

// Schemas.
pub mod memory;

mod descriptor;

mod schema;

mod tables;

mod samples;

// Wire data.
mod counted;

mod blob;

mod numbers;

mod message_set;

mod validate;

// Messages and their parts.
mod place;

mod tree;

mod link;

mod value;

mod list;

mod map;

mod node;

// Between wire data and messages.
mod write;

mod open;

mod close;

// Whole trees.
mod merge;

mod copy;

mod unknown;

mod compare;

mod text;

mod walk;

mod audit;

pub use audit::audit;
pub use blob::{Blob, Foreign, Storage};
pub use counted::Rc;
pub use descriptor::Kind;
pub use numbers::Numbers;
pub use place::{MAX_TREE_DEPTH, Place, TooDeep, Tree};
pub use samples::sample_files;
pub use schema::{EnumType, Field, MessageType, Shape};
pub use tables::{Extension, File, Import, SchemaError};
pub use tree::{Handle, List, Map, Node, Value, Values};
pub use unknown::{UnknownData, UnknownField};
pub use validate::{ParseError, Valid, validate};
pub use write::{Order, Serialized};
