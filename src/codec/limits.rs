//! The limits on how large a message is, and on how many things it lists.

use crate::tensor::{Error, ErrorKind, Result};
use crate::wire::MAX_MESSAGE_BYTES;

/// The most tensors, output names or parameters in one message. A few bytes on the wire become a
/// few hundred in memory, so their number needs a limit of its own.
pub const MAX_ENTRIES: usize = 100_000;

#[inline]
pub fn check_entries(what: &str, count: usize) -> Result<()> {
    if count > MAX_ENTRIES {
        return Err(Error::new(ErrorKind::TooLarge, format_args!("a message holds at most {MAX_ENTRIES} {what}")));
    }
    Ok(())
}

#[inline]
pub fn check_message_size(len: usize) -> Result<usize> {
    if len > MAX_MESSAGE_BYTES {
        let message = format_args!("the message would take {len} bytes or more, above protobuf's limit of 2 GiB");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(len)
}
