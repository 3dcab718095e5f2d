//! Checks the parts of a message that a format has no use for, so that it refuses what upb refuses.
//! Few messages have such parts, so this may be slow.

use std::sync::OnceLock;

use prost_reflect::{DescriptorPool, Kind, MessageDescriptor, Syntax};

use crate::wire::{Field, MAX_DEPTH, Merged, WireError, WireType, varint};

/// A format's schema, which is parsed on first need.
pub struct Schema {
    descriptors: &'static [u8],
    pool: OnceLock<DescriptorPool>,
}

impl Schema {
    pub const fn new(descriptors: &'static [u8]) -> Self {
        Self { descriptors, pool: OnceLock::new() }
    }

    /// Checks the framing, the packed numbers and the UTF-8 of all that `message` holds.
    #[cold]
    pub fn check(&self, full_name: &str, message: Merged) -> Result<(), WireError> {
        let pool = self.pool.get_or_init(|| DescriptorPool::decode(self.descriptors).expect("the schema was compiled"));
        let descriptor = pool.get_message_by_name(full_name).expect("a format names only its own messages");
        message.for_each(|field| check_field(&descriptor, &field, MAX_DEPTH))
    }
}

fn check_field(parent: &MessageDescriptor, field: &Field, depth: usize) -> Result<(), WireError> {
    let (WireType::Len, Some(descriptor)) = (field.wire_type, parent.get_field(field.number)) else { return Ok(()) };
    let whole = |width| if field.raw.len().is_multiple_of(width) { Ok(()) } else { Err(WireError::Truncated) };
    match descriptor.kind() {
        Kind::Message(child) => {
            let depth = depth.checked_sub(1).ok_or(WireError::TooDeep)?;
            Merged::from(field.message()?).for_each(|field| check_field(&child, &field, depth))
        }
        Kind::String if parent.parent_file().syntax() == Syntax::Proto3 => {
            simdutf8::basic::from_utf8(field.raw).map(drop).map_err(|_| WireError::NotUtf8 { number: field.number })
        }
        Kind::String | Kind::Bytes => Ok(()),
        _ if !descriptor.is_list() => Ok(()),
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => whole(4),
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => whole(8),
        _ => {
            let mut run = field.raw;
            while !run.is_empty() {
                varint::read(&mut run)?;
            }
            Ok(())
        }
    }
}
