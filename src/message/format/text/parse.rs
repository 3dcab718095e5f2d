//! Fills a message from text.

use super::tokens::{Tokens, integer};
use crate::message::format::{
    Depth, Quoted, Resolver, Result, checked_input, find_extension, invalid, pack, packed_type, parse_into,
    unknown_type,
};
use crate::message::memory::Rc;
use crate::message::schema::{Field, FieldType, MessageType, Shape, WellKnown};
use crate::message::tree::{Map, Node, Value};

pub struct ParseOptions<'a> {
    pub resolver: &'a dyn Resolver,
    /// Lets a later value replace that of a singular field or a oneof, which is otherwise an error.
    pub overwrites: bool,
    pub allow_unknown_extension: bool,
    pub allow_unknown_field: bool,
    pub allow_field_number: bool,
    pub max_depth: usize,
}

/// Merges `text` into the message.
pub fn parse(node: &Rc<Node>, text: &str, options: &ParseOptions) -> Result<()> {
    let text = checked_input(text)?;
    parse_into(node, |node| {
        let mut parser = Parser { options, tokens: Tokens::new(text) };
        parser.all(node).map_err(|error| parser.tokens.error_before(error))
    })
}

/// An error that has no position yet gets that of the last token that was taken.
struct Parser<'a> {
    options: &'a ParseOptions<'a>,
    tokens: Tokens<'a>,
}

