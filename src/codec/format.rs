//! What a format implements, and what the formats share in reading and writing whole messages.

use foldhash::{HashSet, HashSetExt};
use smallvec::SmallVec;

use super::external::Located;
use super::header::Header;
use super::limits::{check_entries, check_message_size};
use super::plan::{MAP_KEY, MAP_VALUE, Plan};
use super::stored::Stored;
use super::text::string_of;
use super::unread::Schema;
use crate::tensor::{DType, Error, ErrorKind, Result, Tensor, invalid};
use crate::wire::{Fields, Merged};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Response,
}

impl Direction {
    #[inline]
    pub fn pick<T>(self, request: T, response: T) -> T {
        if self == Self::Request { request } else { response }
    }

    /// What a tensor is called in errors.
    pub fn role(self) -> &'static str {
        self.pick("input", "output")
    }

    pub fn name(self) -> &'static str {
        self.pick("request", "response")
    }
}

/// Describes a format's request or response message.
pub struct Envelope {
    pub full_name: &'static str,
    /// The fields of [`Header`] that it has room for.
    pub carries: &'static [&'static str],
    pub typed_by_default: bool,
}

pub type Named<'a> = (&'a str, Tensor<'a>);

/// A request or a response that has been read.
#[derive(Debug, Default)]
pub struct Decoded<'a> {
    pub header: Header,
    pub tensors: SmallVec<[(String, Stored<'a>); 1]>,
}

/// One format. It implements the methods for the messages that it has.
pub trait Format: Sync {
    /// The name of the format's Python package.
    fn name(&self) -> &'static str;

    /// The full name of the message that holds one tensor.
    fn tensor_name(&self) -> Option<&'static str> {
        None
    }

    fn envelope(&self, _direction: Direction) -> Option<&'static Envelope> {
        None
    }

    fn read_tensor<'a>(&self, _message: Merged<'a>) -> Result<Stored<'a>> {
        Err(invalid!("{} has no message for a lone tensor", self.name()))
    }

    /// Like [`Self::read_tensor`], but the elements may lie in another file.
    fn locate_tensor<'a>(&self, message: Merged<'a>) -> Result<Located<'a>> {
        self.read_tensor(message).map(Located::Inline)
    }

    /// The name that a tensor gives itself, empty if it has none.
    fn read_name(&self, _message: Fields) -> Result<String> {
        Ok(String::new())
    }

    fn write_tensor<'a>(&self, _plan: &mut Plan<'a>, _name: &str, _tensor: &'a Tensor, _typed: bool) -> Result<()> {
        Err(invalid!("{} has no message for a lone tensor", self.name()))
    }

    fn read<'a>(&self, direction: Direction, _message: Fields<'a>, _decoded: &mut Decoded<'a>) -> Result<()> {
        Err(invalid!("{} has no {}", self.name(), direction.name()))
    }

    fn write<'a>(&self, _plan: &mut Plan<'a>, message: Outgoing<'_, 'a>) -> Result<()> {
        Err(invalid!("{} has no {}", self.name(), message.direction.name()))
    }
}

/// A request or a response to be written.
#[derive(Clone, Copy)]
pub struct Outgoing<'h, 'a> {
    pub direction: Direction,
    pub header: &'h Header,
    pub tensors: &'a [Named<'a>],
    pub typed: bool,
}

impl dyn Format {
    /// Refuses a header that the format would have to drop.
    pub fn check_header(&self, direction: Direction, header: &Header) -> Result<()> {
        let carried = self.envelope(direction).map_or(&[][..], |envelope| envelope.carries);
        match header.stray_field(carried) {
            Some(field) => Err(invalid!("{} {}s have no field for {field}", self.name(), direction.name())),
            None => Ok(()),
        }
    }

    pub fn plan<'a>(&self, message: Outgoing<'_, 'a>) -> Result<Plan<'a>> {
        check_entries("tensors", message.tensors.len())?;
        let mut plan = Plan::new(message.tensors.len());
        self.write(&mut plan, message)?;
        check_message_size(plan.size()).map(|_| plan)
    }

    pub fn plan_tensor<'a>(&self, name: &str, tensor: &'a Tensor, typed: bool) -> Result<Plan<'a>> {
        let mut plan = Plan::new(1);
        self.write_tensor(&mut plan, name, tensor, typed)?;
        check_message_size(plan.size()).map(|_| plan)
    }
}

pub(super) fn unsupported(format: &dyn Format, dtype: DType) -> Error {
    Error::new(ErrorKind::UnsupportedType, format_args!("{} cannot carry {dtype}", format.name()))
}

pub(super) fn refuse_name(format: &dyn Format, name: &str) -> Result<()> {
    if name.is_empty() { Ok(()) } else { Err(invalid!("{} tensors have no field for name", format.name())) }
}

