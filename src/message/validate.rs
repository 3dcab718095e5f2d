//! The one pass that parsing makes over its input. It accepts what upb accepts, so that opening
//! cannot fail later, and finds out whether the data may be written back by copy.

use std::fmt;

use smallvec::SmallVec;

use super::blob::Form;
use super::schema::{Field, Kind, MessageType, Shape, wire_type};
use super::tokens::{MAX_KEY_LEN, Tokens};
use crate::wire::{MAX_DEPTH, MAX_MESSAGE_BYTES, WireError, WireType, varint};

#[derive(Debug, PartialEq, Eq)]
pub enum ParseError {
    TooLarge(usize),
    /// `within` is the innermost message around the fault.
    Malformed {
        cause: WireError,
        within: &'static str,
    },
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge(len) => write!(f, "{len} bytes is over protobuf's limit of {MAX_MESSAGE_BYTES}"),
            Self::Malformed { cause, within } => write!(f, "{cause} (in {within})"),
        }
    }
}

impl std::error::Error for ParseError {}

/// What the validator does with a field's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    Message,
    Map,
    Text,
    Bytes,
    Packed,
    Varint,
    Fixed,
    Group,
}

impl Check {
    pub fn of(field: &Field, proto3: bool) -> Self {
        match wire_type(field.kind) {
            _ if field.packed => Self::Packed,
            _ if field.shape == Shape::Map => Self::Map,
            _ if field.kind == Kind::Message => Self::Message,
            _ if field.kind == Kind::String && proto3 => Self::Text,
            WireType::Len => Self::Bytes,
            WireType::Varint => Self::Varint,
            WireType::StartGroup => Self::Group,
            _ => Self::Fixed,
        }
    }
}

pub(super) fn validate(ty: &'static MessageType, data: &[u8]) -> Result<Form, ParseError> {
    if data.len() > MAX_MESSAGE_BYTES {
        return Err(ParseError::TooLarge(data.len()));
    }
    let mut validator = Validator { irregular: false, extended: false, cause: WireError::Truncated, within: None };
    match validator.message(ty, data, MAX_DEPTH) {
        Err(Stop) => {
            Err(ParseError::Malformed { cause: validator.cause, within: &validator.within.unwrap_or(ty).full_name })
        }
        Ok(()) if validator.irregular => Ok(Form::Irregular),
        Ok(()) if validator.extended => Ok(Form::Extended),
        Ok(()) => Ok(Form::Regular),
    }
}

/// The error itself stays in the validator, so that results fit in a register.
struct Stop;

struct Validator {
    irregular: bool,
    extended: bool,
    cause: WireError,
    within: Option<&'static MessageType>,
}

impl Validator {
    #[cold]
    fn fail(&mut self, cause: WireError) -> Stop {
        self.cause = cause;
        Stop
    }

    #[cold]
    fn note_irregular(&mut self) {
        self.irregular = true;
    }

    /// `depth` is the number of levels that may still nest below this message.
    fn message(&mut self, ty: &'static MessageType, data: &[u8], depth: usize) -> Result<(), Stop> {
        self.fields(ty, data, depth).inspect_err(|Stop| {
            self.within.get_or_insert(ty);
        })
    }

    #[inline(always)]
    fn child(&mut self, field: &Field, data: &[u8], depth: usize) -> Result<(), Stop> {
        match depth.checked_sub(1) {
            Some(depth) => self.message(field.message_type(), data, depth),
            None => Err(self.fail(WireError::TooDeep)),
        }
    }

