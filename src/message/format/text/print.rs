//! Turns a message into text, for `text_format` and for `str()`.

use smallvec::SmallVec;

use crate::message::format::floats::{general, shortened, write_repr};
use crate::message::format::{Resolver, Result, Text, unpack};
use crate::message::memory::Rc;
use crate::message::parse::Blob;
use crate::message::schema::{Field, FieldType, MessageType, Shape, WellKnown};
use crate::message::tree::{Entries, Entry, Map, Node, Pairs, Place, Value};
use crate::message::unknown::{UnknownData, UnknownField, embedded_fields, unknown_fields_of};
use crate::wire::MAX_DEPTH;

/// Given a copy of a message and the indentation, may return the text to print for its fields.
pub type Formatter<'a> = &'a dyn Fn(Rc<Node>, usize) -> Result<Option<String>>;

/// The arguments of Google's `MessageToString`.
#[derive(Default)]
pub struct PrintOptions<'a> {
    /// Without one, an `Any` is printed as its two fields.
    pub resolver: Option<&'a dyn Resolver>,
    pub formatter: Option<Formatter<'a>>,
    pub indent: usize,
    pub as_utf8: bool,
    pub as_one_line: bool,
    pub use_short_repeated_primitives: bool,
    pub pointy_brackets: bool,
    pub use_index_order: bool,
    pub use_field_number: bool,
    pub print_unknown_fields: bool,
    pub force_colon: bool,
    /// `str()` on upb has other digits, other names for groups, and another order of keys and extensions.
    pub like_upb: bool,
}

const LIKE_UPB: fn() -> PrintOptions<'static> = || PrintOptions { like_upb: true, as_utf8: true, ..Default::default() };

impl Node {
    /// What `str()` gives.
    pub fn text(&self) -> String {
        let text = Printer::run(&LIKE_UPB(), |printer| self.peek(|entries| printer.message(self.ty, entries)));
        text.expect("only an Any or a formatter can fail")
    }
}

/// A scalar as `str()` prints it.
pub(crate) fn scalar_text(field: &Field, value: &Value) -> String {
    Printer::run(&LIKE_UPB(), |printer| printer.value(field, value)).expect("a scalar cannot fail")
}

pub fn print(node: &Node, options: &PrintOptions) -> Result<String> {
    let snapshot = node.snapshot(Place::default())?;
    let text = Printer::run(options, |printer| snapshot.peek(node.ty, |entries| printer.message(node.ty, entries)));
    text.map_err(|error| error.within(node.ty.name()))
}

/// One value of a field, or one element. Nothing else may refer to a message in `value`.
pub fn print_field(field: &Field, value: &Value, with_name: bool, options: &PrintOptions) -> Result<String> {
    Printer::run(options, |printer| if with_name { printer.line(field, value) } else { printer.value(field, value) })
}

