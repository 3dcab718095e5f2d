//! A schema as flat tables. They are built once and live as long as the process, so that a message
//! or a field is one plain pointer.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock};

use foldhash::HashMap;

use super::descriptor::Kind;
use crate::wire::WireType;

/// How many extensions had been linked at some moment. Data that was checked then holds any later
/// extension as an unknown field, as it would in upb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Generation(u32);

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Whether any extension holds a message with required fields.
static REQUIRED_IN_EXTENSIONS: AtomicBool = AtomicBool::new(false);

impl Generation {
    #[inline(always)]
    pub fn now() -> Self {
        Self(GENERATION.load(Ordering::Acquire))
    }
}

pub struct EnumType {
    pub full_name: String,
    pub values: Vec<(String, i32)>,
    /// Whether a number that it does not name is kept among the unknown fields.
    pub closed: bool,
}

#[derive(Default)]
pub struct MessageType {
    pub full_name: String,
    pub oneofs: Vec<String>,
    /// For a binding's own use: its class for this type.
    pub binding: AtomicPtr<()>,
    pub(super) is_map_entry: bool,
    pub(super) is_message_set: bool,
    pub(super) extension_ranges: Vec<Range<u32>>,
    /// By number. Any file may add to them at any time.
    pub(super) extensions: RwLock<HashMap<u32, &'static Field>>,
    /// Set after the type exists, because types refer to each other in cycles.
    pub(super) fields: OnceLock<FieldTable>,
    pub(super) reaches_map: AtomicBool,
    pub(super) reaches_required: AtomicBool,
    pub(super) reaches_extendable: AtomicBool,
}

pub(super) struct FieldTable {
    /// The fields whose keys take one byte, by number.
    pub first: [Option<&'static Field>; 16],
    /// In order of number.
    pub all: &'static [Field],
    /// Indexed by number, as far as the numbers are dense enough.
    pub by_number: Box<[Option<&'static Field>]>,
    pub by_name: HashMap<&'static [u8], &'static Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A scalar for which zero is the same as absent.
    Implicit,
    Explicit,
    Repeated,
    Map,
}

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

/// What every read and write looks at comes first, in one cache line.
#[repr(C, align(64))]
pub struct Field {
    /// The key that the writer gives this field.
    pub(super) key: u32,
    /// Its place in the order of writing: fields by number, then extensions by number.
    pub(super) rank: u32,
    /// The lowest rank that may follow this field in regular data.
    pub(super) next_rank: u32,
    pub kind: Kind,
    pub oneof: Option<u16>,
    pub shape: Shape,
    pub(super) check: Check,
    pub(super) width: u8,
    pub(super) packed: bool,
    /// An extension of a MessageSet.
    pub(super) is_item: bool,
    pub required: bool,
    pub number: u32,
    /// A bit that the members of a oneof share.
    pub(super) oneof_bit: u64,
    /// For a map, the type of its entries.
    pub message: Option<&'static MessageType>,
    pub enumeration: Option<&'static EnumType>,
    pub default_bits: u64,
    pub default_bytes: Vec<u8>,
    /// For an extension, its full name.
    pub name: String,
    /// Its place among the fields of its message.
    pub index: usize,
    /// For an extension, the first generation that knows it.
    pub(super) since: Option<Generation>,
}

/// Stands for all of a message's unknown fields, and sorts after every real field.
pub(super) static UNKNOWN: Field = Field {
    name: String::new(),
    number: u32::MAX,
    index: 0,
    kind: Kind::Bytes,
    shape: Shape::Explicit,
    required: false,
    oneof: None,
    message: None,
    enumeration: None,
    default_bits: 0,
    default_bytes: Vec::new(),
    width: 0,
    packed: false,
    is_item: false,
    since: None,
    rank: u32::MAX,
    key: 0,
    check: Check::Bytes,
    next_rank: u32::MAX,
    oneof_bit: 0,
};

impl EnumType {
    pub fn number(&self, name: &str) -> Option<i32> {
        self.values.iter().find(|value| value.0 == name).map(|value| value.1)
    }

    pub fn name(&self, number: i32) -> Option<&str> {
        self.values.iter().find(|value| value.1 == number).map(|value| &*value.0)
    }

    pub fn admits(&self, number: i32) -> bool {
        // Most enums count up from zero.
        !self.closed
            || self.values.get(number as usize).is_some_and(|value| value.1 == number)
            || self.name(number).is_some()
    }
}

impl MessageType {
    #[inline(always)]
    pub(super) fn table(&self) -> &FieldTable {
        self.fields.get().expect("a type is complete before its file is returned")
    }

    pub fn name(&self) -> &str {
        self.full_name.rsplit('.').next().unwrap_or_default()
    }

    /// In order of number.
    pub fn fields(&self) -> &'static [Field] {
        self.table().all
    }

    #[inline]
    pub fn field_named(&self, name: &[u8]) -> Option<&'static Field> {
        self.table().by_name.get(name).copied()
    }

    pub fn oneof_named(&self, name: &[u8]) -> Option<u16> {
        self.oneofs.iter().position(|oneof| oneof.as_bytes() == name).map(|index| index as u16)
    }

    pub fn is_extendable(&self) -> bool {
        !self.extension_ranges.is_empty()
    }

    pub(super) fn leaves_to_extensions(&self, number: u32) -> bool {
        self.extension_ranges.iter().any(|range| range.contains(&number))
    }