    #[inline(always)]
    fn fields(&mut self, ty: &'static MessageType, mut rest: &[u8], depth: usize) -> Result<(), Stop> {
        let table = ty.table();
        let (mut lowest_number, mut oneofs_seen) = (0, 0);
        while !rest.is_empty() {
            let start = rest;
            let key = self.varint(&mut rest)?;
            let Some(field) = table.numbered((key >> 3) as u32).filter(|field| u64::from(field.key) == key) else {
                rest = self.unexpected(ty, start, depth)?;
                lowest_number = u32::MAX;
                continue;
            };
            if field.number < lowest_number || oneofs_seen & field.oneof_bit != 0 {
                self.note_irregular();
            }
            if start.len() - rest.len() > MAX_KEY_LEN {
                return Err(self.fail(WireError::BadFieldNumber));
            }
            lowest_number = field.next_number;
            oneofs_seen |= field.oneof_bit;
            match field.check {
                Check::Message => {
                    let contents = self.delimited(&mut rest)?;
                    self.child(field, contents, depth)?;
                }
                Check::Map => rest = self.map(field, rest, depth)?,
                Check::Group => rest = self.group(field, start, depth)?,
                Check::Packed => {
                    let run = self.delimited(&mut rest)?;
                    self.packed(field, run)?;
                }
                _ => {
                    if self.scalar(field, &mut rest)? && field.shape == Shape::Implicit {
                        self.note_irregular();
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns whether the value is zero or empty.
    #[inline(always)]
    fn scalar(&mut self, field: &Field, rest: &mut &[u8]) -> Result<bool, Stop> {
        match field.check {
            Check::Varint => Ok(self.number(field, rest)? == 0),
            Check::Fixed => match rest.split_off(..field.width()) {
                Some(bytes) => Ok(field.shape == Shape::Implicit && bytes.iter().all(|&byte| byte == 0)),
                None => Err(self.fail(WireError::Truncated)),
            },
            check => {
                let after_key = *rest;
                let bytes = self.delimited(rest)?;
                let with_following = &after_key[after_key.len() - rest.len() - bytes.len()..];
                if check == Check::Text && !is_short_ascii(with_following, bytes.len()) && !is_utf8(bytes) {
                    return Err(self.fail(WireError::NotUtf8 { number: field.number }));
                }
                Ok(bytes.is_empty())
            }
        }
    }

    #[inline(always)]
    fn varint(&mut self, rest: &mut &[u8]) -> Result<u64, Stop> {
        match **rest {
            [low @ ..0x80, ref after @ ..] => {
                *rest = after;
                Ok(low.into())
            }
            [low, high @ 1..0x80, ref after @ ..] => {
                *rest = after;
                Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            _ => {
                let (value, len) = self.long_varint(rest)?;
                *rest = &rest[len..];
                Ok(value)
            }
        }
    }

    #[inline(never)]
    fn long_varint(&mut self, data: &[u8]) -> Result<(u64, usize), Stop> {
        let mut rest = data;
        let value = varint::read(&mut rest).map_err(|cause| self.fail(cause))?;
        let len = data.len() - rest.len();
        self.irregular |= len != varint::len(value) || (len == varint::MAX_LEN && data[len - 1] != 1);
        Ok((value, len))
    }

    #[inline(always)]
    fn number(&mut self, field: &Field, rest: &mut &[u8]) -> Result<u64, Stop> {
        let wire = self.varint(rest)?;
        let fits =
            wire <= 1 || (wire < 1 << 31 && field.kind != Kind::Bool) || field.encode(field.decode(wire)) == wire;
        if !fits || !field.admits(wire) {
            self.note_irregular();
        }
        Ok(wire)
    }

    #[inline(always)]
    fn delimited<'a>(&mut self, rest: &mut &'a [u8]) -> Result<&'a [u8], Stop> {
        let len = self.varint(rest)?;
        rest.split_off(..usize::try_from(len).unwrap_or(usize::MAX)).ok_or_else(|| self.fail(WireError::Truncated))
    }

    #[inline(never)]
    fn packed(&mut self, field: &Field, mut run: &[u8]) -> Result<(), Stop> {
        self.irregular |= run.is_empty();
        if wire_type(field.kind) != WireType::Varint {
            return if run.len() & (field.width() - 1) == 0 { Ok(()) } else { Err(self.fail(WireError::Truncated)) };
        }
        let small_is_regular = field.enumeration.is_none_or(|enumeration| !enumeration.closed);
        while !run.is_empty() {
            // A block of ordinary numbers is passed over at once; any other is read one by one.
            let block = &run[..run.len().min(256)];
            let whole = block.iter().rposition(|&byte| byte < 0x80).map_or(0, |last| last + 1);
            if whole > 8 && small_is_regular && all_small(field, &block[..whole]) {
                run = &run[whole..];
            } else {
                let after_block = run.len() - block.len();
                while run.len() > after_block {
                    self.number(field, &mut run)?;
                }
            }
        }
        Ok(())
    }

    /// Takes the entries of a map for as long as they follow each other. `rest` starts after a key.
    #[inline(never)]
    fn map<'a>(&mut self, field: &Field, mut rest: &'a [u8], depth: usize) -> Result<&'a [u8], Stop> {
        let mut keys = SmallVec::<[&[u8]; 8]>::new();
        let (mut fingerprints, mut suspect) = (0u64, false);
        loop {
            let entry = self.delimited(&mut rest)?;
            if let Some(key) = self.entry(field, entry, depth)? {
                let last = key.last().copied().unwrap_or_default();
                let fingerprint = 1 << ((usize::from(last) + key.len() * 11) % 64);
                suspect |= fingerprints & fingerprint != 0;
                fingerprints |= fingerprint;
                if !self.irregular {
                    keys.push(key);
                }
            }
            let mut next = rest;
            let regular_len = varint::len(field.key.into());
            if rest.is_empty()
                || varint::read(&mut next) != Ok(field.key.into())
                || rest.len() - next.len() != regular_len
            {
                break;
            }
            rest = next;
            // Repeats are found before their list can outgrow the input by much.
            if keys.len() >= 1 << 16 && keys.len().is_power_of_two() {
                self.irregular |= has_repeats(&keys);
            }
        }
        self.irregular |= suspect && has_repeats(&keys);
        Ok(rest)
    }

    /// Returns the wire form of the key, if the entry is one key and then one value.
    #[inline(always)]
    fn entry<'a>(&mut self, map: &Field, entry: &'a [u8], depth: usize) -> Result<Option<&'a [u8]>, Stop> {
        let (key_field, value_field) = map.entry_fields();
        let mut rest = entry;
        let mut key = None;
        if depth > 0 && rest.first() == Some(&(key_field.key as u8)) {
            rest = &rest[1..];
            self.scalar(key_field, &mut rest)?;
            let key_end = entry.len() - rest.len();
            if rest.first() == Some(&(value_field.key as u8)) {
                rest = &rest[1..];
                if value_field.check == Check::Message {
                    let contents = self.delimited(&mut rest)?;
                    self.child(value_field, contents, depth - 1)?;
                } else {
                    self.scalar(value_field, &mut rest)?;
                }
                key = Some(&entry[..key_end]);
            }
        }
        if key.is_none() || !rest.is_empty() {
            self.note_irregular();
            self.child(map, rest, depth)?;
        }
        Ok(key)
    }

