//! Fills a message from JSON.

use std::ptr;

use smallvec::SmallVec;

use super::reader::Reader;
use super::scalars::{key_of, value_of, wrong_value};
use super::{Input, Kind, Scalar, strings};
use crate::message::format::{
    Cause, Depth, FormatError, Resolver, Result, checked_input, find_extension, invalid, pack, packed_type, parse_into,
    unknown_type,
};
use crate::message::memory::Rc;
use crate::message::parse::Blob;
use crate::message::schema::{Field, MessageType, Shape, WellKnown};
use crate::message::tree::{Node, Value};

pub struct ParseOptions<'a> {
    pub resolver: &'a dyn Resolver,
    /// Also passes over the names of enum values that are unknown.
    pub ignore_unknown_fields: bool,
    pub max_depth: usize,
}

/// Merges `input` into the message. A repeated field or a map is replaced, and null clears a field.
pub fn parse(node: &Rc<Node>, input: impl Input + Clone, options: &ParseOptions) -> Result<()> {
    parse_into(node, |node| options.message(node, &mut input.clone(), Depth::new(options.max_depth)))
}

pub fn parse_text(node: &Rc<Node>, text: &str, options: &ParseOptions) -> Result<()> {
    let text = checked_input(text)?;
    parse_into(node, |node| {
        let mut reader = Reader::new(text);
        options.message(node, &mut reader, Depth::new(options.max_depth))?;
        reader.finish()
    })
}

