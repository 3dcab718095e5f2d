//! Reference counts, which are atomic only where threads run at once.

#[cfg(not(Py_GIL_DISABLED))]
pub use std::rc::{Rc, Weak};
#[cfg(Py_GIL_DISABLED)]
pub use std::sync::{Arc as Rc, Weak};