    /// `start` begins at the group's key.
    #[inline(never)]
    fn group<'a>(&mut self, field: &Field, start: &'a [u8], depth: usize) -> Result<&'a [u8], Stop> {
        let token = Tokens::new(start).read(depth).map_err(|cause| self.fail(cause))?.ok_or(Stop)?;
        self.irregular |= token.end - token.contents.end != varint::len(field.key.into());
        self.child(field, &start[token.contents], depth)?;
        Ok(&start[token.end..])
    }

    /// An unknown field, or numbers that are not packed as the schema says. `start` begins at the key.
    #[inline(never)]
    fn unexpected<'a>(&mut self, ty: &MessageType, start: &'a [u8], depth: usize) -> Result<&'a [u8], Stop> {
        let token = Tokens::new(start).read(depth).map_err(|cause| self.fail(cause))?.ok_or(Stop)?;
        match ty.table().for_key(token.key) {
            None => self.extended = true,
            Some(field) => {
                self.irregular = true;
                if token.is(WireType::Len) {
                    self.packed(field, &start[token.contents])?;
                }
            }
        }
        Ok(&start[token.end..])
    }
}

/// Whether the first `len` bytes are ASCII, if one load can tell.
#[inline(always)]
fn is_short_ascii(bytes: &[u8], len: usize) -> bool {
    const HIGH_BITS: u128 = u128::from_le_bytes([0x80; 16]);
    len < 16
        && bytes
            .first_chunk()
            .is_some_and(|&chunk| u128::from_le_bytes(chunk) & HIGH_BITS & ((1 << (8 * len)) - 1) == 0)
}

#[inline(always)]
fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Whether whole varints are all unpadded and too small to overflow. These loops have no early
/// exit, so that they are vectorized.
fn all_small(field: &Field, run: &[u8]) -> bool {
    if field.kind == Kind::Bool {
        return run.iter().fold(0, |all, byte| all | byte) <= 1;
    }
    let padded = run.iter().zip(&run[1..]).fold(false, |any, (&byte, &next)| any | ((byte >= 0x80) & (next == 0)));
    let fours = run.iter().zip(&run[1..]).zip(&run[2..]).zip(&run[3..]);
    !padded && fours.fold(0, |any, (((a, b), c), d)| any | (a & b & c & d)) < 0x80
}

#[inline(never)]
fn has_repeats(keys: &[&[u8]]) -> bool {
    if keys.len() <= 8 {
        return keys.iter().enumerate().any(|(index, key)| keys[..index].contains(key));
    }
    let mut seen = foldhash::HashSet::with_capacity_and_hasher(keys.len(), Default::default());
    !keys.iter().all(|key| seen.insert(key))
}