impl ParseOptions<'_> {
    fn message<I: Input>(&self, node: &Rc<Node>, input: &mut I, depth: Depth) -> Result<()> {
        let depth = depth.enter()?;
        match node.ty.well_known() {
            None => self.fields(node, input, depth, false),
            Some(well_known) => self.well_known(well_known, node, input, depth),
        }
    }

    /// `in_any` allows one `@type` among the fields.
    fn fields<I: Input>(&self, node: &Rc<Node>, input: &mut I, depth: Depth, mut in_any: bool) -> Result<()> {
        match input.kind()? {
            Kind::Object => {}
            // Google's parser takes this too, and PHP writes it for an empty object.
            Kind::Array => return input.elements(|_| Err(invalid!("expected an object, got an array"))),
            _ => return Err(unexpected("an object", input)),
        }
        // Each field with whether its key was its JSON name, since Google's parser takes it once under each of its names.
        let mut seen = SmallVec::<[(&Field, bool); 16]>::new();
        let mut cases = SmallVec::<[&Field; 4]>::new();
        input.members(|key, input| {
            let Some((field, name)) = self.field_named(node.ty, key)? else {
                let is_type = matches!(key, Scalar::Str("@type")) && std::mem::take(&mut in_any);
                return if is_type || self.ignore_unknown_fields { input.skip() } else { Err(no_field(node.ty, key)) };
            };
            let spelling = name == field.json_name;
            if seen.iter().any(|&(other, other_spelling)| ptr::eq(other, field) && other_spelling == spelling) {
                return Err(duplicate(key));
            }
            seen.push((field, spelling));
            let is_null = input.kind()? == Kind::Null;
            if let Some(oneof) = field.oneof.filter(|_| !is_null) {
                if let Some(other) = cases.iter().find(|other| other.oneof == field.oneof) {
                    let oneof = &node.ty.oneofs[usize::from(oneof)];
                    return Err(invalid!("the oneof {oneof} has both {} and {name}", other.json_name));
                }
                cases.push(field);
            }
            if is_null && !(field.is_singular() && field.takes_null()) {
                node.clear_field(field);
                return input.skip();
            }
            self.field(node, field, input, depth).map_err(|error| error.in_field(name))
        })
    }

    fn field_named<'k>(&self, ty: &'static MessageType, key: Scalar<'k>) -> Result<Option<(&'static Field, &'k str)>> {
        let Scalar::Str(name) = key else { return Ok(None) };
        let field = match (ty.field_in_json(name), name.strip_prefix('[').and_then(|name| name.strip_suffix(']'))) {
            (None, Some(extension)) => find_extension(self.resolver, ty, || ty.extension_named(extension))?,
            (field, _) => field,
        };
        Ok(field.map(|field| (field, name)))
    }

    fn field<I: Input>(&self, node: &Rc<Node>, field: &'static Field, input: &mut I, depth: Depth) -> Result<()> {
        match field.shape {
            Shape::Map => self.map(node, field, input, depth),
            Shape::Repeated => self.repeated(node, field, input, depth),
            _ if field.message.is_some() => {
                let child = node.child(field)?;
                child.touch();
                self.message(&child, input, depth)
            }
            _ => self.scalar(field, input).map(|value| value.map_or((), |value| node.set(field, value))),
        }
    }

    fn repeated<I: Input>(&self, node: &Rc<Node>, field: &'static Field, input: &mut I, depth: Depth) -> Result<()> {
        require(Kind::Array, input)?;
        node.clear_field(field);
        let (list, mut count) = (node.list(field), 0);
        let parsed = input.elements(|input| {
            if input.kind()? == Kind::Null && !field.takes_null() {
                return Err(invalid!("null is not allowed as an element of a repeated field"));
            } else if field.message.is_some() {
                let element = list.new_element()?;
                self.message(&element, input, depth)?;
                list.push(Value::Node(element));
            } else if let Some(value) = self.scalar(field, input)? {
                list.push(value);
            }
            count += 1;
            Ok(())
        });
        parsed.map_err(|error| error.at_index(count))
    }

    fn map<I: Input>(&self, node: &Rc<Node>, field: &'static Field, input: &mut I, depth: Depth) -> Result<()> {
        require(Kind::Object, input)?;
        node.clear_field(field);
        let (map, (key_field, value_field)) = (node.map(field), field.entry_fields());
        input.members(|key, input| {
            let stored_key = key_of(key_field, key)?;
            if map.find(&stored_key).is_some() {
                return Err(duplicate(key));
            }
            let value = match value_field.message {
                Some(ty) => {
                    let child = Node::empty(ty, map.place().below()?);
                    self.message(&child, input, depth).map(|()| Some(Value::Node(child)))
                }
                None => self.scalar(value_field, input),
            };
            if let Some(value) = value.map_err(|error| error.at_index(key))? {
                map.insert(stored_key, value);
            }
            Ok(())
        })
    }

    /// `None` for the name of an enum value that is to be ignored.
    fn scalar<I: Input>(&self, field: &Field, input: &mut I) -> Result<Option<Value>> {
        let value = match input.kind()? {
            Kind::Null if field.takes_null() => input.skip().map(|()| Value::Bits(0)),
            Kind::Array => Err(wrong_value(field, "an array")),
            Kind::Object => Err(wrong_value(field, "an object")),
            _ => input.scalar(|scalar| value_of(field, scalar)),
        };
        match value {
            Err(error) if self.ignore_unknown_fields && matches!(error.cause, Cause::UnknownEnumName) => Ok(None),
            other => other.map(Some),
        }
    }

    fn well_known<I: Input>(&self, which: WellKnown, node: &Rc<Node>, input: &mut I, depth: Depth) -> Result<()> {
        let fields = node.ty.fields();
        let set_time = |(seconds, nanos): strings::Time| {
            node.set(&fields[0], Value::Bits(seconds as u64));
            node.set(&fields[1], Value::Bits(nanos as u64));
        };
        match which {
            WellKnown::Wrapper | WellKnown::Struct | WellKnown::ListValue => self.field(node, &fields[0], input, depth),
            WellKnown::Any => self.any(node, input, depth),
            WellKnown::Timestamp => string(input, strings::parse_timestamp).map(set_time),
            WellKnown::Duration => string(input, strings::parse_duration).map(set_time),
            WellKnown::FieldMask => string(input, |text| {
                node.clear_field(&fields[0]);
                for camel in text.split(',').filter(|_| !text.is_empty()) {
                    node.list(&fields[0]).push(Value::Blob(Blob::copy_of(strings::parse_path(camel)?.as_bytes())));
                }
                Ok(())
            }),
            WellKnown::Value => match input.kind()? {
                Kind::Null => self.field(node, &fields[0], input, depth),
                Kind::Object => self.field(node, &fields[4], input, depth),
                Kind::Array => self.field(node, &fields[5], input, depth),
                Kind::Scalar => input.scalar(|scalar| {
                    let field = match scalar {
                        Scalar::Str(_) => &fields[2],
                        Scalar::Bool(_) => &fields[3],
                        // Only a dict has NaN. Google's parser takes it, though its printer does not.
                        Scalar::Float(value) if value.is_nan() => {
                            node.set(&fields[1], Value::Bits(value.to_bits()));
                            return Ok(());
                        }
                        _ => &fields[1],
                    };
                    value_of(field, scalar).map(|value| node.set(field, value))
                }),
            },
        }
    }

    fn any<I: Input>(&self, node: &Node, input: &mut I, depth: Depth) -> Result<()> {
        require(Kind::Object, input)?;
        let Some(url) = input.type_url()? else {
            return input.members(|_, _| Err(invalid!("@type is missing, or is not a string")));
        };
        let ty = packed_type(self.resolver, &url)?.ok_or_else(|| unknown_type(&url))?;
        let payload = Node::new(ty, Default::default());
        if ty.well_known().is_none() {
            self.fields(&payload, input, depth, true)?;
            return pack(node, &url, &payload);
        }
        let [mut has_type, mut has_value] = [false; 2];
        input.members(|key, input| match key {
            Scalar::Str("@type") if !std::mem::replace(&mut has_type, true) => input.skip(),
            Scalar::Str("value") if !std::mem::replace(&mut has_value, true) => {
                self.message(&payload, input, depth).map_err(|error| error.in_field("value"))
            }
            Scalar::Str("@type" | "value") => Err(duplicate(key)),
            _ if self.ignore_unknown_fields => input.skip(),
            _ => Err(invalid!("an Any of {} has only \"@type\" and \"value\", and no {key}", ty.full_name)),
        })?;
        if has_value {
            pack(node, &url, &payload)
        } else {
            Err(invalid!("an Any of {} needs a \"value\"", ty.full_name))
        }
    }
}