impl Parser<'_> {
    fn all(&mut self, node: &Rc<Node>) -> Result<()> {
        let depth = Depth::new(self.options.max_depth).enter()?;
        while !self.tokens.current.is_empty() {
            self.field(node, depth)?;
            self.separator();
        }
        Ok(())
    }

    fn separator(&mut self) {
        let _ = self.tokens.accept(b',') || self.tokens.accept(b';');
    }

    /// A message between brackets. `field` reads each of its fields.
    fn block(&mut self, depth: Depth, mut field: impl FnMut(&mut Self, Depth) -> Result<()>) -> Result<()> {
        let (close, depth) = (self.tokens.open_message()?, depth.enter()?);
        while !self.tokens.accept(close) {
            if self.tokens.current.is_empty() {
                return Err(invalid!("Expected \"{}\", but the text ends", char::from(close)));
            }
            field(self, depth)?;
            self.separator();
        }
        Ok(())
    }

    fn message(&mut self, node: &Rc<Node>, depth: Depth) -> Result<()> {
        self.block(depth, |parser, depth| parser.field(node, depth))
    }

    /// One value, or if `may_be_list` any number of them in square brackets.
    fn values(&mut self, may_be_list: bool, mut value: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if !(may_be_list && self.tokens.accept(b'[')) {
            return value(self);
        }
        let mut is_first = true;
        while !self.tokens.accept(b']') {
            if !std::mem::take(&mut is_first) {
                self.tokens.expect(b',')?;
            }
            value(self)?;
        }
        Ok(())
    }

    fn field(&mut self, node: &Rc<Node>, depth: Depth) -> Result<()> {
        let field = match self.tokens.accept(b'[') {
            true if node.ty.well_known() == Some(WellKnown::Any) => return self.any(node, depth),
            true => self.extension(node.ty)?,
            false => self.named_field(node.ty)?,
        };
        let Some(field) = field else { return self.skip_contents(depth) };
        if let Some(oneof) = field.oneof.filter(|_| !self.options.overwrites)
            && let Some(other) = node.which_oneof(oneof).filter(|other| other.number != field.number)
        {
            let oneof = &node.ty.oneofs[usize::from(oneof)];
            return Err(invalid!("the oneof {oneof} has both {} and {}", other.name, field.name));
        }
        let colon = if self.tokens.accept(b':') || field.message.is_some() { Ok(()) } else { self.tokens.expect(b':') };
        let parsed = colon.and_then(|()| self.values(!field.is_singular(), |parser| parser.value(node, field, depth)));
        parsed.map_err(|error| error.in_field(&field.name))
    }

    fn named_field(&mut self, ty: &'static MessageType) -> Result<Option<&'static Field>> {
        let name = self.tokens.word()?;
        let number = self.options.allow_field_number.then(|| u32::try_from(integer(name)?).ok()).flatten();
        let field = match number {
            Some(number) => find_extension(self.options.resolver, ty, || ty.field_numbered(number))?,
            None => ty
                .field_named(name.as_bytes())
                .or_else(|| ty.fields().iter().find(|field| field.kind == FieldType::Group && field.text_name == name)),
        };
        if field.is_none() && !self.options.allow_unknown_field {
            return Err(invalid!("Message type \"{}\" has no field named {}", ty.full_name, Quoted(name)));
        }
        Ok(field)
    }

    fn extension(&mut self, ty: &'static MessageType) -> Result<Option<&'static Field>> {
        let name = self.tokens.extension_name()?;
        if !ty.is_extendable() {
            return Err(invalid!("Message type \"{}\" does not have extensions", ty.full_name));
        }
        let field = find_extension(self.options.resolver, ty, || ty.extension_named(&name))?;
        if field.is_none() && !self.options.allow_unknown_extension {
            return Err(invalid!("no imported module extends {} with {}", ty.full_name, Quoted(&name)));
        }
        self.tokens.expect(b']').map(|()| field)
    }

    fn value(&mut self, node: &Rc<Node>, field: &'static Field, depth: Depth) -> Result<()> {
        let is_repeat = field.is_singular() && !self.options.overwrites && node.has(field);
        let repeat =
            || invalid!("Message type \"{}\" should not have multiple \"{}\" fields", node.ty.full_name, field.name);
        match (field.shape, field.message) {
            (Shape::Map, Some(ty)) => {
                // The entry takes the place of its holder, so that its value is at the right depth for the map.
                let entry = Node::empty(ty, node.place());
                self.message(&entry, depth)?;
                let part = |part| entry.scalar(part, |value| value.cloned().unwrap_or_else(|| Value::default_of(part)));
                let (key_field, value_field) = field.entry_fields();
                node.map(field).insert(Map::key_of(part(key_field)), part(value_field));
            }
            (Shape::Repeated, Some(_)) => {
                let list = node.list(field);
                let element = list.new_element()?;
                self.message(&element, depth).map_err(|error| error.at_index(list.len()))?;
                list.push(Value::Node(element));
            }
            (Shape::Repeated, None) => {
                let list = node.list(field);
                list.push(self.tokens.scalar(field).map_err(|error| error.at_index(list.len()))?);
            }
            (_, Some(_)) if is_repeat => return self.tokens.open_message().and_then(|_| Err(repeat())),
            (_, Some(_)) => {
                let child = node.child(field)?;
                child.touch();
                self.message(&child, depth)?;
            }
            (_, None) if is_repeat => return self.tokens.scalar(field).and_then(|_| Err(repeat())),
            (_, None) => node.set(field, self.tokens.scalar(field)?),
        }
        Ok(())
    }

    /// The expanded form, `[prefix/type] { ... }`.
    fn any(&mut self, node: &Node, depth: Depth) -> Result<()> {
        let url = self.tokens.type_url()?;
        self.tokens.expect(b']')?;
        let is_escape =
            |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if url.find('/').is_none_or(|slash| slash == 0) || !url.split('%').skip(1).all(is_escape) {
            return Err(invalid!("Expected a URL such as type.googleapis.com/package.Type, got {}", Quoted(&url)));
        }
        let ty = packed_type(self.options.resolver, &url)?.ok_or_else(|| unknown_type(&url))?;
        let payload = Node::new(ty, Default::default());
        self.tokens.accept(b':');
        self.message(&payload, depth)?;
        pack(node, &url, &payload)
    }

    /// What follows the name of an unknown field.
    fn skip_contents(&mut self, depth: Depth) -> Result<()> {
        let has_colon = self.tokens.accept(b':');
        self.values(true, |parser| {
            if has_colon && !matches!(parser.tokens.current, "{" | "<") {
                return parser.tokens.skip_scalar();
            }
            parser.block(depth, Self::skip_field)
        })
    }

    fn skip_field(&mut self, depth: Depth) -> Result<()> {
        if self.tokens.accept(b'[') {
            self.tokens.type_url()?;
            self.tokens.expect(b']')?;
        } else {
            self.tokens.word()?;
        }
        self.skip_contents(depth)
    }
}
