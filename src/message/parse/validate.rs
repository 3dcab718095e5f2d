//! The one pass that parsing makes over its input. It accepts what upb accepts, so that opening
//! cannot fail later, and finds out whether the data may be written back by copy.

use std::fmt;

use smallvec::SmallVec;

use super::blob::{Canonicity, Span, Storage};
use super::message_set::{self, Item};
use crate::message::schema::{Check, Field, FieldType, Generation, MessageType, Shape, wire_type};
use crate::wire::{MAX_DEPTH, MAX_MESSAGE_BYTES, Reader, WireError, WireType};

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

/// Whether upb would parse `data` as a message of this type.
pub fn validate(ty: &'static MessageType, data: &[u8]) -> Result<(), ParseError> {
    Validator::run(ty, data).map(drop)
}

/// A serialized message that has been checked.
pub struct Valid {
    pub(crate) ty: &'static MessageType,
    input: Storage,
    pub(crate) canonicity: Canonicity,
    generation: Generation,
    unresolved: Vec<&'static MessageType>,
}

impl Valid {
    #[inline]
    pub fn new(ty: &'static MessageType, input: Storage) -> Result<Self, ParseError> {
        let Validator { generation, non_canonical, has_unknown, unresolved, .. } = Validator::run(ty, input.bytes())?;
        let canonicity = match (non_canonical, has_unknown) {
            (true, _) => Canonicity::NonCanonical,
            (_, true) => Canonicity::WithUnknown,
            _ => Canonicity::Canonical,
        };
        Ok(Self { ty, input, canonicity, generation, unresolved })
    }

    pub fn size(&self) -> usize {
        self.input.bytes().len()
    }

    /// Lets `link` add extensions to each type that has an unknown field in an extension range, and checks
    /// the data again if it does.
    #[inline]
    pub fn with_extensions<E>(
        mut self,
        link: impl Fn(&'static MessageType) -> Result<(), E>,
        refuse: impl Fn(ParseError) -> E,
    ) -> Result<Self, E> {
        while !self.unresolved.is_empty() {
            self.unresolved.iter().try_for_each(|&ty| link(ty))?;
            if self.generation == Generation::now() {
                break;
            }
            self = Self::new(self.ty, self.input).map_err(&refuse)?;
        }
        Ok(self)
    }

    pub(crate) fn into_span(self) -> Span {
        Span::new(self.input, self.canonicity, self.generation)
    }
}

/// The error itself stays in the validator, so that results fit in a register.
struct Stop;

struct Validator {
    generation: Generation,
    non_canonical: bool,
    has_unknown: bool,
    unresolved: Vec<&'static MessageType>,
    cause: WireError,
    within: Option<&'static MessageType>,
}

impl Validator {
    fn run(ty: &'static MessageType, data: &[u8]) -> Result<Self, ParseError> {
        if data.len() > MAX_MESSAGE_BYTES {
            return Err(ParseError::TooLarge(data.len()));
        }
        let mut validator = Self {
            generation: Generation::now(),
            non_canonical: false,
            has_unknown: false,
            unresolved: Vec::new(),
            cause: WireError::Truncated,
            within: None,
        };
        match validator.message(ty, data, MAX_DEPTH) {
            Ok(()) => Ok(validator),
            Err(Stop) => {
                Err(ParseError::Malformed { cause: validator.cause, within: &validator.within.unwrap_or(ty).full_name })
            }
        }
    }

    #[cold]
    fn fail(&mut self, cause: WireError) -> Stop {
        self.cause = cause;
        Stop
    }

    fn ok<T>(&mut self, read: Result<T, WireError>) -> Result<T, Stop> {
        read.map_err(|cause| self.fail(cause))
    }

    #[cold]
    fn note_non_canonical(&mut self) {
        self.non_canonical = true;
    }

