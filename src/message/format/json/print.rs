//! Turns a message into JSON.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::{Kind, Output, Scalar, strings};
use crate::message::format::floats::shortened;
use crate::message::format::{Quoted, Resolver, Result, Text, invalid, unknown_type, unpack};
use crate::message::parse::Canonicity;
use crate::message::schema::{Field, FieldType, MessageType, Shape, WellKnown};
use crate::message::tree::{Data, Entries, Entry, Map, Node, Place, Value};

pub struct PrintOptions<'a> {
    pub resolver: &'a dyn Resolver,
    pub proto_names: bool,
    pub enums_as_numbers: bool,
    /// Prints fields without presence even when they are zero or empty.
    pub with_defaults: bool,
    /// Prints a 64-bit integer as a number if a double holds it exactly.
    pub unquote_int64: bool,
}

pub fn print(node: &Node, options: &PrintOptions, out: &mut impl Output) -> Result<()> {
    let snapshot = node.snapshot(Place::default())?;
    let printed = snapshot.peek(node.ty, |entries| Printer { options, out, depth: 0 }.message(node.ty, entries));
    printed.map_err(|error| error.within(node.ty.name()))
}

struct Printer<'a, O> {
    options: &'a PrintOptions<'a>,
    out: &'a mut O,
    depth: usize,
}

