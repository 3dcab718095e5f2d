//! A JSON value as a span of its document, opened one level at a time.

use std::borrow::Cow;
use std::fmt::Display;
use std::result;

use foldhash::HashSet;
use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType};

use crate::codec::check_entries;
use crate::tensor::{Error, Result, invalid};
use crate::transport::without_bom;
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

pub type Members<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

/// Its text is known to be valid JSON only once it has been read, or [checked](Self::check).
#[derive(Clone, Copy)]
pub struct Value<'a> {
    /// The document up to the value's end, so that errors can give a position.
    document: &'a [u8],
    start: usize,
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self { document: b"null", start: 0 };

    pub fn document(text: &'a [u8]) -> Result<Self> {
        if matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
            return Err(invalid!("the body looks like UTF-16, but JSON must be sent as UTF-8"));
        }
        let document = text.trim_ascii_end();
        let json = without_bom(document).trim_ascii_start();
        Ok(Self { document, start: document.len() - json.len() })
    }

    pub(super) fn json(self) -> &'a [u8] {
        &self.document[self.start..]
    }

    pub(super) fn parser(self) -> Jiter<'a> {
        Jiter::new(self.json()).with_allow_inf_nan()
    }

    /// The text from `offset` on, which is an index of [`Self::parser`].
    pub(super) fn at(self, offset: usize) -> Self {
        Self { start: self.document.len().min(self.start + offset), ..self }
    }

    fn ending_at(self, end: usize) -> Self {
        Self { document: &self.document[..end], ..self }
    }

    pub fn value_type(self) -> ValueType {
        match self.json() {
            [b'{', ..] => ValueType::Object,
            [b'[', ..] => ValueType::List,
            [b'"', ..] => ValueType::String,
            b"true" | b"false" => ValueType::Bool,
            b"null" => ValueType::Null,
            _ => ValueType::Number,
        }
    }

    pub fn is_null(self) -> bool {
        self.json() == b"null"
    }

    /// Whether `null` may occur in it. A string that has the word gives a false alarm.
    pub fn may_hold_null(self) -> bool {
        memchr::memmem::find(self.json(), b"null").is_some()
    }

    /// How deep its lists nest, up to the first element that is not null.
    pub fn rank(self) -> usize {
        let start = self.json().iter().take_while(|byte| byte.is_ascii_whitespace() || b"[],nul".contains(byte));
        let depths = start.scan(0_usize, |depth, &byte| {
            *depth = depth.saturating_add_signed(isize::from(byte == b'[') - isize::from(byte == b']'));
            Some(*depth)
        });
        depths.max().unwrap_or(0)
    }

    /// The bytes of its text.
    pub fn size(self) -> usize {
        self.json().len()
    }

    pub fn expected(self, what: impl Display) -> Error {
        self.error(format_args!("expected {what}"))
    }

    #[cold]
    pub(super) fn error(self, cause: impl Display) -> Error {
        match self.json() {
            [] => invalid!("{cause} at byte {} of the JSON, where it ends", self.start),
            rest => {
                // Quotes of our own would make a number look like a string, and escapes would bury the JSON's.
                let mut found = String::new();
                for letter in String::from_utf8_lossy(&rest[..rest.len().min(24)]).chars() {
                    match letter {
                        '"' | '\'' | '\\' => found.push(letter),
                        _ => found.extend(letter.escape_debug()),
                    }
                }
                invalid!("{cause} at byte {} of the JSON, found `{found}`", self.start)
            }
        }
    }

    #[cold]
    pub(super) fn syntax_error(self, error: JiterError) -> Error {
        match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => {
                self.at(error.index).error("JSON must be sent as UTF-8, and there is other text")
            }
            cause => self.at(error.index).error(cause),
        }
    }

    /// Reads the whole span with `read`.
    pub(super) fn read<T>(self, read: impl FnOnce(&mut Jiter<'a>) -> JiterResult<T>) -> Result<T> {
        let mut parser = self.parser();
        read(&mut parser).and_then(|value| parser.finish().map(|()| value)).map_err(|error| self.syntax_error(error))
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        if self.value_type() != ValueType::String {
            return Err(self.expected("a string"));
        }
        self.read(|parser| parser.known_str().map(|text| self.detach(text)))
    }

    /// Frees a string from the parser's lifetime. One without escapes lies in the document, and is not copied.
    fn detach(self, text: &str) -> Cow<'a, str> {
        let offset = text.as_ptr().addr().wrapping_sub(self.document.as_ptr().addr());
        let in_place = self.document.get(offset..).and_then(|rest| rest.get(..text.len()));
        in_place.and_then(|bytes| str::from_utf8(bytes).ok()).map_or_else(|| text.to_owned().into(), Cow::Borrowed)
    }

    pub fn for_each_item<E: From<Error>>(
        self,
        mut visit: impl FnMut(Self) -> result::Result<(), E>,
    ) -> result::Result<(), E> {
        if self.value_type() != ValueType::List {
            return Err(self.expected("a list").into());
        }
        let end = self.walk(|_, item| {
            let end = item.end(1, Self::end_of_numbers)?;
            visit(item.ending_at(end)).map(|()| end)
        })?;
        Ok(self.refuse_more_after(end)?)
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
        let mut parser = self.parser();
        parser.next_array().is_ok_and(|first| first.is_some()) && self.at(parser.current_index()).is_record()
    }

    /// Whether this is an object other than `{"b64": ...}`.
    pub fn is_record(self) -> bool {
        let mut parser = self.parser();
        self.value_type() == ValueType::Object
            && !(parser.known_object() == Ok(Some("b64"))
                && parser.next_bytes().is_ok()
                && parser.next_key() == Ok(None))
    }

    /// The value of an object's first member. Only its start may be relied on.
    pub fn first_member(self) -> Option<Self> {
        let mut parser = self.parser();
        parser.next_object().ok()??;
        parser.peek().ok().map(|_| self.at(parser.current_index()))
    }

    /// An object's first member that has one of these names and is not null, found without reading its
    /// value. Only the start of that may be relied on.
    pub fn first_of<'n>(self, names: &[&'n str]) -> Option<(&'n str, Self)> {
        let mut parser = self.parser();
        let mut key = parser.next_object().ok()??;
        loop {
            let name = names.iter().find(|name| is_spelling_of(key, name));
            match (name, parser.peek().ok()?) {
                (Some(name), peek) if peek != jiter::Peek::Null => {
                    return Some((name, self.at(parser.current_index())));
                }
                (_, peek) => parser.known_skip(peek).ok()?,
            }
            key = parser.next_key().ok()??;
        }
    }

    pub fn members(self) -> Result<Members<'a>> {
        if self.value_type() != ValueType::Object {
            return Err(self.expected("an object"));
        }
        let mut members = Members::new();
        let end = self.walk(|key, value| {
            let end = value.end_of_numbers().map_or_else(|| value.end(1, Self::end_of_numbers), Ok)?;
            members.push((key, value.ending_at(end)));
            check_entries("keys in an object", members.len()).map(|()| end)
        })?;
        self.refuse_more_after(end)?;
        let mut seen = HashSet::default();
        if let Some((key, _)) = members.iter().filter(|_| members.len() > 1).find(|(key, _)| !seen.insert(key)) {
            return Err(invalid!("the key {key:?} occurs twice in one JSON object"));
        }
        Ok(members)
    }

    /// The members with these names, and then the others. A member that is null counts as absent.
    pub fn fields_and_others<const N: usize>(self, names: [&str; N]) -> Result<([Option<Self>; N], Members<'a>)> {
        let (mut found, mut others) = ([None; N], Members::new());
        for (key, value) in self.members()? {
            match names.iter().position(|name| is_spelling_of(&key, name)) {
                _ if value.value_type() == ValueType::Null => {}
                Some(index) if found[index].is_some() => return Err(invalid!("{} is given twice", names[index])),
                Some(index) => found[index] = Some(value),
                None => others.push((key, value)),
            }
        }
        Ok((found, others))
    }

    /// The members with these names. The others only have to be JSON.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N]> {
        let (found, others) = self.fields_and_others(names)?;
        others.into_iter().try_for_each(|(_, value)| value.check()).map(|()| found)
    }

    /// Refuses text that is not JSON.
    pub fn check(self) -> Result<()> {
        self.refuse_more_after(self.end(0, |_| None)?)
    }

    fn refuse_more_after(self, end: usize) -> Result<()> {
        Self { start: end, ..self }.read(|_| Ok(()))
    }

    /// Calls `visit` at the start of each member or item, and goes on from the end that it returns.
    /// Returns the end of the whole object or list. An item's key is empty.
    fn walk<E: From<Error>>(
        self,
        mut visit: impl FnMut(Cow<'a, str>, Self) -> result::Result<usize, E>,
    ) -> result::Result<usize, E> {
        let mut rest = self;
        loop {
            let mut parser = rest.parser();
            let key = match (self.value_type(), rest.start == self.start) {
                (ValueType::Object, true) => parser.known_object(),
                (ValueType::Object, false) => parser.next_key(),
                (_, true) => parser.known_array().map(|item| item.map(|_| "")),
                (_, false) => parser.array_step().map(|item| item.map(|_| "")),
            };
            let Some(key) = key.map_err(|error| rest.syntax_error(error))?.map(|key| self.detach(key)) else {
                return Ok(rest.start + parser.current_index());
            };
            parser.peek().map_err(|error| rest.syntax_error(error))?;
            rest.start = visit(key, rest.at(parser.current_index()))?;
        }
    }

    /// Where the value that starts here ends. A member whose end `shortcut` knows is not parsed.
    fn end(self, depth: usize, shortcut: fn(Self) -> Option<usize>) -> Result<usize> {
        let mut parser = self.parser();
        let scalar = match self.value_type() {
            ValueType::Object | ValueType::List if depth == MAX_DEPTH => {
                return Err(invalid!("the JSON nests deeper than {MAX_DEPTH} levels"));
            }
            ValueType::Object => {
                return self.walk(|_, value| shortcut(value).map_or_else(|| value.end(depth + 1, shortcut), Ok));
            }
            ValueType::List => return self.walk(|_, item| item.end(depth + 1, shortcut)),
            ValueType::String => parser.known_str().map(drop),
            _ => parser.next_skip(),
        };
        scalar.map(|()| self.start + parser.current_index()).map_err(|error| self.syntax_error(error))
    }

    /// The end of an object's member that is a list without strings or objects: the last bracket before the
    /// next key or the closing brace. Most of a body is such lists, and this saves parsing them twice.
    fn end_of_numbers(self) -> Option<usize> {
        let json = Some(self.json()).filter(|json| json.starts_with(b"["))?;
        let list = &json[..=memchr::memrchr(b']', &json[..memchr::memchr3(b'"', b'{', b'}', json)?])?];
        let count = |bracket| memchr::memchr_iter(bracket, list).count();
        (count(b'[') == count(b']')).then_some(self.start + list.len())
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