    /// The extension that has been linked under this number.
    pub fn extension(&self, number: u32) -> Option<&'static Field> {
        self.extensions.read().unwrap_or_else(PoisonError::into_inner).get(&number).copied()
    }

    #[inline(never)]
    pub(super) fn extension_in(&self, generation: Generation, number: u32) -> Option<&'static Field> {
        self.is_extendable().then(|| self.extension(number))?.filter(|field| field.since <= Some(generation))
    }

    /// Does nothing if the number is taken.
    pub(super) fn add_extension(&self, field: Field) {
        // A reader that sees the new generation waits on this lock until the extension is there.
        self.extensions.write().unwrap_or_else(PoisonError::into_inner).entry(field.number).or_insert_with(|| {
            REQUIRED_IN_EXTENSIONS.fetch_or(field.message.is_some_and(Self::reaches_required), Ordering::Relaxed);
            let since = Some(Generation(GENERATION.fetch_add(1, Ordering::AcqRel) + 1));
            Box::leak(Box::new(Field { since, ..field }))
        });
    }

    /// The field or extension that takes a value with this key. Any other value is an unknown field.
    #[inline(always)]
    pub(super) fn for_key(&self, generation: Generation, key: u32) -> Option<&'static Field> {
        let field = self.table().numbered(key >> 3).or_else(|| self.extension_in(generation, key >> 3))?;
        (field.key == key || field.takes_other_packing(key)).then_some(field)
    }

    /// Whether the deterministic order may differ from that of regular data.
    pub(super) fn needs_sorting(&self) -> bool {
        self.is_map_entry || self.reaches_map.load(Ordering::Relaxed) || self.reaches_extendable()
    }

    pub(super) fn reaches_extendable(&self) -> bool {
        self.reaches_extendable.load(Ordering::Relaxed)
    }

    pub(super) fn reaches_required(&self) -> bool {
        self.reaches_required.load(Ordering::Relaxed)
            || (self.reaches_extendable() && REQUIRED_IN_EXTENSIONS.load(Ordering::Relaxed))
    }
}

impl FieldTable {
    #[inline(always)]
    pub fn numbered(&self, number: u32) -> Option<&'static Field> {
        match self.first.get(number as usize).or_else(|| self.by_number.get(number as usize)) {
            Some(&field) => field,
            None => self.search(number),
        }
    }

    #[inline(never)]
    fn search(&self, number: u32) -> Option<&'static Field> {
        self.all.binary_search_by_key(&number, |field| field.number).ok().map(|index| &self.all[index])
    }
}

pub(super) fn wire_type(kind: Kind) -> WireType {
    match kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => WireType::Fixed64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => WireType::Fixed32,
        Kind::String | Kind::Bytes | Kind::Message => WireType::Len,
        Kind::Group => WireType::StartGroup,
        _ => WireType::Varint,
    }
}

/// A number is held as 64 *bits*: an integer extended by its sign, or the pattern of a float.
impl Field {
    #[inline(always)]
    pub fn is_singular(&self) -> bool {
        matches!(self.shape, Shape::Implicit | Shape::Explicit)
    }

    #[inline(always)]
    pub fn is_extension(&self) -> bool {
        self.since.is_some()
    }

    /// Whether every value is known to be UTF-8.
    #[inline(always)]
    pub fn is_checked_text(&self) -> bool {
        self.check == Check::Text
    }

    /// The bytes that one number takes in a list, or zero if this field does not hold numbers.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width.into()
    }

    /// The type of a field that is known to hold messages, or to be a map.
    #[inline(always)]
    pub fn message_type(&self) -> &'static MessageType {
        self.message.expect("the field holds messages")
    }

    /// The key and value fields of a map.
    #[inline]
    pub fn entry_fields(&self) -> (&'static Field, &'static Field) {
        let fields = self.message_type().fields();
        (&fields[0], &fields[1])
    }

    pub(super) fn takes_other_packing(&self, key: u32) -> bool {
        let other = if self.packed { wire_type(self.kind) } else { WireType::Len };
        self.shape == Shape::Repeated && self.width() != 0 && key & 7 == other as u32
    }

    /// Narrows any integer to this field's width.
    #[inline(always)]
    pub(super) fn narrow(&self, raw: u64) -> u64 {
        match self.kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 | Kind::Enum => raw as i32 as u64,
            Kind::Uint32 => raw as u32 as u64,
            Kind::Bool => (raw != 0).into(),
            _ => raw,
        }
    }

    #[inline(always)]
    pub(super) fn decode(&self, wire: u64) -> u64 {
        let unzigzag = |value: u64| (value >> 1) ^ (value & 1).wrapping_neg();
        match self.kind {
            Kind::Sint32 => unzigzag(wire as u32 as u64),
            Kind::Sint64 => unzigzag(wire),
            _ => self.narrow(wire),
        }
    }

    #[inline(always)]
    pub(super) fn encode(&self, bits: u64) -> u64 {
        match self.kind {
            Kind::Sint32 | Kind::Sint64 => (bits << 1) ^ (bits as i64 >> 63) as u64,
            _ => bits,
        }
    }

    /// Whether an integer or enum field can hold this value.
    #[inline(always)]
    pub fn holds(&self, value: i128) -> bool {
        match self.kind {
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => i64::try_from(value).is_ok(),
            Kind::Uint64 | Kind::Fixed64 => u64::try_from(value).is_ok(),
            Kind::Uint32 | Kind::Fixed32 => u32::try_from(value).is_ok(),
            _ => i32::try_from(value).is_ok() && self.admits(value as u64),
        }
    }

    /// False for a number that a closed enum does not name.
    #[inline(always)]
    pub(super) fn admits(&self, bits: u64) -> bool {
        self.enumeration.is_none_or(|enumeration| enumeration.admits(bits as i32))
    }
}
