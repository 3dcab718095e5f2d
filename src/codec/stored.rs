//! A tensor that has been parsed but not copied: its dtype, its shape, and where its elements lie in the message.

use super::typed_field::{Occurrences, TypedField, ValueType, narrowing};
use crate::tensor::{DType, Described, Dims, Error, ErrorKind, FewDims, Result, Shape, bits, element_count, invalid};
use crate::wire::packed::{Kernel, PackedError, VarintType};
use crate::wire::{Full, Output, varint};

/// What a `bytes` object takes beside its contents. A short string is mostly this.
pub(super) const STRING_OVERHEAD: usize = 33;

#[derive(Debug)]
pub struct Stored<'a> {
    pub dtype: DType,
    pub shape: Shape,
    pub count: usize,
    /// The name of the field that holds the elements.
    pub field: &'static str,
    /// Whether that field is a typed list.
    pub typed: bool,
    layout: Layout<'a>,
}

#[derive(Debug)]
enum Layout<'a> {
    /// The array's own bytes.
    Dense(&'a [u8]),
    /// Sub-byte elements as one bit stream.
    Bits(&'a [u8]),
    /// Boxed, to keep the common layouts small.
    Listed(Box<Occurrences<'a>>, ListRule),
    /// Zeros, or empty strings.
    Blank,
    Strings(&'a [u8], StringLayout),
}

/// How the length of a list relates to the shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListRule {
    Exact,
    /// The last value of a short list repeats; an empty list means zeros.
    Fill,
    /// Each value is one byte of a bit stream.
    PackedBytes,
}

#[derive(Clone, Copy, Debug)]
pub enum StringLayout {
    /// A varint length for each string, then all their bytes.
    LengthsFirst,
    /// Each string after its own 32-bit length.
    LengthPrefixed,
}

impl<'a> Stored<'a> {
    #[inline(always)]
    fn new(dtype: DType, dims: Dims, field: &'static str, typed: bool, layout: Layout<'a>) -> Result<Self> {
        let shape = dims.into_shape()?;
        Ok(Self { dtype, count: element_count(dtype, &shape)?, shape, field, typed, layout })
    }

    /// Numbers whose bytes are those of the array.
    pub fn dense(dtype: DType, dims: Dims, field: &'static str, bytes: &'a [u8]) -> Result<Self> {
        let stored = Self::new(dtype, dims, field, false, Layout::Dense(bytes))?;
        stored.expect("bytes", stored.count * dtype.size(), bytes.len())?;
        Ok(stored)
    }

    /// The fast path of [`Self::dense`], for a tensor of numbers that is not empty and has up to four dimensions.
    /// Anything else, valid or not, gives `None` and is left to the general reader.
    #[inline(always)]
    pub(super) fn plain(dtype: DType, dims: FewDims, field: &'static str, bytes: &'a [u8]) -> Option<Self> {
        let count = dims.count;
        let fits = count > 0 && count.checked_mul(dtype.size()) == Some(bytes.len());
        let shape = Shape::from_buf_and_len(dims.sizes, dims.rank);
        (fits && dtype != DType::String && !dtype.is_sub_byte()).then(|| Self {
            dtype,
            shape,
            count,
            field,
            typed: false,
            layout: Layout::Dense(bytes),
        })
    }

    /// Like [`Self::dense`], but with sub-byte elements packed.
    pub fn packed(dtype: DType, dims: Dims, field: &'static str, bytes: &'a [u8]) -> Result<Self> {
        if !dtype.is_sub_byte() {
            return Self::dense(dtype, dims, field, bytes);
        }
        let stored = Self::new(dtype, dims, field, false, Layout::Bits(bytes))?;
        stored.expect("bytes", bits::packed_len(dtype, stored.count), bytes.len())?;
        Ok(stored)
    }

    pub fn strings(dims: Dims, field: &'static str, bytes: &'a [u8], layout: StringLayout) -> Result<Self> {
        let stored = Self::new(DType::String, dims, field, false, Layout::Strings(bytes, layout))?;
        if stored.count > bytes.len() {
            return Err(stored.strings_end_early());
        }
        Ok(stored)
    }

    #[inline]
    pub fn listed(
        dtype: DType,
        dims: Dims,
        list: &TypedField,
        runs: Option<Occurrences<'a>>,
        rule: ListRule,
    ) -> Result<Self> {
        let mut stored = Self::new(dtype, dims, list.name, true, Layout::Blank)?;
        let wanted = stored.listed_values(rule);
        let found = match (&runs, list.value_type) {
            (None, _) => 0,
            (Some(runs), ValueType::String) => runs.count,
            // Decoding counts varints anyway. Only a list that is surely too short is counted now.
            (Some(runs), ValueType::Varint(_)) if runs.bytes >= wanted && wanted > 0 => wanted,
            (Some(runs), ValueType::Varint(_)) => runs.count_values()?.max(1),
            (Some(runs), _) if runs.bytes % dtype.size() != 0 => {
                let parts = runs.bytes / list.value_type.width();
                return Err(invalid!(
                    "{dtype} needs real and imaginary pairs, but {} has an odd count: {parts}",
                    list.name
                ));
            }
            (Some(runs), _) => runs.bytes / dtype.size(),
        };
        if found > wanted || rule != ListRule::Fill {
            stored.expect("values", wanted, found)?;
        }
        stored.layout = match runs {
            None if wanted == 0 && dtype != DType::String => Layout::Dense(&[]),
            None => Layout::Blank,
            Some(runs) => match list.value_type {
                ValueType::Float | ValueType::Double | ValueType::Bytes if runs.count == 1 && found == wanted => {
                    Layout::Dense(runs.last)
                }
                _ => Layout::Listed(Box::new(runs), rule),
            },
        };
        Ok(stored)
    }

    fn listed_values(&self, rule: ListRule) -> usize {
        if rule == ListRule::PackedBytes { bits::packed_len(self.dtype, self.count) } else { self.count }
    }

    #[inline]
    fn expect(&self, unit: &str, wanted: usize, found: usize) -> Result<()> {
        if wanted == found { Ok(()) } else { Err(self.miscounted(unit, wanted, found)) }
    }

    #[cold]
    fn miscounted(&self, unit: &str, wanted: usize, found: usize) -> Error {
        invalid!("{} needs {wanted} {unit} of {}, got {found}", self.described(), self.field)
    }

    pub fn described(&self) -> Described<'_> {
        Described(self.dtype, &self.shape)
    }

    /// The bytes that the array takes, with its strings. A string that is repeated to fill the shape counts each time.
    #[inline]
    pub fn decoded_size(&self) -> usize {
        let contents = match &self.layout {
            Layout::Strings(bytes, _) => bytes.len() + self.count * STRING_OVERHEAD,
            Layout::Listed(runs, _) if self.dtype == DType::String => {
                let filled = runs.last.len().saturating_mul(self.count - runs.count);
                filled.saturating_add(runs.bytes + runs.count * STRING_OVERHEAD)
            }
            _ => 0,
        };
        (self.count * self.dtype.size()).saturating_add(contents)
    }

    /// The bytes that the elements take in the message.
    pub fn stored_size(&self) -> usize {
        match &self.layout {
            Layout::Dense(bytes) | Layout::Bits(bytes) | Layout::Strings(bytes, _) => bytes.len(),
            Layout::Listed(runs, _) => runs.bytes,
            Layout::Blank => 0,
        }
    }

    /// The array's own bytes, if the message holds them. Call [`Self::check_view`] before using them.
    #[inline]
    pub fn view(&self) -> Option<&'a [u8]> {
        match self.layout {
            Layout::Dense(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The bytes that an array can use where they lie, or `None` if it needs a copy.
    #[inline]
    pub fn usable_view(&self, aligned: bool) -> Option<&'a [u8]> {
        let is_aligned = |view: &[u8]| view.as_ptr().addr().is_multiple_of(self.dtype.part_size());
        self.view().filter(|view| !view.is_empty() && (!aligned || is_aligned(view)))
    }

    /// Refuses bool bytes that numpy would treat inconsistently. Other types are not read.
    #[inline]
    pub fn check_view(&self) -> Result<()> {
        match self.layout {
            Layout::Dense(bytes) if self.dtype == DType::Bool => match bytes.iter().fold(0, |max, &byte| max.max(byte))
            {
                0 | 1 => Ok(()),
                byte => Err(invalid!("a bool byte of {} is {byte}, which is neither 0 nor 1", self.field)),
            },
            _ => Ok(()),
        }
    }

    /// Fills `out`, which has the size of the array, with numeric elements.
    pub fn write(&self, out: &mut Output) -> Result<()> {
        match &self.layout {
            Layout::Dense(bytes) => {
                self.check_view()?;
                out.put(bytes)?;
            }
            Layout::Bits(stream) => bits::unpack(self.dtype, stream, out)?,
            Layout::Listed(runs, ListRule::PackedBytes) => {
                let mut stream = Vec::new();
                // Writers differ on whether these bytes are signed, just as for a float's bit pattern.
                Output::append_to(&mut stream, self.listed_values(ListRule::PackedBytes), |stream| {
                    self.write_varints(runs, DType::Float8E5M2, VarintType::Int32, ListRule::PackedBytes, stream)
                })?;
                bits::unpack(self.dtype, &stream, out)?;
            }
            Layout::Listed(runs, rule) => {
                match runs.list.value_type {
                    ValueType::Varint(source) => self.write_varints(runs, self.dtype, source, *rule, out)?,
                    _ => runs.for_each(|run| Ok(out.put(run)?))?,
                }
                if *rule == ListRule::Fill {
                    out.repeat_last(self.dtype.size());
                }
            }
            Layout::Blank => out.repeat_last(self.dtype.size()),
            Layout::Strings(..) => {}
        }
        if out.remaining() == 0 { Ok(()) } else { Err(Full.into()) }
    }

    fn write_varints(
        &self,
        runs: &Occurrences,
        element: DType,
        source: VarintType,
        rule: ListRule,
        out: &mut Output,
    ) -> Result<()> {
        let (kernel, narrowing) = (Kernel::best(), narrowing(element, source));
        let miscounted = || match self.expect("values", self.listed_values(rule), runs.count_values()?) {
            Ok(()) => Err(Error::from(Full)),
            error => error,
        };
        runs.for_each(|run| match kernel.decode(run, &narrowing, out) {
            Ok(()) => Ok(()),
            Err(PackedError::TooMany) => miscounted(),
            Err(PackedError::Wire(error)) => Err(invalid!("{}: {error}", self.field)),
            Err(PackedError::OutOfRange(value)) => {
                Err(invalid!("{value} in {} does not fit {}", self.field, self.dtype))
            }
        })?;
        if out.remaining() > 0 && rule != ListRule::Fill { miscounted() } else { Ok(()) }
    }

    /// Gives each string with the number of consecutive elements that it fills: `count` in all.
    pub fn for_each_string(&self, mut visit: impl FnMut(&'a [u8], usize) -> Result<()>) -> Result<()> {
        let mut left = self.count;
        let mut visit = |string, times| {
            left = left.checked_sub(times).ok_or(Full)?;
            visit(string, times)
        };
        match self.layout {
            Layout::Listed(ref runs, _) => {
                runs.for_each(|string| visit(string, 1))?;
                visit(runs.last, self.count - runs.count)?;
            }
            Layout::Strings(bytes, layout) => self.split_strings(bytes, layout, |string| visit(string, 1))?,
            _ => visit(&[], self.count)?,
        }
        if left == 0 { Ok(()) } else { Err(Full.into()) }
    }

    fn split_strings(
        &self,
        bytes: &'a [u8],
        layout: StringLayout,
        mut visit: impl FnMut(&'a [u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut lengths, mut rest) = (bytes, bytes);
        if let StringLayout::LengthsFirst = layout {
            (0..self.count)
                .try_for_each(|_| varint::read(&mut rest).map(drop))
                .map_err(|_| self.strings_end_early())?;
        }
        for _ in 0..self.count {
            let len = match layout {
                StringLayout::LengthsFirst => varint::read(&mut lengths).ok(),
                StringLayout::LengthPrefixed => {
                    rest.split_off(..4).and_then(|len| len.try_into().ok()).map(|len| u32::from_le_bytes(len).into())
                }
            };
            let string = len.and_then(|len| rest.split_off(..usize::try_from(len).ok()?));
            visit(string.ok_or_else(|| self.strings_end_early())?)?;
        }
        if !rest.is_empty() {
            return Err(invalid!("{} has {} bytes left over after {}", self.field, rest.len(), self.described()));
        }
        Ok(())
    }

    fn strings_end_early(&self) -> Error {
        invalid!("{} ends before the last string of {}", self.field, self.described())
    }
}

/// Checks the size that `tensors` will have as arrays, and returns it. `option` names the limit.
pub fn check_size<'s>(tensors: impl IntoIterator<Item = &'s Stored<'s>>, limit: usize, option: &str) -> Result<usize> {
    let size = tensors.into_iter().fold(0, |size: usize, stored| size.saturating_add(stored.decoded_size()));
    if size > limit {
        let message = format_args!("the decoded size, {size} bytes, is above {option} ({limit})");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(size)
}
