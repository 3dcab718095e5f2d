//! Fills the tables of a schema from its descriptors.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use prost::Message as _;

use super::descriptor::{
    EnumDescriptor, EnumValue, Features, FieldDescriptor, FieldType, FileDescriptor, FileSet, Label, MessageDescriptor,
};
use super::{Check, EnumType, Field, FieldTable, MessageType, Shape, WellKnown, unescape, wire_type};
use crate::wire::WireType;

/// Only an extension of a MessageSet has a number from here on.
const END_OF_NUMBERS: u32 = 1 << 29;

/// Fields with larger numbers are found by binary search.
const MAX_INDEXED_NUMBER: u32 = 2047;

#[derive(Debug)]
pub struct SchemaError(String);

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SchemaError {}

impl From<prost::DecodeError> for SchemaError {
    fn from(error: prost::DecodeError) -> Self {
        Self(format!("not a descriptor: {error}"))
    }
}

pub struct File {
    pub name: String,
    pub package: String,
    pub imports: Vec<Import>,
    /// Nested messages too, each after the message that holds it.
    pub messages: Vec<&'static MessageType>,
    pub enums: Vec<&'static EnumType>,
    /// Nested ones too.
    pub extensions: Vec<Extension>,
    /// Where its types were looked for.
    scope: Vec<&'static File>,
}

pub struct Import {
    pub name: String,
    pub is_public: bool,
}

/// An extension as a file declares it. It has no effect until it is linked.
pub struct Extension {
    pub full_name: String,
    descriptor: FieldDescriptor,
    features: Features,
}

impl Extension {
    pub fn number(&self) -> u32 {
        self.descriptor.number
    }

    /// The full name of the message that it extends.
    pub fn extendee(&self) -> &str {
        self.descriptor.extendee.trim_start_matches('.')
    }
}

impl File {
    /// Builds the tables for a serialized `FileDescriptorProto` as a compiler writes it, with every
    /// type named in full. `scope` has the files that define the types of its fields.
    pub fn build(serialized: &[u8], scope: Vec<&'static File>) -> Result<&'static File, SchemaError> {
        let descriptor = FileDescriptor::decode(serialized)?;
        let features = Features::of_file(&descriptor).ok_or_else(|| {
            let FileDescriptor { name, syntax, edition, .. } = &descriptor;
            let uses = if syntax == "editions" { format!("the edition numbered {edition}") } else { syntax.clone() };
            SchemaError(format!("{name} uses {uses}; proto2, proto3 and editions 2023 to 2026 are supported"))
        })?;
        let mut declared = Declarations::default();
        declared.add(&descriptor.package, features, &descriptor.messages, &descriptor.enums, &descriptor.extensions);
        let import = |(name, index): (&String, i32)| Import {
            name: name.clone(),
            is_public: descriptor.public_imports.contains(&index),
        };
        let file = leak(File {
            name: descriptor.name.clone(),
            package: descriptor.package.clone(),
            imports: descriptor.imports.iter().zip(0..).map(import).collect(),
            messages: declared.messages.iter().map(|message| message.0).collect(),
            enums: declared.enums,
            extensions: declared.extensions,
            scope,
        });
        let scope = Scope::of([file]);
        for (ty, descriptor, features) in declared.messages {
            scope.define(ty, descriptor, features)?;
        }
        file.spread(|ty| &ty.reaches_map, |ty| ty.is_map_entry);
        file.spread(|ty| &ty.reaches_required, |ty| ty.fields().iter().any(|field| field.required));
        file.spread(|ty| &ty.reaches_extendable, MessageType::is_extendable);
        Ok(file)
    }

    /// Builds every file of a serialized `FileDescriptorSet`, in which imports come first.
    pub fn build_set(set: &[u8]) -> Result<Vec<&'static File>, SchemaError> {
        let mut files = Vec::new();
        for serialized in FileSet::decode(set)?.files {
            files.push(File::build(&serialized, files.clone())?);
        }
        Ok(files)
    }

