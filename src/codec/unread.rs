//! Validates the fields that a format skips, with the message engine, so that the codec refuses the same
//! damaged messages as upb. Few messages have such fields.

use std::sync::OnceLock;

use foldhash::HashMap;

use crate::message::{File, MessageType, validate};
use crate::tensor::{Result, invalid};
use crate::wire::Merged;

/// A format's schema, which is built on first need.
pub struct Schema {
    descriptors: &'static [u8],
    messages: OnceLock<HashMap<&'static str, &'static MessageType>>,
}

impl Schema {
    pub const fn new(descriptors: &'static [u8]) -> Self {
        Self { descriptors, messages: OnceLock::new() }
    }

    #[cold]
    pub fn check(&self, full_name: &str, message: Merged) -> Result<()> {
        let messages = self.messages.get_or_init(|| {
            let files = File::build_set(self.descriptors).expect("the schema was compiled");
            files.iter().flat_map(|file| &file.messages).map(|&message| (&*message.full_name, message)).collect()
        });
        message.for_each_occurrence(|bytes| validate(messages[full_name], bytes).map_err(|error| invalid!("{error}")))
    }
}