/// Printing recurses, so what needs much stack or is rare is kept out of line.
struct Printer<'a> {
    options: &'a PrintOptions<'a>,
    out: Text,
    indent: usize,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn run(options: &'a PrintOptions, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<String> {
        let mut printer = Self { options, out: Text::default(), indent: options.indent, depth: 0 };
        print(&mut printer).map(|()| printer.out.0)
    }

    fn message(&mut self, ty: &'static MessageType, entries: &Entries) -> Result<()> {
        if self.formatted(ty, entries)? || (ty.well_known() == Some(WellKnown::Any) && self.any(ty, entries)?) {
            return Ok(());
        }
        for &&Entry { field, ref value } in &self.ordered(ty, entries) {
            self.field(field, value).map_err(|error| error.in_field(&field.name))?;
        }
        if self.options.print_unknown_fields {
            self.unknown(&unknown_fields_of(ty, entries.unknown_bytes()), MAX_DEPTH)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn ordered<'e>(&self, ty: &MessageType, entries: &'e Entries) -> SmallVec<[&'e Entry; 8]> {
        let mut ordered = entries.by_number();
        if self.options.like_upb {
            ordered.sort_by_key(|entry| entry.field.rank);
        } else if self.options.use_index_order {
            let index = |field: &Field| ty.fields_as_declared().iter().position(|other| other.number == field.number);
            ordered.sort_by_cached_key(|entry| index(entry.field).unwrap_or(entry.field.number as usize));
        }
        ordered
    }

    /// Returns whether the caller's formatter has printed the message.
    #[inline(never)]
    fn formatted(&mut self, ty: &'static MessageType, entries: &Entries) -> Result<bool> {
        let Some(formatter) = self.options.formatter else { return Ok(false) };
        let Some(text) = formatter(entries.snapshot(ty, Place::default())?, self.indent)? else { return Ok(false) };
        self.start_line();
        self.out.push(&text);
        self.end_line();
        Ok(true)
    }

    /// Returns whether the type was known, and so the `Any` has been printed.
    #[inline(never)]
    fn any(&mut self, ty: &MessageType, entries: &Entries) -> Result<bool> {
        let url = str::from_utf8(entries.bytes(&ty.fields()[0])).ok().filter(|url| url.contains('/'));
        let Some((resolver, url)) = self.options.resolver.zip(url) else { return Ok(false) };
        // Such a URL would end the name early, and the rest of it would read as fields.
        if url.contains(|letter: char| !letter.is_ascii_graphic() || "[]#\"'".contains(letter)) {
            return Ok(false);
        }
        let Some(node) = unpack(resolver, url, entries.bytes(&ty.fields()[1]), self.depth)? else { return Ok(false) };
        self.start_line();
        for part in ["[", url, if self.options.force_colon { "]: " } else { "] " }] {
            self.out.push(part);
        }
        self.block(self.options.pointy_brackets, |printer| node.peek(|entries| printer.message(node.ty, entries)))?;
        self.end_line();
        Ok(true)
    }

    fn field(&mut self, field: &'static Field, value: &Value) -> Result<()> {
        match field.shape {
            Shape::Map => self.map(&value.to_map(field)),
            Shape::Repeated if self.options.use_short_repeated_primitives && field.width() != 0 => {
                self.name(field);
                let mut before = "[";
                value.for_each_element(field, |element| {
                    self.out.push(std::mem::replace(&mut before, ", "));
                    self.value(field, element)
                })?;
                self.out.push("]");
                self.end_line();
                Ok(())
            }
            Shape::Repeated => value.for_each_element(field, |element| self.line(field, element)),
            _ => self.line(field, value),
        }
    }

    #[inline(never)]
    fn map(&mut self, map: &Map) -> Result<()> {
        for (key, value) in self.sorted(&map.pairs.borrow(), map.field.entry_fields().0) {
            let entry = entry_of(map.field, key, value);
            self.name(map.field);
            self.block(self.options.pointy_brackets, |printer| {
                if printer.formatted(map.field.message_type(), &entry)? {
                    return Ok(());
                }
                let mut parts = entry.0.iter().filter(|part| printer.options.like_upb || part.is_present());
                parts.try_for_each(|part| printer.line(part.field, &part.value))
            })?;
            self.end_line();
        }
        Ok(())
    }

    #[inline(never)]
    fn sorted<'p>(&self, pairs: &'p Pairs, key_field: &Field) -> Vec<(&'p Blob, &'p Value)> {
        let mut sorted = pairs.sorted(key_field);
        match key_field.kind {
            _ if self.options.like_upb => {}
            FieldType::String => sorted.sort_unstable_by_key(|&(key, _)| &**key),
            _ => sorted.sort_unstable_by_key(|(key, _)| key_field.integer(Map::key_bits(key))),
        }
        sorted.into_vec()
    }

    fn line(&mut self, field: &Field, value: &Value) -> Result<()> {
        self.name(field);
        self.value(field, value)?;
        self.end_line();
        Ok(())
    }

    fn name(&mut self, field: &Field) {
        self.start_line();
        let name = if self.options.like_upb { &field.name } else { &field.text_name };
        if self.options.use_field_number {
            write!(self.out, "{}", field.number);
        } else if field.is_extension() {
            ["[", name, "]"].into_iter().for_each(|part| self.out.push(part));
        } else {
            self.out.push(name);
        }
        self.out.push(if self.options.force_colon || field.message.is_none() { ": " } else { " " });
    }

    fn value(&mut self, field: &Field, value: &Value) -> Result<()> {
        match value {
            &Value::Bits(bits) => self.number(field, bits),
            Value::Blob(blob) => self.quoted(blob, self.options.as_utf8 && field.kind == FieldType::String),
            _ => {
                let ty = field.message_type();
                return self.block(self.options.pointy_brackets, |printer| {
                    value.peek(ty, |entries| printer.message(ty, entries))
                });
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn number(&mut self, field: &Field, bits: u64) {
        let (out, single, double) = (&mut self.out, f32::from_bits(bits as u32), f64::from_bits(bits));
        match (field.kind, self.options.like_upb) {
            (FieldType::Float, true) => out.push(&general(single.into(), [6, 9], |text| text.parse() == Ok(single))),
            (FieldType::Double, true) => out.push(&general(double, [15, 17], |text| text.parse() == Ok(double))),
            (FieldType::Float, false) => write_repr(shortened(single), out),
            (FieldType::Double, false) => write_repr(double, out),
            (FieldType::Bool, _) => out.push(if bits != 0 { "true" } else { "false" }),
            _ => match field.enumeration.and_then(|enumeration| enumeration.name(bits as i32)) {
                Some(name) => out.push(name),
                None => out.push(itoa::Buffer::new().format(field.integer(bits))),
            },
        }
    }

    #[inline(never)]
    fn quoted(&mut self, bytes: &[u8], keeps_utf8: bool) {
        fn octal(byte: u8, out: &mut String) {
            out.push('\\');
            out.extend([byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| char::from(b'0' + digit)));
        }
        self.out.reserve(4 * bytes.len() + 2);
        let out = &mut self.out.0;
        out.push('"');
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\n' | '\r' | '\t' | '"' | '\'' | '\\' => out.extend(character.escape_default()),
                    ' '..='~' => out.push(character),
                    '\u{80}'.. if keeps_utf8 => out.push(character),
                    _ => character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| octal(byte, out)),
                }
            }
            chunk.invalid().iter().for_each(|&byte| octal(byte, out));
        }
        out.push('"');
    }

    /// Bytes that parse as a message are printed as one, for `levels` more levels.
    #[inline(never)]
    fn unknown(&mut self, fields: &[UnknownField], levels: usize) -> Result<()> {
        for field in fields {
            self.start_line();
            write!(self.out, "{}", field.number);
            let mut nested = |fields: &[UnknownField]| {
                self.out.push(" ");
                self.block(false, |printer| printer.unknown(fields, levels.saturating_sub(1)))
            };
            match &field.data {
                UnknownData::Number(number) => write!(self.out, ": {number}"),
                UnknownData::Group(fields) => nested(fields)?,
                UnknownData::Bytes(bytes) => {
                    match levels.checked_sub(1).and_then(|left| embedded_fields(bytes, left)) {
                        Some(fields) => nested(&fields)?,
                        None => {
                            self.out.push(": ");
                            self.quoted(bytes, false);
                        }
                    }
                }
            }
            self.end_line();
        }
        Ok(())
    }

    fn block(&mut self, is_pointy: bool, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let step = if self.options.as_one_line { 0 } else { 2 };
        self.out.push(if is_pointy { "<" } else { "{" });
        self.end_line();
        (self.indent, self.depth) = (self.indent + step, self.depth + 1);
        contents(self)?;
        (self.indent, self.depth) = (self.indent - step, self.depth - 1);
        if !self.options.as_one_line {
            self.start_line();
        }
        self.out.push(if is_pointy { ">" } else { "}" });
        Ok(())
    }

    fn start_line(&mut self) {
        self.out.reserve(self.indent);
        self.out.0.extend(std::iter::repeat_n(' ', self.indent));
    }

    fn end_line(&mut self) {
        self.out.push(if self.options.as_one_line { " " } else { "\n" });
    }
}

#[inline(never)]
fn entry_of(map: &Field, key: &Blob, value: &Value) -> Box<Entries> {
    let (key_field, value_field) = map.entry_fields();
    let parts = [(key_field, Map::key_value(key_field, key)), (value_field, value.clone())];
    Box::new(Entries(parts.into_iter().map(|(field, value)| Entry { field, value }).collect()))
}