impl Field {
    /// Whether null is a value of this field, and not its absence.
    pub(super) fn takes_null(&self) -> bool {
        self.message.is_some_and(|ty| ty.well_known() == Some(WellKnown::Value))
            || self.enumeration.is_some_and(|enumeration| enumeration.full_name == "google.protobuf.NullValue")
    }
}

fn string<I: Input, R>(input: &mut I, read: impl FnOnce(&str) -> Result<R>) -> Result<R> {
    require(Kind::Scalar, input)?;
    input.scalar(|scalar| match scalar {
        Scalar::Str(text) => read(text),
        _ => Err(invalid!("expected a string, got {scalar}")),
    })
}

fn require<I: Input>(kind: Kind, input: &mut I) -> Result<()> {
    match kind {
        _ if input.kind()? == kind => Ok(()),
        Kind::Array => Err(unexpected("an array", input)),
        Kind::Object => Err(unexpected("an object", input)),
        _ => Err(unexpected("a string", input)),
    }
}

#[cold]
fn unexpected<I: Input>(expected: &str, input: &mut I) -> Box<FormatError> {
    let found = input.kind().and_then(|kind| match kind {
        Kind::Array => Ok("an array".into()),
        Kind::Object => Ok("an object".into()),
        _ => input.scalar(|scalar| Ok(scalar.to_string())),
    });
    found.map_or_else(|error| error, |found: String| invalid!("expected {expected}, got {found}"))
}

#[cold]
fn duplicate(key: Scalar) -> Box<FormatError> {
    invalid!("duplicate key {key}")
}

#[cold]
fn no_field(ty: &MessageType, key: Scalar) -> Box<FormatError> {
    let names: Vec<_> = ty.fields().iter().map(|field| &*field.json_name).collect();
    invalid!("Message type \"{}\" has no field named {key} (it has: {})", ty.full_name, names.join(", "))
}
