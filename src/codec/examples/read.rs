//! Reads serialized Examples into columns, merging what occurs twice as protobuf does.

use foldhash::{HashMap, HashSet};

use super::column::{Column, FeatureType};
use crate::codec::limits::check_entries;
use crate::codec::plan::{MAP_KEY, MAP_VALUE};
use crate::codec::stored::STRING_OVERHEAD;
use crate::codec::typed_field::narrowing;
use crate::schema::tfserving::fields::{bytes_list::VALUE, example, features};
use crate::tensor::{DType, Error, ErrorKind, Result, invalid};
use crate::wire::packed::{self, Kernel, VarintType};
use crate::wire::{Fields, Output, delimited_key, varint};

/// What an ndarray takes beside its elements, with the pointer to it.
const ARRAY_OVERHEAD: usize = 120;
/// From this many bytes of varints on, a kernel beats a plain loop.
const LONG_RUN: usize = 128;

/// One column for each feature that occurs, and is among `wanted` if that is given. `max_bytes`
/// limits what the columns will take as arrays.
pub fn read_examples<'a>(rows: &[&'a [u8]], wanted: Option<&[String]>, max_bytes: usize) -> Result<Vec<Column<'a>>> {
    let mut reader = Reader {
        wanted: wanted.map(|names| names.iter().map(String::as_str).collect()),
        allowance: Allowance { left: max_bytes, max_bytes },
        ..Reader::default()
    };
    for (row, message) in rows.iter().enumerate() {
        reader.read_row(row, Fields::new(message))?;
    }
    let Reader { features, mut allowance, .. } = reader;
    let columns: Vec<_> = features.into_iter().filter(|found| found.is_wanted).map(|found| found.column).collect();
    let ragged = columns.iter().filter(|column| column.width(rows.len()).is_none()).count();
    allowance.take(ragged.saturating_mul(rows.len() * ARRAY_OVERHEAD))?;
    Ok(columns)
}

#[derive(Default)]
struct Allowance {
    left: usize,
    max_bytes: usize,
}

impl Allowance {
    #[inline]
    fn take(&mut self, bytes: usize) -> Result<()> {
        let limit = self.max_bytes;
        let refuse = || Error::new(ErrorKind::TooLarge, format_args!("the decoded size is above max_bytes ({limit})"));
        self.left = self.left.checked_sub(bytes).ok_or_else(refuse)?;
        Ok(())
    }
}

#[derive(Default)]
struct Reader<'a, 'w> {
    wanted: Option<HashSet<&'w str>>,
    allowance: Allowance,
    features: Vec<Feature<'a>>,
    by_name: HashMap<&'a [u8], usize>,
    /// The feature that was read last.
    previous: usize,
    /// The features of the row being read.
    in_row: Vec<usize>,
}

#[derive(Default)]
struct Feature<'a> {
    column: Column<'a>,
    is_wanted: bool,
    /// The feature that came next the last time. Rows mostly keep one order, which saves hashing.
    successor: usize,
    is_in_row: bool,
    /// The type in the row being read, which a later occurrence may still replace.
    row_type: Option<FeatureType>,
    /// The lengths of the column's `numbers` and `strings` before that row.
    row_start: (usize, usize),
}

impl<'a> Reader<'a, '_> {
    fn read_row(&mut self, row: usize, message: Fields<'a>) -> Result<()> {
        let read = message.for_each(example::FEATURES, |field| {
            let mut entries = field.message()?;
            while let Some(entry) = entries.take_message(features::FEATURE) {
                self.read_entry(entry)?;
            }
            entries.for_each(features::FEATURE, |entry| self.read_any_entry(entry.message()?))
        });
        read.map_err(|error| error.within(format_args!("row {row}")))?;
        self.in_row.drain(..).try_for_each(|index| self.features[index].end_row(row))
    }

    #[inline]
    fn read_entry(&mut self, entry: Fields<'a>) -> Result<()> {
        let Some((name, found, run)) = plain_entry(entry) else { return self.read_any_entry(entry) };
        let index = self.enter(name)?;
        let feature = &mut self.features[index];
        feature.row_type = Some(found);
        feature.push(found, run, &mut self.allowance).map_err(|error| error.in_tensor("feature", &feature.column.name))
    }

    #[inline(never)]
    fn read_any_entry(&mut self, entry: Fields<'a>) -> Result<()> {
        let (mut fields, mut name, mut value, mut values) = (entry, &[][..], Fields::default(), 0);
        while let Some(field) = fields.read()? {
            match field.number {
                MAP_KEY => name = as_name(field.bytes()?)?.as_bytes(),
                MAP_VALUE => (value, values) = (field.message()?, values + 1),
                _ => {}
            }
        }
        let index = self.enter(name)?;
        let (feature, allowance) = (&mut self.features[index], &mut self.allowance);
        match values {
            ..=1 => feature.merge(value, allowance),
            _ => entry.for_each(MAP_VALUE, |value| feature.merge(value.message()?, allowance)),
        }
        .map_err(|error| error.in_tensor("feature", &feature.column.name))
    }

    /// Finds the feature of an entry, which replaces any earlier one in the row.
    #[inline(always)]
    fn enter(&mut self, name: &'a [u8]) -> Result<usize> {
        let guess = self.features.get(self.previous).map(|previous| previous.successor);
        let index = match guess.filter(|&guess| self.features[guess].column.name.as_bytes() == name) {
            Some(index) => index,
            None => self.look_up(name)?,
        };
        self.previous = index;
        let feature = &mut self.features[index];
        if std::mem::replace(&mut feature.is_in_row, true) {
            feature.restart_row(None);
        } else {
            self.in_row.push(index);
        }
        Ok(index)
    }

    fn look_up(&mut self, name: &'a [u8]) -> Result<usize> {
        let index = *self.by_name.entry(name).or_insert(self.features.len());
        if index == self.features.len() {
            check_entries("features", index + 1)?;
            let name = as_name(name)?.to_owned();
            let is_wanted = self.wanted.as_ref().is_none_or(|wanted| wanted.contains(&*name));
            self.features.push(Feature { column: Column::new(name), is_wanted, ..Feature::default() });
        }
        self.features[self.previous].successor = index;
        Ok(index)
    }
}

