//! A schema as flat tables. They are built once and live as long as the process, so that a message
//! or a field is one plain pointer.

pub(super) mod descriptor;
mod escapes;
mod file;
mod well_known;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock};

use foldhash::HashMap;

pub use self::descriptor::FieldType;
pub(super) use self::escapes::unescape;
pub use self::file::{Extension, File, Import, SchemaError};
pub(super) use self::well_known::WellKnown;
use crate::wire::WireType;

/// How many extensions had been linked at some moment. Data that was checked then holds any later
/// extension as an unknown field, as it would in upb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u32);

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Whether any extension holds a message with required fields.
static REQUIRED_IN_EXTENSIONS: AtomicBool = AtomicBool::new(false);

impl Generation {
    pub fn now() -> Self {
        Self(GENERATION.load(Ordering::Acquire))
    }
}

pub struct EnumType {
    pub full_name: String,
    pub values: Vec<(String, i32)>,
    /// The name in JSON of each of `values`.
    pub(crate) json_names: Vec<String>,
    /// Whether a number that it does not name is kept among the unknown fields.
    pub closed: bool,
}

#[derive(Default)]
pub struct MessageType {
    pub full_name: String,
    pub oneofs: Vec<String>,
    /// For a binding's own use: its class for this type.
    pub binding: AtomicPtr<()>,
    pub(crate) is_map_entry: bool,
    pub(crate) is_message_set: bool,
    pub(crate) extension_ranges: Vec<Range<u32>>,
    /// By number. Any file may add to them at any time.
    pub(crate) extensions: RwLock<HashMap<u32, &'static Field>>,
    /// Set after the type exists, because types refer to each other in cycles.
    pub(crate) fields: OnceLock<FieldTable>,
    pub(crate) reaches_map: AtomicBool,
    pub(crate) reaches_required: AtomicBool,
    pub(crate) reaches_extendable: AtomicBool,
}

