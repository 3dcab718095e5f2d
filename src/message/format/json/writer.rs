//! An [`Output`] that writes JSON text exactly as Python's `json.dumps` does.

use super::{Kind, Output, Scalar};
use crate::message::format::floats::write_repr;
use crate::message::format::{Result, Text};
use crate::message::memory::reserve_vec;

/// Whether a byte starts an escape, without and with `ensure_ascii`.
static ESCAPES: [[bool; 256]; 2] = {
    let (mut tables, mut byte) = ([[false; 256]; 2], 0);
    while byte < 256 {
        tables[0][byte] = matches!(byte as u8, ..b' ' | b'"' | b'\\');
        tables[1][byte] = tables[0][byte] || byte > b'~' as usize;
        byte += 1;
    }
    tables
};

/// The arguments of `json.dumps`.
#[derive(Default)]
pub struct Layout {
    /// What each level adds at the start of a line. Without it, all is on one line.
    pub indent: Option<String>,
    pub sort_keys: bool,
    pub ensure_ascii: bool,
}

#[derive(Default)]
pub struct Writer {
    layout: Layout,
    out: Text,
    /// What goes between two items at the current level.
    separator: String,
    state: State,
    /// With `sort_keys`, for each open object: its keys, and where in the output each member starts.
    members: Vec<Vec<(String, usize)>>,
}

/// What was written last.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Key,
    Bracket,
    Value,
}

impl Writer {
    pub fn new(layout: Layout) -> Self {
        Self { separator: if layout.indent.is_some() { ",\n" } else { ", " }.into(), layout, ..Self::default() }
    }

    pub fn finish(self) -> String {
        self.out.0
    }

    #[inline]
    fn start_item(&mut self, next: State) {
        match std::mem::replace(&mut self.state, next) {
            State::Key => {}
            State::Bracket => self.new_line(),
            State::Value if self.layout.indent.is_none() => self.out.push(", "),
            State::Value => self.out.push(&self.separator),
        }
    }

    #[inline]
    fn start_member(&mut self, key: &str) {
        self.start_item(State::Key);
        if let Some(members) = self.members.last_mut() {
            reserve_vec(members, 1);
            members.push((key.into(), self.out.0.len()));
        }
    }

    #[inline]
    fn new_line(&mut self) {
        if self.layout.indent.is_some() {
            self.out.push(&self.separator[1..]);
        }
    }

    fn string(&mut self, mut text: &str) {
        let escapes = &ESCAPES[usize::from(self.layout.ensure_ascii)];
        self.out.push("\"");
        while let Some(at) = text.bytes().position(|byte| escapes[usize::from(byte)]) {
            self.out.push(&text[..at]);
            let mut rest = text[at..].chars();
            match rest.next().expect("a character was found") {
                '"' => self.out.push("\\\""),
                '\\' => self.out.push("\\\\"),
                '\n' => self.out.push("\\n"),
                '\r' => self.out.push("\\r"),
                '\t' => self.out.push("\\t"),
                '\x08' => self.out.push("\\b"),
                '\x0c' => self.out.push("\\f"),
                other => other.encode_utf16(&mut [0; 2]).iter().for_each(|unit| write!(self.out, "\\u{unit:04x}")),
            }
            text = rest.as_str();
        }
        self.out.push(text);
        self.out.push("\"");
    }

    /// Rewrites the members of the innermost object in the order of their keys.
    fn sort_members(&mut self) {
        let members = self.members.pop().unwrap_or_default();
        let Some(&(_, first)) = members.first() else { return };
        let mut written = Text::default();
        written.push(&self.out.0[first..]);
        let ends = members[1..].iter().map(|next| next.1 - self.separator.len()).chain([self.out.0.len()]);
        let mut sorted: Vec<_> = members.iter().zip(ends).collect();
        sorted.sort_by_key(|((key, _), _)| key);
        self.out.0.truncate(first);
        for (index, ((_, start), end)) in sorted.into_iter().enumerate() {
            self.out.push(if index == 0 { "" } else { &self.separator });
            self.out.push(&written.0[start - first..end - first]);
        }
    }
}

impl Output for Writer {
    fn scalar(&mut self, value: Scalar) -> Result<()> {
        self.start_item(State::Value);
        match value {
            Scalar::Null => self.out.push("null"),
            Scalar::Bool(value) => self.out.push(if value { "true" } else { "false" }),
            Scalar::Int(value) => match i64::try_from(value) {
                Ok(value) => self.out.push(itoa::Buffer::new().format(value)),
                Err(_) => write!(self.out, "{value}"),
            },
            Scalar::Float(value) => write_repr(value, &mut self.out),
            Scalar::Str(text) => self.string(text),
        }
        Ok(())
    }

    fn key(&mut self, key: &str) -> Result<()> {
        self.start_member(key);
        self.string(key);
        self.out.push(": ");
        Ok(())
    }

    fn field_key(&mut self, key: &'static str) -> Result<()> {
        self.start_member(key);
        self.out.push("\"");
        self.out.push(key);
        self.out.push("\": ");
        Ok(())
    }

    fn open(&mut self, kind: Kind) -> Result<()> {
        self.start_item(State::Bracket);
        self.out.push(if kind == Kind::Array { "[" } else { "{" });
        self.separator.extend(self.layout.indent.as_deref());
        if self.layout.sort_keys && kind == Kind::Object {
            self.members.push(Vec::new());
        }
        Ok(())
    }

    fn close(&mut self, kind: Kind) {
        if self.layout.sort_keys && kind == Kind::Object {
            self.sort_members();
        }
        self.separator.truncate(self.separator.len() - self.layout.indent.as_ref().map_or(0, String::len));
        if std::mem::replace(&mut self.state, State::Value) != State::Bracket {
            self.new_line();
        }
        self.out.push(if kind == Kind::Array { "]" } else { "}" });
    }
}
