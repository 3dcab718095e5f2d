//! The text format, as `str()` prints it on upb.

use std::fmt::Write as _;

use super::memory::out_of_memory;
use super::schema::{Field, FieldType};
use super::tree::{Entries, Map, Node, Value};

impl Node {
    /// Unknown fields are left out.
    pub fn text(&self) -> String {
        let mut printer = Printer { out: String::new(), level: 0 };
        self.peek(|entries| printer.entries(entries));
        printer.out
    }
}

struct Printer {
    out: String,
    level: usize,
}

impl Printer {
    fn entries(&mut self, entries: &Entries) {
        entries.present().for_each(|entry| self.value(entry.field, &entry.value));
    }

    fn value(&mut self, field: &'static Field, value: &Value) {
        match value {
            Value::Unknown(_) => {}
            Value::Run(run) => self.value(field, &Value::of_run(field, run)),
            Value::List(list) => {
                (0..list.len()).for_each(|index| list.read(index, |element| self.value(field, element)))
            }
            Value::Map(map) => self.map(map),
            Value::Unopened(_) | Value::Node(_) => {
                self.block(field, |printer| value.peek(field.message_type(), |entries| printer.entries(entries)));
            }
            Value::Bits(_) | Value::Blob(_) => {
                self.start_field(field, ": ");
                write_scalar(field, value, &mut self.out);
                self.out.push('\n');
            }
        }
    }

    #[inline(never)]
    fn map(&mut self, map: &Map) {
        let (key_field, value_field) = map.field.entry_fields();
        for (key, value) in map.pairs.borrow().sorted(key_field) {
            self.block(map.field, |printer| {
                printer.value(key_field, &Map::key_value(key_field, key));
                printer.value(value_field, value);
            });
        }
    }

    fn block(&mut self, field: &Field, contents: impl FnOnce(&mut Self)) {
        self.start_field(field, " {\n");
        self.level += 1;
        contents(self);
        self.level -= 1;
        self.line(&["}\n"]);
    }

    fn start_field(&mut self, field: &Field, then: &str) {
        let [open, close] = if field.is_extension() { ["[", "]"] } else { [""; 2] };
        self.line(&[open, &field.name, close, then]);
    }

    fn line(&mut self, parts: &[&str]) {
        // Room for the number that may follow, too.
        let len = 2 * self.level + parts.iter().map(|part| part.len()).sum::<usize>() + 64;
        self.out.try_reserve(len).unwrap_or_else(|_| out_of_memory());
        self.out.extend(std::iter::repeat_n("  ", self.level).chain(parts.iter().copied()));
    }
}

#[inline(never)]
pub(super) fn write_scalar(field: &Field, value: &Value, out: &mut String) {
    let bits = match value {
        Value::Bits(bits) => *bits,
        Value::Blob(blob) => return write_quoted(blob, field.kind == FieldType::String, out),
        _ => unreachable!("the value is a scalar"),
    };
    let name = field.enumeration.and_then(|enumeration| enumeration.name(bits as i32));
    // Writing to a String cannot fail.
    let _ = match field.kind {
        FieldType::Float => {
            let value = f32::from_bits(bits as u32);
            let short = general(value.into(), 6);
            out.write_str(&if short.parse() == Ok(value) { short } else { general(value.into(), 9) })
        }
        FieldType::Double => {
            let value = f64::from_bits(bits);
            let short = general(value, 15);
            out.write_str(&if short.parse() == Ok(value) { short } else { general(value, 17) })
        }
        FieldType::Bool => write!(out, "{}", bits != 0),
        FieldType::Uint64 | FieldType::Fixed64 => write!(out, "{bits}"),
        _ if name.is_some() => out.write_str(name.unwrap_or_default()),
        _ => write!(out, "{}", bits as i64),
    };
}

/// C's `%.*g`.
fn general(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    let exponent: i32 = exponent.parse().expect("Rust prints an integer exponent");
    let trimmed = |number: &str| {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.').into() } else { number.to_owned() }
    };
    if (-4..digits as i32).contains(&exponent) {
        trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}

fn write_quoted(bytes: &[u8], is_text: bool, out: &mut String) {
    fn octal(byte: u8, out: &mut String) {
        out.push('\\');
        out.extend([byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| char::from(b'0' + digit)));
    }
    out.try_reserve(4 * bytes.len() + 3).unwrap_or_else(|_| out_of_memory());
    out.push('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\r' | '\t' | '"' | '\'' | '\\' => out.extend(character.escape_default()),
                ' '..='~' => out.push(character),
                '\u{80}'.. if is_text => out.push(character),
                _ => character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| octal(byte, out)),
            }
        }
        chunk.invalid().iter().for_each(|&byte| octal(byte, out));
    }
    out.push('"');
}
