//! A JSON value as a span of its document, opened one level at a time.

use std::borrow::Cow;

use foldhash::HashSet;

use super::cursor::Cursor;
use crate::codec::{Parameter, check_entries};
use crate::tensor::{Error, Result, invalid};
use crate::wire::MAX_DEPTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Object,
    List,
    String,
    Bool,
    Null,
    Number,
}

#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) Cursor<'a>);

impl<'a> Value<'a> {
    pub fn document(text: &'a [u8]) -> Result<Self> {
        let text = text.trim_ascii_end();
        if matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
            return Err(invalid!("the body looks like UTF-16, but JSON must be sent as UTF-8"));
        }
        let mut cursor = Cursor { text, at: if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 } };
        cursor.peek();
        Ok(Self(cursor))
    }

    pub(super) fn next(cursor: &mut Cursor<'a>) -> Result<Self> {
        cursor.peek();
        let at = cursor.at;
        cursor.skim()?;
        Ok(Self(Cursor { text: &cursor.text[..cursor.at], at }))
    }

    pub fn value_type(self) -> ValueType {
        match self.0.rest() {
            [b'{', ..] => ValueType::Object,
            [b'[', ..] => ValueType::List,
            [b'"', ..] => ValueType::String,
            b"true" | b"false" => ValueType::Bool,
            b"null" => ValueType::Null,
            _ => ValueType::Number,
        }
    }

    /// The bytes of its text.
    pub fn size(self) -> usize {
        self.0.rest().len()
    }

    pub fn expected(self, what: &str) -> Error {
        self.0.expected(what)
    }

    /// Reads the whole span with `read`.
    pub(super) fn read<T>(mut self, read: impl FnOnce(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        let result = read(&mut self.0)?;
        if self.0.peek().is_some() { Err(self.expected("nothing more")) } else { Ok(result) }
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        self.read(Cursor::string)
    }

    /// A value that is neither a list nor an object. No number is changed to make it fit.
    pub fn parameter(self) -> Result<Parameter> {
        let word = str::from_utf8(self.0.rest()).unwrap_or_default();
        let is_integer = word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let found = match self.value_type() {
            ValueType::Null => Some(Parameter::Unset),
            ValueType::Bool => Some(Parameter::Bool(word == "true")),
            ValueType::String => Some(Parameter::Text(self.text()?.into())),
            _ if !self.0.is_at_number() => None,
            _ if is_integer => word.parse().map(Parameter::Int).or_else(|_| word.parse().map(Parameter::UInt)).ok(),
            _ => word
                .parse()
                .ok()
                .filter(|float: &f64| !float.is_infinite() || word.ends_with('y'))
                .map(Parameter::Float),
        };
        found.ok_or_else(|| self.expected("a parameter that is a bool, a string, or a number that fits 64 bits"))
    }

    /// Like [`Self::parameter`], but a list or an object is kept as its JSON.
    pub fn parameter_or_json(self) -> Result<Parameter> {
        match self.value_type() {
            ValueType::List | ValueType::Object => {
                self.check().map(|()| Parameter::Text(String::from_utf8_lossy(self.0.rest()).into()))
            }
            _ => self.parameter(),
        }
    }

    pub fn for_each_item<E: From<Error>>(
        self,
        mut visit: impl FnMut(Self) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut cursor = self.0;
        if !cursor.eat(b'[') {
            return Err(self.expected("a list").into());
        }
        let mut has_next = !cursor.eat(b']');
        while has_next {
            visit(Self::next(&mut cursor)?)?;
            has_next = cursor.has_next(b']')?;
        }
        Ok(Self(cursor).read(|_| Ok(()))?)
    }

    /// For lists of tensors or names, not of elements.
    pub fn items(self) -> Result<Vec<Self>> {
        let mut items = Vec::new();
        self.for_each_item(|item| {
            items.push(item);
            check_entries("items in such a list", items.len())
        })?;
        Ok(items)
    }

    /// Whether this is a list that starts with an object other than `{"b64": ...}`.
    pub fn is_list_of_records(self) -> bool {
        let mut cursor = self.0;
        cursor.eat(b'[') && Self(cursor).is_record()
    }

    /// Whether this is an object other than `{"b64": ...}`.
    pub fn is_record(self) -> bool {
        let mut cursor = self.0;
        cursor.eat(b'{')
            && !(cursor.string().is_ok_and(|key| key == "b64") && cursor.eat(b':') && cursor.peek() == Some(b'"'))
    }

    /// The value of an object's first member. Only its start may be relied on.
    pub fn first_member(self) -> Option<Self> {
        let mut cursor = self.0;
        (cursor.eat(b'{') && cursor.string().is_ok() && cursor.eat(b':') && cursor.peek().is_some())
            .then_some(Self(cursor))
    }

    /// An object's first member that has one of these names, found without reading its value.
    /// Only the start of that may be relied on.
    pub fn first_of<'n>(self, names: &[&'n str]) -> Option<(&'n str, Self)> {
        let mut cursor = self.0;
        let mut has_next = cursor.eat(b'{');
        while has_next {
            let key = cursor.string().ok().filter(|_| cursor.eat(b':'))?;
            match names.iter().find(|name| is_spelling_of(&key, name)) {
                Some(name) if cursor.peek()? != b'n' => return Some((name, Self(cursor))),
                _ => has_next = cursor.skim().is_ok() && cursor.eat(b','),
            }
        }
        None
    }

    pub fn members(self) -> Result<Vec<(Cow<'a, str>, Self)>> {
        let mut members = Vec::new();
        self.read(|cursor| {
            if !cursor.eat(b'{') {
                return Err(cursor.expected("an object"));
            }
            let mut has_next = !cursor.eat(b'}');
            while has_next {
                let key = cursor.string()?;
                if !cursor.eat(b':') {
                    return Err(cursor.expected("':'"));
                }
                members.push((key, Self::next(cursor)?));
                check_entries("keys in an object", members.len())?;
                has_next = cursor.has_next(b'}')?;
            }
            Ok(())
        })?;
        let mut seen = HashSet::default();
        if let Some((key, _)) = members.iter().filter(|_| members.len() > 1).find(|(key, _)| !seen.insert(key)) {
            return Err(invalid!("the key {key:?} occurs twice in one JSON object"));
        }
        Ok(members)
    }

    /// The members with these names, unless they are null. The others only have to be JSON.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N]> {
        let mut found = [None; N];
        for (key, value) in self.members()? {
            match names.iter().position(|name| is_spelling_of(&key, name)) {
                Some(index) if found[index].is_some() => return Err(invalid!("{} is given twice", names[index])),
                Some(index) => found[index] = Some(value).filter(|value| value.value_type() != ValueType::Null),
                None => value.check()?,
            }
        }
        Ok(found)
    }

    pub fn check(self) -> Result<()> {
        self.read(|cursor| check(cursor, 0))
    }
}