impl<O: Output> Printer<'_, O> {
    fn message(&mut self, ty: &MessageType, entries: &Entries) -> Result<()> {
        match ty.well_known() {
            None => self.bracketed(Kind::Object, |printer| printer.fields(ty, entries)),
            Some(well_known) => self.well_known(well_known, ty.fields(), entries),
        }
    }

    fn bracketed(&mut self, kind: Kind, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.open(kind)?;
        self.depth += 1;
        contents(self)?;
        self.depth -= 1;
        self.out.close(kind);
        Ok(())
    }

    fn fields(&mut self, ty: &MessageType, entries: &Entries) -> Result<()> {
        for entry in entries.by_number() {
            self.member(entry.field, Some(&entry.value))?;
        }
        if self.options.with_defaults {
            for &field in ty.fields_as_declared().iter().filter(|field| field.shape != Shape::Explicit) {
                if !entries.get(field).is_some_and(Entry::is_present) {
                    self.member(field, None)?;
                }
            }
        }
        Ok(())
    }

    fn member(&mut self, field: &'static Field, value: Option<&Value>) -> Result<()> {
        let name = if self.options.proto_names && !field.is_extension() { &field.name } else { &field.json_name };
        if field.has_plain_names { self.out.field_key(name) } else { self.out.key(name) }?;
        self.field(field, value).map_err(|error| error.in_field(name))
    }

    /// Without a value, prints the field's default.
    fn field(&mut self, field: &'static Field, value: Option<&Value>) -> Result<()> {
        match (field.shape, value) {
            (Shape::Map, _) => {
                self.bracketed(Kind::Object, |printer| value.map_or(Ok(()), |map| printer.pairs(&map.to_map(field))))
            }
            (Shape::Repeated, _) => self.bracketed(Kind::Array, |printer| {
                value.map_or(Ok(()), |list| list.for_each_element(field, |element| printer.value(field, element)))
            }),
            (_, Some(value)) => self.value(field, value),
            (_, None) => self.value(field, &Value::default_of(field)),
        }
    }

    fn pairs(&mut self, map: &Map) -> Result<()> {
        let ((key_field, value_field), mut digits) = (map.field.entry_fields(), itoa::Buffer::new());
        map.pairs.borrow().iter().try_for_each(|(key, value)| {
            let key = match (key_field.kind, Map::key_value(key_field, key)) {
                (FieldType::Bool, Value::Bits(bits)) => ["false", "true"][usize::from(bits != 0)],
                (_, Value::Bits(bits)) => digits.format(key_field.integer(bits)),
                _ => utf8(key)?,
            };
            self.out.key(key)?;
            self.value(value_field, value).map_err(|error| error.at_index(Quoted(key)))
        })
    }

    fn value(&mut self, field: &Field, value: &Value) -> Result<()> {
        match value {
            &Value::Bits(bits) => self.number(field, bits),
            Value::Blob(blob) if field.kind == FieldType::String => self.out.scalar(Scalar::Str(utf8(blob)?)),
            Value::Blob(blob) => {
                let mut encoded = Text::default();
                encoded.reserve(blob.len().div_ceil(3) * 4);
                STANDARD.encode_string(&**blob, &mut encoded.0);
                self.out.scalar(Scalar::Str(&encoded.0))
            }
            _ => self.child(field.message_type(), value),
        }
    }

    /// An ordinary message is printed straight from its wire data.
    fn child(&mut self, ty: &MessageType, value: &Value) -> Result<()> {
        let is_ordinary = ty.well_known().is_none() && !ty.is_extendable() && !self.options.with_defaults;
        match value {
            Value::Unopened(span) if is_ordinary && span.canonicity() != Canonicity::NonCanonical => {
                self.bracketed(Kind::Object, |printer| {
                    Data::of(span).for_each_field(ty, |field, value| printer.member(field, Some(&value))).map(drop)
                })
            }
            _ => value.peek(ty, |entries| self.message(ty, entries)),
        }
    }

    fn number(&mut self, field: &Field, bits: u64) -> Result<()> {
        let float = |value: f64| match value {
            f64::INFINITY => Scalar::Str("Infinity"),
            f64::NEG_INFINITY => Scalar::Str("-Infinity"),
            _ if value.is_nan() => Scalar::Str("NaN"),
            _ => Scalar::Float(value),
        };
        let (integer, mut digits) = (field.integer(bits), itoa::Buffer::new());
        self.out.scalar(match field.kind {
            FieldType::Bool => Scalar::Bool(bits != 0),
            FieldType::Float => float(shortened(f32::from_bits(bits as u32))),
            FieldType::Double => float(f64::from_bits(bits)),
            FieldType::Enum if self.options.enums_as_numbers => Scalar::Int(integer),
            FieldType::Enum if field.takes_null() => Scalar::Null,
            FieldType::Enum => {
                let name = field.enumeration.and_then(|enumeration| enumeration.name_in_json(bits as i32));
                name.map_or(Scalar::Int(integer), Scalar::Str)
            }
            _ if field.width() == 4 || (self.options.unquote_int64 && integer as f64 as i128 == integer) => {
                Scalar::Int(integer)
            }
            _ if integer < 0 => Scalar::Str(digits.format(bits as i64)),
            _ => Scalar::Str(digits.format(bits)),
        })
    }

    fn well_known(&mut self, which: WellKnown, fields: &'static [Field], entries: &Entries) -> Result<()> {
        let first = entries.get(&fields[0]).map(|entry| &entry.value);
        let time = || (entries.bits(&fields[0]) as i64, entries.bits(&fields[1]) as i64);
        let text = match which {
            WellKnown::Wrapper | WellKnown::Struct | WellKnown::ListValue => return self.field(&fields[0], first),
            WellKnown::Any => return self.bracketed(Kind::Object, |printer| printer.any(fields, entries)),
            WellKnown::Value => {
                return match entries.by_number().first() {
                    _ if !f64::from_bits(entries.bits(&fields[1])).is_finite() => {
                        Err(invalid!("JSON has no form for a Value that is NaN or infinite"))
                    }
                    Some(entry) if first.is_none() => self.value(entry.field, &entry.value),
                    _ => self.out.scalar(Scalar::Null),
                };
            }
            WellKnown::Timestamp => strings::print_timestamp(time())?,
            WellKnown::Duration => strings::print_duration(time())?,
            WellKnown::FieldMask => {
                let mut paths = Vec::new();
                let mut add = |path: &Value| match path {
                    Value::Blob(path) => strings::print_path(utf8(path)?).map(|path| paths.push(path)),
                    _ => unreachable!("a path is a string"),
                };
                first.map_or(Ok(()), |list| list.for_each_element(&fields[0], &mut add))?;
                paths.join(",")
            }
        };
        self.out.scalar(Scalar::Str(&text))
    }

    fn any(&mut self, fields: &[Field], entries: &Entries) -> Result<()> {
        let (url, payload) = (utf8(entries.bytes(&fields[0]))?, entries.bytes(&fields[1]));
        if url.is_empty() && payload.is_empty() {
            return Ok(());
        }
        let node = unpack(self.options.resolver, url, payload, self.depth)?.ok_or_else(|| unknown_type(url))?;
        self.out.field_key("@type")?;
        self.out.scalar(Scalar::Str(url))?;
        if node.ty.well_known().is_none() {
            return node.peek(|entries| self.fields(node.ty, entries));
        }
        self.out.field_key("value")?;
        node.peek(|entries| self.message(node.ty, entries))
    }
}

/// proto2 lets a string field hold any bytes.
fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| invalid!("JSON has no form for a string that is not UTF-8"))
}