pub(crate) struct FieldTable {
    /// The fields whose keys take one byte, by number.
    pub first: [Option<&'static Field>; 16],
    /// In order of number.
    pub all: &'static [Field],
    /// Indexed by number, as far as the numbers are dense enough.
    pub by_number: Box<[Option<&'static Field>]>,
    pub by_name: HashMap<&'static [u8], &'static Field>,
    /// By both of the names that JSON takes.
    pub by_json_name: HashMap<&'static str, &'static Field>,
    pub as_declared: Vec<&'static Field>,
    pub well_known: Option<WellKnown>,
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
pub(crate) enum Check {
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
    pub(crate) key: u32,
    /// Its place in the order of writing: fields by number, then extensions by number.
    pub(crate) rank: u32,
    /// The lowest rank that may follow this field in canonical data.
    pub(crate) next_rank: u32,
    pub kind: FieldType,
    pub oneof: Option<u16>,
    pub shape: Shape,
    pub(crate) check: Check,
    pub(crate) width: u8,
    pub(crate) packed: bool,
    /// An extension of a MessageSet.
    pub(crate) is_item: bool,
    pub required: bool,
    pub number: u32,
    /// A bit that the members of a oneof share.
    pub(crate) oneof_bit: u64,
    /// For a map, the type of its entries.
    pub message: Option<&'static MessageType>,
    pub enumeration: Option<&'static EnumType>,
    pub default_bits: u64,
    pub default_bytes: Vec<u8>,
    /// For an extension, its full name.
    pub name: String,
    /// For an extension, its full name in square brackets.
    pub json_name: String,
    /// Whether JSON needs no escapes for either name.
    pub(crate) has_plain_names: bool,
    /// In the text format, a group or an item of a MessageSet has the name of its type.
    pub(crate) text_name: String,
    /// Its place among the fields of its message.
    pub index: usize,
    /// For an extension, the first generation that knows it.
    pub(crate) since: Option<Generation>,
}

/// Stands for all of a message's unknown fields, and sorts after every real field.
pub(crate) static UNKNOWN: Field = Field {
    name: String::new(),
    json_name: String::new(),
    has_plain_names: false,
    text_name: String::new(),
    number: u32::MAX,
    index: 0,
    kind: FieldType::Bytes,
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

    pub(crate) fn number_in_json(&self, name: &str) -> Option<i32> {
        self.number(name).or_else(|| Some(self.values[self.json_names.iter().position(|other| other == name)?].1))
    }

    pub(crate) fn name_in_json(&self, number: i32) -> Option<&str> {
        Some(&self.json_names[self.values.iter().position(|value| value.1 == number)?])
    }

    pub fn admits(&self, number: i32) -> bool {
        // Most enums count up from zero.
        !self.closed
            || self.values.get(number as usize).is_some_and(|value| value.1 == number)
            || self.name(number).is_some()
    }
}

impl MessageType {
    pub(crate) fn table(&self) -> &FieldTable {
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

    /// A field, or an extension that has been linked.
    pub fn field_numbered(&self, number: u32) -> Option<&'static Field> {
        self.table().numbered(number).or_else(|| self.extension(number))
    }

    pub(crate) fn field_in_json(&self, name: &str) -> Option<&'static Field> {
        self.table().by_json_name.get(name).copied()
    }

    pub fn fields_as_declared(&self) -> &[&'static Field] {
        &self.table().as_declared
    }

    pub(crate) fn well_known(&self) -> Option<WellKnown> {
        self.table().well_known
    }

    /// By its full name, or in a MessageSet by that of its type.
    pub(crate) fn extension_named(&self, name: &str) -> Option<&'static Field> {
        let extensions = self.extensions.read().unwrap_or_else(PoisonError::into_inner);
        extensions.values().copied().find(|field| field.name == name || field.text_name == name)
    }

    pub fn oneof_named(&self, name: &[u8]) -> Option<u16> {
        self.oneofs.iter().position(|oneof| oneof.as_bytes() == name).map(|index| index as u16)
    }

    pub fn is_extendable(&self) -> bool {
        !self.extension_ranges.is_empty()
    }

    pub(crate) fn leaves_to_extensions(&self, number: u32) -> bool {
        self.extension_ranges.iter().any(|range| range.contains(&number))
    }

    /// The extension that has been linked under this number.
    pub fn extension(&self, number: u32) -> Option<&'static Field> {
        self.extensions.read().unwrap_or_else(PoisonError::into_inner).get(&number).copied()
    }

    #[inline(never)]
    pub(crate) fn extension_in(&self, generation: Generation, number: u32) -> Option<&'static Field> {
        self.is_extendable().then(|| self.extension(number))?.filter(|field| field.since <= Some(generation))
    }

    /// Does nothing if the number is taken.
    pub(crate) fn add_extension(&self, field: Field) {
        // A reader that sees the new generation waits on this lock until the extension is there.
        self.extensions.write().unwrap_or_else(PoisonError::into_inner).entry(field.number).or_insert_with(|| {
            REQUIRED_IN_EXTENSIONS.fetch_or(field.message.is_some_and(Self::reaches_required), Ordering::Relaxed);
            let since = Some(Generation(GENERATION.fetch_add(1, Ordering::AcqRel) + 1));
            Box::leak(Box::new(Field { since, ..field }))
        });
    }

    /// The field or extension that takes a value with this key. Any other value is an unknown field.
    pub(crate) fn for_key(&self, generation: Generation, key: u32) -> Option<&'static Field> {
        let field = self.table().numbered(key >> 3).or_else(|| self.extension_in(generation, key >> 3))?;
        (field.key == key || field.takes_other_packing(key)).then_some(field)
    }

    /// Whether the deterministic order may differ from that of canonical data.
    pub(crate) fn needs_sorting(&self) -> bool {
        self.is_map_entry || self.reaches_map.load(Ordering::Relaxed) || self.reaches_extendable()
    }

    pub(crate) fn reaches_extendable(&self) -> bool {
        self.reaches_extendable.load(Ordering::Relaxed)
    }

    pub(crate) fn reaches_required(&self) -> bool {
        self.reaches_required.load(Ordering::Relaxed)
            || (self.reaches_extendable() && REQUIRED_IN_EXTENSIONS.load(Ordering::Relaxed))
    }
}