/// Protobuf's JSON writes `output_filter` as `outputFilter`, and reads both.
fn is_spelling_of(key: &str, name: &str) -> bool {
    let camel_case = name.split('_').enumerate().flat_map(|(place, word)| {
        word.bytes()
            .enumerate()
            .map(move |(at, byte)| if place > 0 && at == 0 { byte.to_ascii_uppercase() } else { byte })
    });
    key == name || key.bytes().eq(camel_case)
}

fn check(cursor: &mut Cursor, depth: usize) -> Result<()> {
    let close = match cursor.peek() {
        Some(b'"') => return cursor.string().map(drop),
        Some(b'[' | b'{') if depth == MAX_DEPTH => {
            return Err(invalid!("the JSON nests deeper than {MAX_DEPTH} levels"));
        }
        Some(b'[') => b']',
        Some(b'{') => b'}',
        _ => {
            let word = cursor.word();
            let is_number = cursor.is_at_number() && fast_float2::parse::<f64, _>(word).is_ok();
            if !is_number && !matches!(word, b"true" | b"false" | b"null") {
                return Err(cursor.expected("a value"));
            }
            cursor.at += word.len();
            return Ok(());
        }
    };
    cursor.at += 1;
    let mut has_next = !cursor.eat(close);
    while has_next {
        if close == b'}' && !cursor.string().map(|_| cursor.eat(b':'))? {
            return Err(cursor.expected("':'"));
        }
        check(cursor, depth + 1)?;
        has_next = cursor.has_next(close)?;
    }
    Ok(())
}