fn as_name(key: &[u8]) -> Result<&str> {
    str::from_utf8(key).map_err(|_| invalid!("a feature's name is not valid UTF-8"))
}

/// The fast path, for a short entry whose list is one field: packed numbers, or a lone string.
fn plain_entry(mut entry: Fields<'_>) -> Option<(&[u8], FeatureType, &[u8])> {
    let name = entry.take_bytes(MAP_KEY)?;
    let (&head, run) = entry.wire_data()?.split_first_chunk::<6>()?;
    let found = FeatureType::in_field((head[2] >> 3).into())?;
    let len = u8::try_from(run.len()).ok().filter(|&len| len < 0x80 - 4)?;
    let expected = [delimited_key(MAP_VALUE), len + 4, delimited_key(found as u32), len + 2, delimited_key(VALUE), len];
    (head == expected).then_some((name, found, run))
}

impl<'a> Feature<'a> {
    #[inline]
    fn restart_row(&mut self, row_type: Option<FeatureType>) {
        self.row_type = row_type;
        self.column.numbers.truncate(self.row_start.0);
        self.column.strings.truncate(self.row_start.1);
    }

    /// Reads one occurrence of the row's `Feature`. A list joins one of its type, and replaces any other.
    fn merge(&mut self, mut message: Fields<'a>, allowance: &mut Allowance) -> Result<()> {
        while let Some(field) = message.read()? {
            let Some(found) = FeatureType::in_field(field.number) else { continue };
            if self.row_type.replace(found).is_some_and(|earlier| earlier != found) {
                self.restart_row(Some(found));
            }
            field.message()?.for_each(VALUE, |field| self.push(found, field.run(found.wire_type())?, allowance))?;
        }
        Ok(())
    }

    /// `run` is one field of a list.
    #[inline(always)]
    fn push(&mut self, found: FeatureType, run: &'a [u8], allowance: &mut Allowance) -> Result<()> {
        match found {
            FeatureType::Bytes => self.push_string(run, allowance),
            FeatureType::Float => self.push_floats(run, allowance),
            FeatureType::Int64 => self.push_integers(run, allowance),
        }
    }

    #[inline(always)]
    fn push_string(&mut self, string: &'a [u8], allowance: &mut Allowance) -> Result<()> {
        if self.is_wanted {
            allowance.take(DType::String.size() + STRING_OVERHEAD + string.len())?;
            self.column.strings.push(string);
        }
        Ok(())
    }

    #[inline(always)]
    fn push_floats(&mut self, run: &[u8], allowance: &mut Allowance) -> Result<()> {
        if !run.len().is_multiple_of(size_of::<f32>()) {
            return Err(invalid!("float_list ends inside a number: it has {} bytes", run.len()));
        }
        if self.is_wanted {
            allowance.take(run.len())?;
            match <&[u8; 4]>::try_from(run) {
                Ok(float) => self.column.numbers.extend_from_slice(float),
                Err(_) => self.column.numbers.extend_from_slice(run),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_integers(&mut self, mut run: &[u8], allowance: &mut Allowance) -> Result<()> {
        if self.is_wanted && run.len() >= LONG_RUN {
            let (size, rule) = (packed::count(run) * size_of::<i64>(), narrowing(DType::Int64, VarintType::Wide));
            allowance.take(size)?;
            // On failure, the loop below names the fault.
            if Output::append_to(&mut self.column.numbers, size, |out| Kernel::best().decode(run, &rule, out)).is_ok() {
                return Ok(());
            }
        }
        while !run.is_empty() {
            let integer = varint::read(&mut run)?;
            if self.is_wanted {
                allowance.take(size_of::<i64>())?;
                self.column.numbers.extend_from_slice(&integer.to_le_bytes());
            }
        }
        Ok(())
    }

    /// A `Feature` with no list counts as missing, as in TensorFlow.
    #[inline]
    fn end_row(&mut self, row: usize) -> Result<()> {
        self.is_in_row = false;
        let (Some(found), true) = (self.row_type.take(), self.is_wanted) else { return Ok(()) };
        let column = &mut self.column;
        match *column.feature_type.get_or_insert(found) {
            expected if expected == found => column.end_row(row),
            expected => return Err(column.locate(invalid!("it holds {found}, but earlier rows hold {expected}"), row)),
        }
        self.row_start = (column.numbers.len(), column.strings.len());
        Ok(())
    }
}
