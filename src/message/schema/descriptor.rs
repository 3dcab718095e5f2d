//! The parts of `descriptor.proto` that decide how a message behaves. prost's own types predate editions.

use prost::Message;
pub use prost_types::field_descriptor_proto::{Label, Type as FieldType};

#[derive(Message)]
pub(crate) struct FileSet {
    #[prost(bytes, repeated, tag = 1)]
    pub files: Vec<Vec<u8>>,
}

#[derive(Message)]
pub(crate) struct FileDescriptor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub package: String,
    #[prost(string, repeated, tag = 3)]
    pub imports: Vec<String>,
    #[prost(message, repeated, tag = 4)]
    pub messages: Vec<MessageDescriptor>,
    #[prost(message, repeated, tag = 5)]
    pub enums: Vec<EnumDescriptor>,
    #[prost(message, repeated, tag = 7)]
    pub extensions: Vec<FieldDescriptor>,
    #[prost(message, required, tag = 8)]
    pub options: FileOptions,
    #[prost(int32, repeated, tag = 10)]
    pub public_imports: Vec<i32>,
    #[prost(string, tag = 12)]
    pub syntax: String,
    #[prost(int32, tag = 14)]
    pub edition: i32,
}

#[derive(Message)]
pub(crate) struct MessageDescriptor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub fields: Vec<FieldDescriptor>,
    #[prost(message, repeated, tag = 3)]
    pub messages: Vec<Self>,
    #[prost(message, repeated, tag = 4)]
    pub enums: Vec<EnumDescriptor>,
    #[prost(message, repeated, tag = 5)]
    pub extension_ranges: Vec<ExtensionRange>,
    #[prost(message, repeated, tag = 6)]
    pub extensions: Vec<FieldDescriptor>,
    #[prost(message, required, tag = 7)]
    pub options: MessageOptions,
    #[prost(message, repeated, tag = 8)]
    pub oneofs: Vec<OneofDescriptor>,
}

#[derive(Message)]
pub(crate) struct ExtensionRange {
    #[prost(uint32, tag = 1)]
    pub start: u32,
    #[prost(uint32, tag = 2)]
    pub end: u32,
}

#[derive(Clone, Message)]
pub(crate) struct FieldDescriptor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub extendee: String,
    #[prost(uint32, tag = 3)]
    pub number: u32,
    #[prost(enumeration = "Label", tag = 4)]
    pub label: i32,
    #[prost(enumeration = "FieldType", tag = 5)]
    pub kind: i32,
    #[prost(string, tag = 6)]
    pub type_name: String,
    #[prost(bytes, optional, tag = 7)]
    pub default: Option<Vec<u8>>,
    #[prost(message, required, tag = 8)]
    pub options: FieldOptions,
    #[prost(uint32, optional, tag = 9)]
    pub oneof: Option<u32>,
    #[prost(string, optional, tag = 10)]
    pub json_name: Option<String>,
}

#[derive(Message)]
pub(crate) struct OneofDescriptor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    pub options: OneofOptions,
}

#[derive(Message)]
pub(crate) struct EnumDescriptor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, repeated, tag = 2)]
    pub values: Vec<EnumValue>,
    #[prost(message, required, tag = 3)]
    pub options: EnumOptions,
}

#[derive(Message)]
pub(crate) struct EnumValue {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int32, tag = 2)]
    pub number: i32,
    #[prost(message, required, tag = 3)]
    pub options: EnumValueOptions,
}

#[derive(Message)]
pub(crate) struct EnumValueOptions {
    /// The extension `pb.enumvalue.json`.
    #[prost(message, required, tag = 998)]
    pub json: JsonEnumValueOptions,
}

#[derive(Message)]
pub(crate) struct JsonEnumValueOptions {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
}

#[derive(Message)]
pub(crate) struct FileOptions {
    #[prost(message, required, tag = 50)]
    pub features: Features,
}

#[derive(Message)]
pub(crate) struct MessageOptions {
    #[prost(bool, tag = 1)]
    pub message_set: bool,
    #[prost(bool, tag = 7)]
    pub map_entry: bool,
    #[prost(message, required, tag = 12)]
    pub features: Features,
}

#[derive(Clone, Message)]
pub(crate) struct FieldOptions {
    #[prost(bool, optional, tag = 2)]
    pub packed: Option<bool>,
    #[prost(message, required, tag = 21)]
    pub features: Features,
}

#[derive(Message)]
pub(crate) struct OneofOptions {
    #[prost(message, required, tag = 1)]
    pub features: Features,
}

#[derive(Message)]
pub(crate) struct EnumOptions {
    #[prost(message, required, tag = 7)]
    pub features: Features,
}

/// Each is a value of its enum, or zero where it is inherited.
#[derive(Clone, Copy, Message)]
pub(crate) struct Features {
    #[prost(int32, tag = 1)]
    pub presence: i32,
    #[prost(int32, tag = 2)]
    pub enum_type: i32,
    #[prost(int32, tag = 3)]
    pub repeated_encoding: i32,
    #[prost(int32, tag = 4)]
    pub utf8: i32,
    #[prost(int32, tag = 5)]
    pub message_encoding: i32,
}

const EXPLICIT: i32 = 1;
pub(crate) const IMPLICIT: i32 = 2;
const LEGACY_REQUIRED: i32 = 3;
const OPEN: i32 = 1;
pub(crate) const CLOSED: i32 = 2;
const PACKED: i32 = 1;
pub(crate) const EXPANDED: i32 = 2;
const VERIFY: i32 = 2;
pub(crate) const NONE: i32 = 3;
const LENGTH_PREFIXED: i32 = 1;
pub(crate) const DELIMITED: i32 = 2;

/// 2023, 2024, 2026 and the one for trying out the next, which have the same defaults for these features.
const EDITIONS: [i32; 4] = [1000, 1001, 1002, 9999];

impl Features {
    /// Those at the top of a file, or `None` if its syntax or edition is unknown.
    pub fn of_file(file: &FileDescriptor) -> Option<Self> {
        let edition = Self {
            presence: EXPLICIT,
            enum_type: OPEN,
            repeated_encoding: PACKED,
            utf8: VERIFY,
            message_encoding: LENGTH_PREFIXED,
        };
        match &*file.syntax {
            "" | "proto2" => Some(Self { enum_type: CLOSED, repeated_encoding: EXPANDED, utf8: NONE, ..edition }),
            "proto3" => Some(Self { presence: IMPLICIT, ..edition }),
            "editions" if EDITIONS.contains(&file.edition) => Some(edition.refined_by(file.options.features)),
            _ => None,
        }
    }

    pub fn refined_by(self, inner: Self) -> Self {
        let pick = |outer, inner| if inner == 0 { outer } else { inner };
        Self {
            presence: pick(self.presence, inner.presence),
            enum_type: pick(self.enum_type, inner.enum_type),
            repeated_encoding: pick(self.repeated_encoding, inner.repeated_encoding),
            utf8: pick(self.utf8, inner.utf8),
            message_encoding: pick(self.message_encoding, inner.message_encoding),
        }
    }

    pub fn is_implicit(self) -> bool {
        self.presence == IMPLICIT
    }

    pub fn is_required(self) -> bool {
        self.presence == LEGACY_REQUIRED
    }

    pub fn closes_enums(self) -> bool {
        self.enum_type == CLOSED
    }

    pub fn packs(self) -> bool {
        self.repeated_encoding == PACKED
    }

    pub fn verifies_utf8(self) -> bool {
        self.utf8 == VERIFY
    }

    pub fn delimits(self) -> bool {
        self.message_encoding == DELIMITED
    }
}