    /// `depth` is the number of levels that may still nest below this message.
    fn message(&mut self, ty: &'static MessageType, data: &[u8], depth: usize) -> Result<(), Stop> {
        self.fields(ty, Reader::new(data), depth).inspect_err(|Stop| {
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
    fn fields(&mut self, ty: &'static MessageType, mut reader: Reader, depth: usize) -> Result<(), Stop> {
        let table = ty.table();
        let (mut lowest_rank, mut oneofs_seen) = (0, 0);
        while let start @ [_, ..] = reader.rest() {
            let key = self.ok(reader.key())?;
            let field = table.numbered(key >> 3).or_else(|| self.extension(ty, key >> 3));
            let Some(field) = field.filter(|field| field.key == key) else {
                reader.go_to(self.unexpected(ty, start, depth)?);
                lowest_rank = u32::MAX;
                continue;
            };
            if field.rank < lowest_rank || oneofs_seen & field.oneof_bit != 0 {
                self.note_non_canonical();
            }
            lowest_rank = field.next_rank;
            oneofs_seen |= field.oneof_bit;
            match field.check {
                Check::Message => {
                    let contents = self.ok(reader.delimited())?;
                    self.child(field, contents, depth)?;
                }
                Check::Map => reader.go_to(self.map(field, reader.rest(), depth)?),
                Check::Group => {
                    let (_, contents) = self.ok(reader.value(key, depth))?;
                    self.child(field, contents, depth)?;
                }
                Check::Packed => {
                    let run = self.ok(reader.delimited())?;
                    self.packed(field, run)?;
                }
                _ => {
                    if self.scalar(field, &mut reader)? && field.shape == Shape::Implicit {
                        self.note_non_canonical();
                    }
                }
            }
        }
        if reader.met_padding() {
            self.note_non_canonical();
        }
        Ok(())
    }

    /// Returns whether the value is zero or empty.
    #[inline(always)]
    fn scalar(&mut self, field: &Field, reader: &mut Reader) -> Result<bool, Stop> {
        match field.check {
            Check::Varint => Ok(self.number(field, reader)? == 0),
            Check::Fixed => {
                let bytes = self.ok(reader.take(field.width()))?;
                Ok(field.shape == Shape::Implicit && bytes.iter().all(|&byte| byte == 0))
            }
            check => {
                let after_key = reader.rest();
                let bytes = self.ok(reader.delimited())?;
                let with_following = &after_key[reader.since(after_key).len() - bytes.len()..];
                if check == Check::Text && !is_short_ascii(with_following, bytes.len()) && !is_utf8(bytes) {
                    return Err(self.fail(WireError::NotUtf8 { number: field.number }));
                }
                Ok(bytes.is_empty())
            }
        }
    }

    #[inline(always)]
    fn number(&mut self, field: &Field, reader: &mut Reader) -> Result<u64, Stop> {
        let wire = self.ok(reader.varint())?;
        let fits =
            wire <= 1 || (wire < 1 << 31 && field.kind != FieldType::Bool) || field.encode(field.decode(wire)) == wire;
        if !fits || !field.admits(wire) {
            self.note_non_canonical();
        }
        Ok(wire)
    }

    #[inline(never)]
    fn packed(&mut self, field: &Field, run: &[u8]) -> Result<(), Stop> {
        self.non_canonical |= run.is_empty();
        if wire_type(field.kind) != WireType::Varint {
            return if run.len() & (field.width() - 1) == 0 { Ok(()) } else { Err(self.fail(WireError::Truncated)) };
        }
        let small_is_canonical = field.enumeration.is_none_or(|enumeration| !enumeration.closed);
        let mut reader = Reader::new(run);
        while let run @ [_, ..] = reader.rest() {
            // A block of ordinary numbers is passed over at once; any other is read one by one.
            let block = &run[..run.len().min(1024)];
            let whole = block.iter().rposition(|&byte| byte < 0x80).map_or(0, |last| last + 1);
            if whole > 8 && small_is_canonical && all_small(field, &block[..whole]) {
                reader.go_to(&run[whole..]);
            } else {
                while reader.since(run).len() < block.len() {
                    self.number(field, &mut reader)?;
                }
            }
        }
        self.non_canonical |= reader.met_padding();
        Ok(())
    }

    /// Takes the entries of a map for as long as they follow each other. `rest` starts after a key.
    #[inline(never)]
    fn map<'a>(&mut self, field: &Field, rest: &'a [u8], depth: usize) -> Result<&'a [u8], Stop> {
        let (mut reader, mut keys) = (Reader::new(rest), SmallVec::<[&[u8]; 8]>::new());
        let (mut fingerprints, mut suspect) = (0u64, false);
        loop {
            let entry = self.ok(reader.delimited())?;
            if let Some(key) = self.entry(field, entry, depth)? {
                let last = key.last().copied().unwrap_or_default();
                let fingerprint = 1 << ((usize::from(last) + key.len() * 11) % 64);
                suspect |= fingerprints & fingerprint != 0;
                fingerprints |= fingerprint;
                // If there is no memory to look for repeated keys, assume that there are some.
                if keys.len() == keys.capacity() && keys.try_reserve(1).is_err() {
                    self.note_non_canonical();
                }
                if !self.non_canonical {
                    keys.push(key);
                }
            }
            let mut ahead = reader;
            if ahead.rest().is_empty() || ahead.key() != Ok(field.key) {
                break;
            }
            reader = ahead;
            // Look for repeats as the list grows, so that many copies of one key cannot make it huge.
            if keys.len() >= 1 << 16 && keys.len().is_power_of_two() {
                self.non_canonical = self.non_canonical || may_repeat(&keys);
            }
        }
        self.non_canonical = self.non_canonical || reader.met_padding() || (suspect && may_repeat(&keys));
        Ok(reader.rest())
    }

    /// Returns the wire form of the key, if the entry is one key and then one value.
    #[inline(always)]
    fn entry<'a>(&mut self, map: &Field, entry: &'a [u8], depth: usize) -> Result<Option<&'a [u8]>, Stop> {
        let (key_field, value_field) = map.entry_fields();
        let (mut reader, mut key) = (Reader::new(entry), None);
        if depth > 0 && reader.skip_short_key(key_field.key) {
            self.scalar(key_field, &mut reader)?;
            let key_part = reader.since(entry);
            if reader.skip_short_key(value_field.key) {
                if value_field.check == Check::Message {
                    let contents = self.ok(reader.delimited())?;
                    self.child(value_field, contents, depth - 1)?;
                } else {
                    self.scalar(value_field, &mut reader)?;
                }
                key = Some(key_part);
            }
        }
        if key.is_none() || !reader.rest().is_empty() || reader.met_padding() {
            self.note_non_canonical();
            self.child(map, reader.rest(), depth)?;
        }
        Ok(key)
    }

