//! The wire form of a MessageSet: each extension is a group that holds a number and a message.

use crate::message::memory::{append, reserve_vec};
use crate::wire::{Reader, Token, WireType, varint};

pub(crate) const START_KEY: u32 = 1 << 3 | WireType::StartGroup as u32;
pub(crate) const END_KEY: u32 = START_KEY + 1;
pub(crate) const NUMBER_KEY: u32 = 2 << 3 | WireType::Varint as u32;
pub(crate) const MESSAGE_KEY: u32 = 3 << 3 | WireType::Len as u32;

pub(crate) struct Item<'a> {
    pub number: u32,
    pub message: &'a [u8],
}

impl<'a> Item<'a> {
    /// As in upb, the first of each part counts, and an item that lacks one is nothing.
    pub fn of(token: &Token<'a>) -> Option<Self> {
        let first = |key| Reader::new(token.raw).valid_tokens().find(|part| part.key == key);
        Some(Self { number: first(NUMBER_KEY)?.number as u32, message: first(MESSAGE_KEY)?.raw })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        reserve_vec(out, self.message.len() + 2 * varint::MAX_LEN);
        for number in [START_KEY, NUMBER_KEY, self.number, MESSAGE_KEY, self.message.len() as u32] {
            varint::write(number.into(), out);
        }
        append(out, self.message);
        out.push(END_KEY as u8);
    }
}
