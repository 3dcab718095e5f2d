//! The limit on how many things a message lists.

use crate::tensor::{Error, ErrorKind, Result};

/// The most tensors, output names or parameters in one message. A few bytes on the wire become a
/// few hundred in memory, so their number needs a limit of its own.
pub const MAX_ENTRIES: usize = 100_000;

pub fn check_entries(what: &str, count: usize) -> Result<()> {
    if count > MAX_ENTRIES {
        return Err(Error::new(ErrorKind::TooLarge, format_args!("a message holds at most {MAX_ENTRIES} {what}")));
    }
    Ok(())
}