impl FieldTable {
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

pub(crate) fn wire_type(kind: FieldType) -> WireType {
    match kind {
        FieldType::Double | FieldType::Fixed64 | FieldType::Sfixed64 => WireType::Fixed64,
        FieldType::Float | FieldType::Fixed32 | FieldType::Sfixed32 => WireType::Fixed32,
        FieldType::String | FieldType::Bytes | FieldType::Message => WireType::Len,
        FieldType::Group => WireType::StartGroup,
        _ => WireType::Varint,
    }
}

/// A number is held as 64 *bits*: an integer extended by its sign, or the pattern of a float.
impl Field {
    pub fn is_singular(&self) -> bool {
        matches!(self.shape, Shape::Implicit | Shape::Explicit)
    }

    pub fn is_extension(&self) -> bool {
        self.since.is_some()
    }

    /// As a schema spells it, such as `int32`.
    pub fn type_name(&self) -> String {
        self.kind.as_str_name().trim_start_matches("TYPE_").to_lowercase()
    }

    /// The value of an integer field's bits.
    pub(crate) fn integer(&self, bits: u64) -> i128 {
        if matches!(self.kind, FieldType::Uint64 | FieldType::Fixed64) { bits.into() } else { (bits as i64).into() }
    }

    /// Whether every value is known to be UTF-8.
    pub fn is_checked_text(&self) -> bool {
        self.check == Check::Text
    }

    /// The bytes that one number takes in a list, or zero if this field does not hold numbers.
    pub fn width(&self) -> usize {
        self.width.into()
    }

    /// The type of a field that is known to hold messages, or to be a map.
    pub fn message_type(&self) -> &'static MessageType {
        self.message.expect("the field holds messages")
    }

    /// The key and value fields of a map.
    #[inline]
    pub fn entry_fields(&self) -> (&'static Field, &'static Field) {
        let fields = self.message_type().fields();
        (&fields[0], &fields[1])
    }

    pub(crate) fn takes_other_packing(&self, key: u32) -> bool {
        let other = if self.packed { wire_type(self.kind) } else { WireType::Len };
        self.shape == Shape::Repeated && self.width() != 0 && key & 7 == other as u32
    }

    /// Narrows any integer to this field's width.
    pub(crate) fn narrow(&self, raw: u64) -> u64 {
        match self.kind {
            FieldType::Int32 | FieldType::Sint32 | FieldType::Sfixed32 | FieldType::Enum => raw as i32 as u64,
            FieldType::Uint32 => raw as u32 as u64,
            FieldType::Bool => (raw != 0).into(),
            _ => raw,
        }
    }

    pub(crate) fn decode(&self, wire: u64) -> u64 {
        let unzigzag = |value: u64| (value >> 1) ^ (value & 1).wrapping_neg();
        match self.kind {
            FieldType::Sint32 => unzigzag(wire as u32 as u64),
            FieldType::Sint64 => unzigzag(wire),
            _ => self.narrow(wire),
        }
    }

    pub(crate) fn encode(&self, bits: u64) -> u64 {
        match self.kind {
            FieldType::Sint32 | FieldType::Sint64 => (bits << 1) ^ (bits as i64 >> 63) as u64,
            _ => bits,
        }
    }

    /// Whether an integer or enum field can hold this value.
    pub fn holds(&self, value: i128) -> bool {
        match self.kind {
            FieldType::Int64 | FieldType::Sint64 | FieldType::Sfixed64 => i64::try_from(value).is_ok(),
            FieldType::Uint64 | FieldType::Fixed64 => u64::try_from(value).is_ok(),
            FieldType::Uint32 | FieldType::Fixed32 => u32::try_from(value).is_ok(),
            _ => i32::try_from(value).is_ok() && self.admits(value as u64),
        }
    }

    /// False for a number that a closed enum does not name.
    pub(crate) fn admits(&self, bits: u64) -> bool {
        self.enumeration.is_none_or(|enumeration| enumeration.admits(bits as i32))
    }
}