    #[inline(never)]
    fn extension(&mut self, ty: &'static MessageType, number: u32) -> Option<&'static Field> {
        let field = ty.extension_in(self.generation, number);
        match field {
            Some(field) => self.non_canonical |= field.is_item,
            None if !ty.leaves_to_extensions(number) || self.unresolved.iter().any(|&met| std::ptr::eq(met, ty)) => {}
            None => self.unresolved.push(ty),
        }
        field
    }

    /// An unknown field, an item of a MessageSet, or numbers that are not packed as the schema says.
    /// `start` begins at the key, and the result after the value.
    #[inline(never)]
    fn unexpected<'a>(&mut self, ty: &'static MessageType, start: &'a [u8], depth: usize) -> Result<&'a [u8], Stop> {
        let mut reader = Reader::new(start);
        let token = self.ok(reader.token(depth))?.ok_or(Stop)?;
        match ty.for_key(self.generation, token.key) {
            None if ty.is_message_set && token.key == message_set::START_KEY => {
                self.non_canonical = true;
                if let Some(item) = Item::of(&token)
                    && let Some(field) = self.extension(ty, item.number)
                {
                    self.child(field, item.message, depth)?;
                }
            }
            None => self.has_unknown = true,
            Some(field) => {
                self.non_canonical = true;
                if token.is(WireType::Len) {
                    self.packed(field, token.raw)?;
                }
            }
        }
        Ok(reader.rest())
    }
}

/// Whether the first `len` bytes are ASCII, if one load can tell.
fn is_short_ascii(bytes: &[u8], len: usize) -> bool {
    const HIGH_BITS: u128 = u128::from_le_bytes([0x80; 16]);
    len < 16
        && bytes
            .first_chunk()
            .is_some_and(|&chunk| u128::from_le_bytes(chunk) & HIGH_BITS & ((1 << (8 * len)) - 1) == 0)
}

fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Whether whole varints are all unpadded and too small to overflow. These loops have no early
/// exit, so that they are vectorized.
fn all_small(field: &Field, run: &[u8]) -> bool {
    if field.kind == FieldType::Bool {
        return run.iter().fold(0, |all, byte| all | byte) <= 1;
    }
    let padded = run.iter().zip(&run[1..]).fold(false, |any, (&byte, &next)| any | ((byte >= 0x80) & (next == 0)));
    let fours = run.iter().zip(&run[1..]).zip(&run[2..]).zip(&run[3..]);
    !padded && fours.fold(0, |any, (((a, b), c), d)| any | (a & b & c & d)) < 0x80
}

#[inline(never)]
fn may_repeat(keys: &[&[u8]]) -> bool {
    if keys.len() <= 8 {
        return keys.iter().enumerate().any(|(index, key)| keys[..index].contains(key));
    }
    let mut seen = foldhash::HashSet::default();
    seen.try_reserve(keys.len()).is_err() || !keys.iter().all(|key| seen.insert(key))
}