    /// Adds this file's extensions to the messages that they extend, and tells `announce` of each
    /// first. One whose types are neither in the file's scope nor in `more` is left for a later call.
    pub fn link_extensions<E: From<SchemaError>>(
        &'static self,
        more: &[&'static File],
        mut announce: impl FnMut(&'static MessageType, &'static Extension) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.extensions.is_empty() {
            return Ok(());
        }
        let scope = Scope::of(more.iter().copied().chain([self]));
        for extension @ Extension { full_name, descriptor, features } in &self.extensions {
            let extendee = scope.messages.get(extension.extendee());
            let Some(extendee) = extendee.filter(|ty| ty.extension(extension.number()).is_none()) else { continue };
            match scope.field(descriptor, extendee, *features) {
                Ok(field) => {
                    announce(extendee, extension)?;
                    let text_name = if field.is_item { &field.message_type().full_name } else { full_name }.clone();
                    let json_name = format!("[{full_name}]");
                    extendee.add_extension(Field { name: full_name.clone(), json_name, text_name, ..field });
                }
                Err(UNRESOLVED) => {}
                Err(problem) => return Err(SchemaError(format!("{full_name} {problem}")).into()),
            }
        }
        Ok(())
    }

    /// Sets `flag` on each type that has some property, or holds such a type at any depth.
    fn spread(&self, flag: fn(&MessageType) -> &AtomicBool, property: fn(&MessageType) -> bool) {
        let holds_one = |field: &Field| field.message.is_some_and(|ty| flag(ty).load(Relaxed));
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for ty in self.messages.iter().rev().filter(|ty| property(ty) || ty.fields().iter().any(holds_one)) {
                changed |= !flag(ty).swap(true, Relaxed);
            }
        }
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// What a file declares, at any depth.
#[derive(Default)]
struct Declarations<'a> {
    messages: Vec<(&'static MessageType, &'a MessageDescriptor, Features)>,
    enums: Vec<&'static EnumType>,
    extensions: Vec<Extension>,
}

impl<'a> Declarations<'a> {
    fn add(
        &mut self,
        prefix: &str,
        features: Features,
        messages: &'a [MessageDescriptor],
        enums: &[EnumDescriptor],
        extensions: &[FieldDescriptor],
    ) {
        let qualify = |name: &str| if prefix.is_empty() { name.into() } else { format!("{prefix}.{name}") };
        let json_name = |value: &EnumValue| value.options.json.name.as_ref().unwrap_or(&value.name).clone();
        for descriptor in enums {
            self.enums.push(leak(EnumType {
                full_name: qualify(&descriptor.name),
                values: descriptor.values.iter().map(|value| (value.name.clone(), value.number)).collect(),
                json_names: descriptor.values.iter().map(json_name).collect(),
                closed: features.refined_by(descriptor.options.features).closes_enums(),
            }));
        }
        for descriptor in extensions {
            self.extensions.push(Extension {
                full_name: qualify(&descriptor.name),
                descriptor: descriptor.clone(),
                features,
            });
        }
        for descriptor in messages {
            let ty = leak(MessageType {
                full_name: qualify(&descriptor.name),
                oneofs: descriptor.oneofs.iter().map(|oneof| oneof.name.clone()).collect(),
                is_map_entry: descriptor.options.map_entry,
                is_message_set: descriptor.options.message_set,
                extension_ranges: descriptor.extension_ranges.iter().map(|range| range.start..range.end).collect(),
                ..MessageType::default()
            });
            let features = features.refined_by(descriptor.options.features);
            self.messages.push((ty, descriptor, features));
            self.add(&ty.full_name, features, &descriptor.messages, &descriptor.enums, &descriptor.extensions);
        }
    }
}

const UNRESOLVED: &str = "has a type that no imported file defines";

/// The types that a name may stand for.
#[derive(Default)]
struct Scope {
    messages: HashMap<&'static str, &'static MessageType>,
    enums: HashMap<&'static str, &'static EnumType>,
}

impl Scope {
    fn of(files: impl IntoIterator<Item = &'static File>) -> Self {
        let (mut scope, mut seen) = (Self::default(), HashSet::default());
        let mut files = Vec::from_iter(files);
        while let Some(file) = files.pop() {
            if seen.insert(&file.name) {
                scope.messages.extend(file.messages.iter().map(|&ty| (&*ty.full_name, ty)));
                scope.enums.extend(file.enums.iter().map(|&ty| (&*ty.full_name, ty)));
                files.extend(&file.scope);
            }
        }
        scope
    }

