//! All that the message classes do on CPython's C API, behind safe types. PyO3's classes would take
//! much of the few dozen nanoseconds in which a field is read.

mod arguments;
mod buffers;
mod class;
mod free_list;
mod lock;
mod object;
mod trampoline;

pub use arguments::{Arguments, missing_argument};
pub use buffers::{HeldBytes, new_bytearray, new_list, with_vector};
pub use class::{Class, set_metaclass};
pub use lock::{both_locked, locked, new_lock_id};
pub use object::{ClassOf, Object, ObjectResult, Payload};
pub use trampoline::{catching, discard};