pub(super) fn unknown_dtype(code: impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::UnsupportedType, format_args!("unknown dtype {code:?}"))
}

/// The key and the value of a map's entry that holds just those, in that order.
#[inline(always)]
pub(super) fn plain_map_entry(mut entry: Fields) -> Option<(String, Fields)> {
    let (key, value) = (entry.take_bytes(MAP_KEY)?, entry.take_message(MAP_VALUE)?);
    Some((String::from_utf8(key.to_vec()).ok().filter(|_| entry.is_empty())?, value))
}

impl<'a> Decoded<'a> {
    pub(super) fn push(&mut self, direction: Direction, name: String, stored: Result<Stored<'a>>) -> Result<()> {
        let stored = stored.map_err(|error| error.in_tensor(direction.role(), &name))?;
        self.push_named((name, stored))
    }

    #[inline(always)]
    pub(super) fn push_named(&mut self, named: (String, Stored<'a>)) -> Result<()> {
        self.tensors.push(named);
        check_entries("tensors", self.tensors.len())
    }

    /// The fast path: reads the leading entries of field `number` with `read_plain`, until that gives `None`.
    /// It accepts only a tensor as writers encode it by default, and is twice as fast as the general reader.
    #[inline(always)]
    pub(super) fn take_plain(
        &mut self,
        fields: &mut Fields<'a>,
        number: u32,
        read_plain: impl Fn(Fields<'a>) -> Option<(String, Stored<'a>)>,
    ) -> Result<()> {
        let mut ahead = *fields;
        while let Some(entry) = ahead.take_message(number)
            && let Some(named) = read_plain(entry)
        {
            self.push_named(named)?;
            *fields = ahead;
        }
        Ok(())
    }

    /// Reads one entry of a `map<string, tensor>`.
    #[inline(never)]
    pub(super) fn push_map_entry(
        &mut self,
        format: &impl Format,
        direction: Direction,
        entry: Fields<'a>,
    ) -> Result<()> {
        let (mut fields, mut name, mut value) = (entry, String::new(), None);
        while let Some(field) = fields.read()? {
            match (field.number, value) {
                (MAP_KEY, _) => name = string_of(&field)?,
                (MAP_VALUE, None) => value = Some(field.message()?.into()),
                (MAP_VALUE, Some(_)) => value = Some(Merged::from(entry).child(MAP_VALUE)),
                _ => {}
            }
        }
        self.push(direction, name, format.read_tensor(value.unwrap_or(Fields::default().into())))
    }

    /// In a map, the last entry with a name replaces the earlier ones.
    pub(super) fn keep_last_of_each_name(
        &mut self,
        schema: &Schema,
        envelope: &Envelope,
        message: Fields,
    ) -> Result<()> {
        if self.repeated_name().is_some() {
            schema.check(envelope.full_name, message.into())?;
            self.drop_replaced();
        }
        Ok(())
    }

    #[cold]
    fn drop_replaced(&mut self) {
        let mut seen = HashSet::with_capacity(self.tensors.len());
        self.tensors.reverse();
        self.tensors.retain(|(name, _)| seen.insert(name.clone()));
        self.tensors.reverse();
    }

    /// For formats that list their tensors: a dict would keep only one of two with the same name.
    pub(super) fn refuse_repeated_names(&self, direction: Direction) -> Result<()> {
        self.repeated_name().map_or(Ok(()), |name| Err(invalid!("{} {name:?} occurs twice", direction.role())))
    }

    fn repeated_name(&self) -> Option<&String> {
        if self.tensors.len() < 2 {
            return None;
        }
        let mut seen = HashSet::with_capacity(self.tensors.len());
        self.tensors.iter().map(|(name, _)| name).find(|name| !seen.insert(*name))
    }
}

impl<'a> Outgoing<'_, 'a> {
    /// Writes the tensors as a `map<string, tensor>`.
    #[inline(always)]
    pub(super) fn write_map(
        &self,
        plan: &mut Plan<'a>,
        number: u32,
        write_value: impl Fn(&mut Plan<'a>, &'a Tensor) -> Result<()>,
    ) -> Result<()> {
        self.for_each(|name, tensor| plan.map_entry(number, name, |plan| write_value(plan, tensor)))
    }

    /// Calls `write` for each tensor in the caller's order, and names the one that fails.
    pub(super) fn for_each(&self, mut write: impl FnMut(&str, &'a Tensor) -> Result<()>) -> Result<()> {
        self.tensors.iter().try_for_each(|(name, tensor)| {
            write(name, tensor).map_err(|error| error.in_tensor(self.direction.role(), name))
        })
    }
}