    fn define(&self, ty: &MessageType, descriptor: &MessageDescriptor, features: Features) -> Result<(), SchemaError> {
        let mut fields = Vec::with_capacity(descriptor.fields.len());
        for field in &descriptor.fields {
            let fail = |problem| SchemaError(format!("{}.{} {problem}", ty.full_name, field.name));
            let oneof = field.oneof.and_then(|index| descriptor.oneofs.get(index as usize));
            let features = oneof.map_or(features, |oneof| features.refined_by(oneof.options.features));
            fields.push(self.field(field, ty, features).map_err(fail)?);
        }
        fields.sort_by_key(|field| field.number);
        fields.iter_mut().enumerate().for_each(|(index, field)| field.index = index);
        if fields.windows(2).any(|pair| pair[0].number == pair[1].number) {
            return Err(SchemaError(format!("{} uses a field number twice", ty.full_name)));
        }
        if ty.is_map_entry && !matches!(&*fields, [Field { number: 1, message: None, .. }, Field { number: 2, .. }]) {
            return Err(SchemaError(format!("{} is not a valid map entry", ty.full_name)));
        }
        let all: &'static [Field] = fields.leak();
        let indexed = all.iter().take_while(|field| field.number <= MAX_INDEXED_NUMBER);
        let mut by_number = Vec::new();
        for field in indexed {
            by_number.resize(field.number as usize, None);
            by_number.push(Some(field));
        }
        let by_name = all.iter().map(|field| (field.name.as_bytes(), field)).collect();
        let first = std::array::from_fn(|number| by_number.get(number).copied().flatten());
        let proto_names = all.iter().map(|field| (&*field.name, field));
        let by_json_name = proto_names.chain(all.iter().map(|field| (&*field.json_name, field))).collect();
        let declared = |field: &FieldDescriptor| &all[all.partition_point(|other| other.number < field.number)];
        let as_declared = descriptor.fields.iter().map(declared).collect();
        let (by_number, well_known) = (by_number.into(), WellKnown::of(&ty.full_name, all));
        ty.fields.get_or_init(|| FieldTable { first, all, by_number, by_name, by_json_name, as_declared, well_known });
        Ok(())
    }

