//! The typed fields, such as `float_val`, in which formats list elements.

use std::iter;

use crate::tensor::{Class, DType, Result, invalid};
use crate::wire::packed::{self, Narrowing, VarintType, Widening};
use crate::wire::{Field, Fields, Merged, WireType};

#[derive(Debug, PartialEq, Eq)]
pub struct TypedField {
    pub number: u32,
    pub name: &'static str,
    pub value_type: ValueType,
}

impl TypedField {
    fn take_string<'a>(&self, fields: &mut Fields<'a>) -> Option<&'a [u8]> {
        if self.value_type == ValueType::String { fields.take_bytes(self.number) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Float,
    Double,
    Varint(VarintType),
    /// Each occurrence of the field is one element.
    String,
    /// Not repeated: one `bytes` value holds all elements.
    Bytes,
}

impl ValueType {
    pub const INT32: Self = Self::Varint(VarintType::Int32);
    pub const WIDE: Self = Self::Varint(VarintType::Wide);
    pub const BOOL: Self = Self::Varint(VarintType::Bool);

    /// The size of one listed number, where it is fixed.
    pub fn width(self) -> usize {
        match self {
            Self::Float => 4,
            Self::Double => 8,
            _ => 1,
        }
    }
}

/// A format's name for a dtype, and the list that holds its elements.
pub struct TypeMapping<Code> {
    pub dtype: DType,
    pub code: Code,
    pub list: &'static TypedField,
}

impl<Code> TypeMapping<Code> {
    pub const fn new(dtype: DType, code: Code, list: &'static TypedField) -> Self {
        Self { dtype, code, list }
    }
}

/// The range of varints that a dtype accepts. Floats travel as bit patterns, which some writers sign-extend.
pub fn narrowing(dtype: DType, source: VarintType) -> Narrowing {
    let bits = dtype.bits().min(62);
    let (half, all) = (1 << (bits - 1), (1 << bits) - 1);
    let (min, max) = match dtype.class() {
        Class::Bool => (0, 1),
        Class::Signed => (-half, half - 1),
        Class::Float => (-half, all),
        _ => (0, all),
    };
    Narrowing { size: dtype.size(), source, min, max, mask: all as u64 }
}

pub fn widening(dtype: DType) -> Widening {
    Widening { size: dtype.size(), sign_bits: if dtype.class() == Class::Signed { dtype.bits() } else { 64 } }
}

/// The occurrences of one list in a message. They are counted, not collected: reading them walks
/// the message again, so a million unpacked numbers take no memory.
#[derive(Clone, Copy, Debug)]
pub struct Occurrences<'a> {
    pub list: &'static TypedField,
    pub count: usize,
    pub bytes: usize,
    pub last: &'a [u8],
    message: Merged<'a>,
    /// Whether occurrences before these were replaced, as a oneof's are.
    follows_replaced: bool,
}

impl<'a> Occurrences<'a> {
    /// The number of values in the list.
    pub fn count_values(&self) -> Result<usize> {
        let mut count = 0;
        match self.list.value_type {
            ValueType::String => count = self.count,
            ValueType::Varint(_) => self.for_each(|run| {
                count += packed::count(run);
                Ok(())
            })?,
            fixed => count = self.bytes / fixed.width(),
        }
        Ok(count)
    }

    pub fn for_each(&self, mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
        if self.count == 1 {
            return visit(self.last);
        }
        let counts = |field: &Field| {
            field.number == self.list.number && (self.list.value_type == ValueType::String || !field.raw.is_empty())
        };
        let mut skip = 0;
        if self.follows_replaced {
            let mut total = 0_usize;
            self.message.for_each(|field| -> Result<()> {
                total += usize::from(counts(&field));
                Ok(())
            })?;
            skip = total.saturating_sub(self.count);
        }
        self.message.for_each_with_rest(|field, rest| match (counts(&field), skip) {
            (false, _) => Ok(()),
            (true, 0) => {
                visit(field.raw)?;
                iter::from_fn(|| self.list.take_string(rest)).try_for_each(&mut visit)
            }
            (true, _) => {
                skip -= 1;
                Ok(())
            }
        })
    }
}

/// Notes which lists of a tensor hold values, since its dtype may come last.
#[derive(Default)]
pub struct TypedFieldScan<'a> {
    runs: Option<Occurrences<'a>>,
    second_list: Option<&'static TypedField>,
    replaced: bool,
}

impl<'a> TypedFieldScan<'a> {
    /// Notes `field` of `message` if it is one of `lists`, with the strings that follow it in `rest`.
    #[inline]
    pub fn note(
        &mut self,
        lists: &[&'static TypedField],
        message: Merged<'a>,
        field: &Field<'a>,
        rest: &mut Fields<'a>,
    ) -> Result<()> {
        let list = match &mut self.runs {
            Some(runs) if runs.list.number == field.number => runs.list,
            _ => match lists.iter().find(|list| list.number == field.number) {
                Some(list) => list,
                None => return Ok(()),
            },
        };
        let run = match list.value_type {
            ValueType::String | ValueType::Bytes => field.bytes()?,
            ValueType::Varint(_) => field.run(WireType::Varint)?,
            ValueType::Float | ValueType::Double => {
                let run = field.run(if list.value_type == ValueType::Float {
                    WireType::Fixed32
                } else {
                    WireType::Fixed64
                })?;
                if run.len() % list.value_type.width() != 0 {
                    return Err(invalid!("{} ends inside a number: it has {} bytes", list.name, run.len()));
                }
                run
            }
        };
        if list.value_type == ValueType::Bytes {
            self.runs.take_if(|runs| runs.list.number == list.number);
        }
        if run.is_empty() && list.value_type != ValueType::String {
            return Ok(());
        }
        let (mut count, mut bytes, mut last, mut after) = (1, run.len(), run, *rest);
        while let Some(string) = list.take_string(&mut after) {
            (count, bytes, last) = (count + 1, bytes + string.len(), string);
        }
        *rest = after;
        match &mut self.runs {
            Some(runs) if runs.list.number == list.number => {
                (runs.count, runs.bytes, runs.last) = (runs.count + count, runs.bytes + bytes, last);
            }
            Some(_) => self.second_list = Some(list),
            None => {
                let follows_replaced = self.replaced;
                self.runs = Some(Occurrences { list, count, bytes, last, message, follows_replaced });
            }
        }
        Ok(())
    }

    /// Forgets what was noted, because another member of a oneof has taken its place.
    pub fn replace(&mut self) {
        self.replaced |= self.runs.take().is_some();
    }

    /// The name of a list that holds values, if any does.
    pub fn list_in_use(&self) -> Option<&'static str> {
        self.runs.map(|runs| runs.list.name)
    }

    /// The values of a tensor whose elements belong in `expected`.
    #[inline]
    pub fn into_occurrences(self, dtype: DType, expected: &TypedField) -> Result<Option<Occurrences<'a>>> {
        let lists = [self.runs.map(|runs| runs.list), self.second_list];
        match lists.into_iter().flatten().find(|&list| list != expected) {
            None => Ok(self.runs),
            Some(stray) => Err(invalid!("{dtype} data is in {}, but belongs in {}", stray.name, expected.name)),
        }
    }
}
