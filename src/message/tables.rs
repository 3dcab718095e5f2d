//! Fills the tables of a schema from its descriptors.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use prost::Message as _;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};

use super::schema::{EnumType, Field, FieldTable, File, Kind, MessageType, Shape, wire_type};
use super::validate::Check;
use crate::wire::WireType;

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

impl File {
    /// Builds the tables for a descriptor as a compiler writes it, with every type named in full.
    pub fn build(descriptor: &FileDescriptorProto, imports: Vec<&'static File>) -> Result<&'static File, SchemaError> {
        let proto3 = match descriptor.syntax() {
            "" | "proto2" => false,
            "proto3" => true,
            syntax => {
                let name = descriptor.name();
                return Err(SchemaError(format!("{name} uses {syntax}; only proto2 and proto3 are supported")));
            }
        };
        let mut builder = Builder { proto3, ..Builder::default() };
        builder.declare(descriptor.package(), &descriptor.message_type, &descriptor.enum_type);
        let messages = builder.declared.iter().map(|declared| declared.0).collect();
        let enums = std::mem::take(&mut builder.declared_enums);
        let file = leak(File { name: descriptor.name().into(), imports, messages, enums });
        builder.bring_into_scope(file, &mut HashSet::default());
        for &(ty, descriptor) in &builder.declared {
            builder.define(ty, descriptor)?;
        }
        spread(file, |ty| &ty.reaches_map, |field| field.shape == Shape::Map);
        spread(file, |ty| &ty.reaches_required, |field| field.required);
        Ok(file)
    }

    /// Builds every file of a serialized `FileDescriptorSet`, in which imports come first.
    pub fn build_set(set: &[u8]) -> Result<Vec<(&'static File, FileDescriptorProto)>, SchemaError> {
        let mut files: Vec<(&'static File, _)> = Vec::new();
        for descriptor in FileDescriptorSet::decode(set)?.file {
            let imports = files.iter().map(|built| built.0).filter(|file| descriptor.dependency.contains(&file.name));
            files.push((File::build(&descriptor, imports.collect())?, descriptor));
        }
        Ok(files)
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Sets `flag` on each type that has a field with some property, at any depth.
fn spread(file: &File, flag: fn(&MessageType) -> &AtomicBool, property: fn(&Field) -> bool) {
    let reaches = |field: &Field| property(field) || field.message.is_some_and(|ty| flag(ty).load(Relaxed));
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for ty in file.messages.iter().rev().filter(|ty| ty.fields().iter().any(reaches)) {
            changed |= !flag(ty).swap(true, Relaxed);
        }
    }
}

#[derive(Default)]
struct Builder<'a> {
    proto3: bool,
    declared: Vec<(&'static MessageType, &'a DescriptorProto)>,
    declared_enums: Vec<&'static EnumType>,
    messages: HashMap<&'static str, &'static MessageType>,
    enums: HashMap<&'static str, &'static EnumType>,
}

impl<'a> Builder<'a> {
    fn declare(&mut self, scope: &str, messages: &'a [DescriptorProto], enums: &[EnumDescriptorProto]) {
        let qualify = |name: &str| if scope.is_empty() { name.into() } else { format!("{scope}.{name}") };
        for descriptor in enums {
            self.declared_enums.push(leak(EnumType {
                full_name: qualify(descriptor.name()),
                values: descriptor.value.iter().map(|value| (value.name().into(), value.number())).collect(),
                closed: !self.proto3,
            }));
        }
        for descriptor in messages {
            let ty = leak(MessageType {
                full_name: qualify(descriptor.name()),
                oneofs: descriptor.oneof_decl.iter().map(|oneof| oneof.name().into()).collect(),
                binding: OnceLock::new(),
                is_map_entry: descriptor.options.as_ref().is_some_and(|options| options.map_entry()),
                fields: OnceLock::new(),
                reaches_map: false.into(),
                reaches_required: false.into(),
            });
            self.declared.push((ty, descriptor));
            self.declare(&ty.full_name, &descriptor.nested_type, &descriptor.enum_type);
        }
    }

    fn bring_into_scope(&mut self, file: &'static File, seen: &mut HashSet<&'static str>) {
        if seen.insert(&file.name) {
            self.messages.extend(file.messages.iter().map(|&ty| (&*ty.full_name, ty)));
            self.enums.extend(file.enums.iter().map(|&ty| (&*ty.full_name, ty)));
            file.imports.iter().for_each(|import| self.bring_into_scope(import, seen));
        }
    }

    fn define(&self, ty: &'static MessageType, descriptor: &DescriptorProto) -> Result<(), SchemaError> {
        let mut fields = Vec::with_capacity(descriptor.field.len());
        for field in &descriptor.field {
            let fail = |problem| SchemaError(format!("{}.{} {problem}", ty.full_name, field.name()));
            fields.push(self.field(field, ty).map_err(fail)?);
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
        ty.fields.get_or_init(|| FieldTable { all, by_number: by_number.into(), by_name });
        Ok(())
    }

    fn field(&self, descriptor: &FieldDescriptorProto, holder: &MessageType) -> Result<Field, &'static str> {
        const UNRESOLVED: &str = "has a type that no imported file defines";
        let (kind, number) = (descriptor.r#type(), descriptor.number() as u32);
        if !(1..1 << 29).contains(&number) {
            return Err("has a number that is out of range");
        }
        let type_name = descriptor.type_name().trim_start_matches('.');
        let (mut message, mut enumeration) = (None, None);
        match kind {
            Kind::Message | Kind::Group => message = Some(*self.messages.get(type_name).ok_or(UNRESOLVED)?),
            Kind::Enum => enumeration = Some(*self.enums.get(type_name).ok_or(UNRESOLVED)?),
            _ => {}
        }
        let oneof = descriptor.oneof_index.map(|index| index as u16);
        let shape = match descriptor.label() {
            Label::Repeated if message.is_some_and(|ty| ty.is_map_entry) => Shape::Map,
            Label::Repeated => Shape::Repeated,
            _ if self.proto3 && message.is_none() && oneof.is_none() => Shape::Implicit,
            _ => Shape::Explicit,
        };
        let packed = shape == Shape::Repeated
            && !matches!(wire_type(kind), WireType::Len | WireType::StartGroup)
            && descriptor.options.as_ref().and_then(|options| options.packed).unwrap_or(self.proto3);
        let repeats = matches!(shape, Shape::Repeated | Shape::Map) && !packed;
        let (default_bits, default_bytes) = default(descriptor, enumeration).ok_or("has an invalid default")?;
        let mut field = Field {
            name: descriptor.name().into(),
            number,
            index: 0,
            kind,
            shape,
            required: descriptor.label() == Label::Required && !holder.is_map_entry,
            oneof,
            message,
            enumeration,
            default_bits,
            default_bytes,
            packed,
            key: number << 3 | if packed { WireType::Len } else { wire_type(kind) } as u32,
            check: Check::Bytes,
            next_number: number + u32::from(!repeats),
            oneof_bit: oneof.map_or(0, |index| 1 << (index % 64)),
        };
        field.check = Check::of(&field, self.proto3);
        Ok(field)
    }
}

fn default(descriptor: &FieldDescriptorProto, enumeration: Option<&EnumType>) -> Option<(u64, Vec<u8>)> {
    let Some(text) = &descriptor.default_value else {
        let first = enumeration.and_then(|enumeration| enumeration.values.first());
        return Some((first.map_or(0, |value| value.1 as u64), Vec::new()));
    };
    let bits = match descriptor.r#type() {
        Kind::String => return Some((0, text.clone().into())),
        Kind::Bytes => return Some((0, unescape(text.as_bytes())?)),
        Kind::Double => text.parse::<f64>().ok()?.to_bits(),
        Kind::Float => text.parse::<f32>().ok()?.to_bits().into(),
        Kind::Bool => text.parse::<bool>().ok()?.into(),
        Kind::Enum => enumeration?.number(text)? as u64,
        _ => text.parse::<i128>().ok()? as u64,
    };
    Some((bits, Vec::new()))
}

/// Undoes the C escapes in the default of a bytes field.
fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    fn number(text: &mut &[u8], radix: u32, max_digits: usize) -> Option<u8> {
        let digits = text.iter().take(max_digits).take_while(|&&digit| char::from(digit).is_digit(radix)).count();
        u8::from_str_radix(str::from_utf8(text.split_off(..digits)?).ok()?, radix).ok()
    }
    let mut bytes = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        bytes.push(match byte {
            b'\\' if text.first()?.is_ascii_digit() => number(&mut text, 8, 3)?,
            b'\\' => match *text.split_off_first()? {
                b'x' | b'X' => number(&mut text, 16, 2)?,
                // BEL to CR are consecutive.
                letter => b"abtnvfr".iter().position(|&name| name == letter).map_or(letter, |index| 7 + index as u8),
            },
            _ => byte,
        });
    }
    Some(bytes)
}