    /// A field or an extension of `holder`. `features` are those around its declaration.
    fn field(
        &self,
        descriptor: &FieldDescriptor,
        holder: &MessageType,
        features: Features,
    ) -> Result<Field, &'static str> {
        let features = features.refined_by(descriptor.options.features);
        let (mut kind, number) = (descriptor.kind(), descriptor.number);
        let is_extension = !descriptor.extendee.is_empty();
        let is_item = is_extension && holder.is_message_set;
        let fits = if is_extension { holder.leaves_to_extensions(number) } else { !holder.is_message_set };
        if !fits || !(1..if is_item { 1 << 31 } else { END_OF_NUMBERS }).contains(&number) {
            return Err("has a number that is out of range");
        }
        let type_name = descriptor.type_name.trim_start_matches('.');
        let (mut message, mut enumeration) = (None, None);
        match kind {
            FieldType::Message | FieldType::Group => message = Some(*self.messages.get(type_name).ok_or(UNRESOLVED)?),
            FieldType::Enum => enumeration = Some(*self.enums.get(type_name).ok_or(UNRESOLVED)?),
            _ => {}
        }
        let oneof = descriptor.oneof.map(|index| index as u16);
        let shape = match descriptor.label() {
            Label::Repeated if message.is_some_and(|ty| ty.is_map_entry) => Shape::Map,
            Label::Repeated => Shape::Repeated,
            _ if features.is_implicit() && message.is_none() && oneof.is_none() && !is_extension => Shape::Implicit,
            _ => Shape::Explicit,
        };
        if is_item && (shape, kind) != (Shape::Explicit, FieldType::Message) {
            return Err("extends a MessageSet, and so must be one message");
        }
        if kind == FieldType::Message && features.delimits() && shape != Shape::Map && !holder.is_map_entry && !is_item
        {
            kind = FieldType::Group;
        }
        let packed = shape == Shape::Repeated
            && !matches!(wire_type(kind), WireType::Len | WireType::StartGroup)
            && descriptor.options.packed.unwrap_or(features.packs());
        let check = match wire_type(kind) {
            _ if packed => Check::Packed,
            _ if shape == Shape::Map => Check::Map,
            _ if kind == FieldType::Message => Check::Message,
            _ if kind == FieldType::String && features.verifies_utf8() => Check::Text,
            WireType::Len => Check::Bytes,
            WireType::Varint => Check::Varint,
            WireType::StartGroup => Check::Group,
            _ => Check::Fixed,
        };
        let required = descriptor.label() == Label::Required || features.is_required();
        let repeats = matches!(shape, Shape::Repeated | Shape::Map) && !packed;
        let (default_bits, default_bytes) = default(descriptor, enumeration).ok_or("has an invalid default")?;
        let rank = number + if is_extension { END_OF_NUMBERS } else { 0 };
        let key = number << 3 | if packed { WireType::Len } else { wire_type(kind) } as u32;
        let is_proto2_group = |ty: &&MessageType| {
            kind == FieldType::Group
                && ty.full_name.rsplit_once('.') == Some((&holder.full_name, ty.name()))
                && ty.name().to_lowercase() == descriptor.name
        };
        let json_name = descriptor.json_name.clone().unwrap_or_else(|| camel_case(&descriptor.name));
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        Ok(Field {
            name: descriptor.name.clone(),
            has_plain_names: !is_extension && is_plain(&descriptor.name) && is_plain(&json_name),
            json_name,
            text_name: message.filter(is_proto2_group).map_or(&*descriptor.name, MessageType::name).into(),
            number,
            index: 0,
            kind,
            shape,
            required: required && shape == Shape::Explicit && !holder.is_map_entry,
            oneof,
            message,
            enumeration,
            default_bits,
            default_bytes,
            width: match kind {
                FieldType::String | FieldType::Bytes | FieldType::Message | FieldType::Group => 0,
                FieldType::Bool => 1,
                FieldType::Double
                | FieldType::Int64
                | FieldType::Uint64
                | FieldType::Sint64
                | FieldType::Fixed64
                | FieldType::Sfixed64 => 8,
                _ => 4,
            },
            packed,
            is_item,
            since: None,
            rank,
            key: if number < END_OF_NUMBERS { key } else { 0 },
            check,
            next_rank: rank + u32::from(!repeats),
            oneof_bit: oneof.map_or(0, |index| 1 << (index % 64)),
        })
    }
}

fn default(descriptor: &FieldDescriptor, enumeration: Option<&EnumType>) -> Option<(u64, Vec<u8>)> {
    let Some(given) = &descriptor.default else {
        let first = enumeration.and_then(|enumeration| enumeration.values.first());
        return Some((first.map_or(0, |value| value.1 as u64), Vec::new()));
    };
    let text = str::from_utf8(given).unwrap_or_default();
    let bits = match descriptor.kind() {
        FieldType::String => return Some((0, given.clone())),
        FieldType::Bytes => {
            let mut bytes = Vec::new();
            return unescape(given, &mut bytes).map(|()| (0, bytes));
        }
        FieldType::Double => text.parse::<f64>().ok()?.to_bits(),
        FieldType::Float => text.parse::<f32>().ok()?.to_bits().into(),
        FieldType::Bool => text.parse::<bool>().ok()?.into(),
        FieldType::Enum => enumeration?.number(text)? as u64,
        _ => text.parse::<i128>().ok()? as u64,
    };
    Some((bits, Vec::new()))
}

/// protoc's name in JSON, for a descriptor that lacks one.
fn camel_case(name: &str) -> String {
    let after_underscore = std::iter::once(false).chain(name.chars().map(|letter| letter == '_'));
    let letters = name.chars().zip(after_underscore).filter(|&(letter, _)| letter != '_');
    letters.map(|(letter, is_first)| if is_first { letter.to_ascii_uppercase() } else { letter }).collect()
}
