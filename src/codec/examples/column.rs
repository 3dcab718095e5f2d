//! One feature's values in all rows, and the rules by which a value may join them.

use std::fmt;
use std::ops::Range;

use crate::schema::tfserving::fields::feature;
use crate::tensor::{DType, Error, Result, invalid};
use crate::wire::WireType;

/// The three lists that a feature can hold, by their field numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum FeatureType {
    Bytes = feature::BYTES_LIST,
    Float = feature::FLOAT_LIST,
    Int64 = feature::INT64_LIST,
}

impl FeatureType {
    pub(super) fn in_field(number: u32) -> Option<Self> {
        [Self::Bytes, Self::Float, Self::Int64].into_iter().find(|&list| list as u32 == number)
    }

    /// That of a value which is not packed.
    pub(super) fn wire_type(self) -> WireType {
        match self {
            Self::Bytes => WireType::Len,
            Self::Float => WireType::Fixed32,
            Self::Int64 => WireType::Varint,
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Bytes => DType::String,
            Self::Float => DType::Float32,
            Self::Int64 => DType::Int64,
        }
    }
}

impl fmt::Display for FeatureType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bytes => "strings",
            Self::Float => "floats",
            Self::Int64 => "integers",
        })
    }
}

/// A row that has the feature. Its values follow those of the cell before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cell {
    row: usize,
    end: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Column<'a> {
    pub name: String,
    /// `None` as long as no value has shown it.
    pub feature_type: Option<FeatureType>,
    /// Little-endian, of the feature's type.
    pub numbers: Vec<u8>,
    pub strings: Vec<&'a [u8]>,
    /// The first `even_rows` rows have `even_width` values each. In most columns, that is all of them.
    even_rows: usize,
    even_width: usize,
    /// The later rows.
    cells: Vec<Cell>,
}

impl<'a> Column<'a> {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// The number of values in all rows.
    #[inline]
    pub fn count(&self) -> usize {
        match self.feature_type {
            Some(FeatureType::Int64) => self.numbers.len() / 8,
            Some(FeatureType::Float) => self.numbers.len() / 4,
            _ => self.strings.len(),
        }
    }

    /// One more than the last row that has the feature.
    pub(super) fn end(&self) -> usize {
        self.cells.last().map_or(self.even_rows, |cell| cell.row + 1)
    }

    /// Each of `rows` that has the feature, with the range of its values.
    pub fn rows(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let width = self.even_width;
        let even = (rows.start..rows.end.min(self.even_rows)).map(move |row| (row, row * width..(row + 1) * width));
        let (before, cells) = self.cells.split_at(self.cells.partition_point(|cell| cell.row < rows.start));
        let mut start = before.last().map_or(self.even_rows * width, |cell| cell.end);
        let cells = cells.iter().take_while(move |cell| cell.row < rows.end);
        even.chain(cells.map(move |cell| (cell.row, std::mem::replace(&mut start, cell.end)..cell.end)))
    }

    /// The number of values in a row, if each of the first `rows` has the feature and they all agree.
    pub fn width(&self, rows: usize) -> Option<usize> {
        (1..=self.even_rows).contains(&rows).then_some(self.even_width)
    }

    /// Gives `row` the values that were pushed since the last row. Rows ascend.
    #[inline]
    pub fn end_row(&mut self, row: usize) {
        let end = self.count();
        if row == 0 {
            self.even_width = end;
        }
        if row == self.even_rows && end == (row + 1) * self.even_width {
            self.even_rows += 1;
        } else {
            self.cells.push(Cell { row, end });
        }
    }

    /// Shares out all values evenly among `rows` rows, in a column that has none so far.
    pub fn end_rows(&mut self, rows: usize) {
        (self.even_rows, self.even_width) = (rows, self.count().checked_div(rows).unwrap_or(0));
    }

    #[inline]
    pub fn push_strings(&mut self, strings: &[&'a [u8]]) -> Result<()> {
        self.admit(FeatureType::Bytes)?;
        self.strings.extend_from_slice(strings);
        Ok(())
    }

    /// Appends little-endian numbers of `dtype`, which is int64, float32 or float64. Integers and
    /// floats together make floats.
    #[inline(always)]
    pub fn push_numbers(&mut self, dtype: DType, numbers: &[u8]) -> Result<()> {
        match (dtype, self.feature_type) {
            (DType::Int64, Some(FeatureType::Float)) => {
                for &integer in numbers.as_chunks().0 {
                    self.numbers.extend(exact_float(i64::from_le_bytes(integer))?.to_le_bytes());
                }
            }
            (DType::Int64 | DType::Float32, _) => {
                self.admit(if dtype == DType::Int64 { FeatureType::Int64 } else { FeatureType::Float })?;
                self.numbers.extend_from_slice(numbers);
            }
            (DType::Float64, _) => {
                self.admit(FeatureType::Float)?;
                self.numbers.reserve(numbers.len() / 2);
                for &double in numbers.as_chunks().0 {
                    self.numbers.extend(nearest_float(f64::from_le_bytes(double))?.to_le_bytes());
                }
            }
            _ => return Err(invalid!("an Example cannot hold {dtype}")),
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, wanted: FeatureType) -> Result<()> {
        match *self.feature_type.get_or_insert(wanted) {
            found if found == wanted => Ok(()),
            FeatureType::Int64 if wanted == FeatureType::Float => self.turn_into_floats(),
            found => Err(invalid!("{wanted} cannot follow {found}: a feature has one type")),
        }
    }

    #[cold]
    fn turn_into_floats(&mut self) -> Result<()> {
        let mut floats = Vec::with_capacity(self.numbers.len() / 2);
        for (index, &integer) in self.numbers.as_chunks().0.iter().enumerate() {
            let locate = |error: Error| match self.rows(0..self.end()).find(|(_, values)| values.contains(&index)) {
                Some((row, _)) => invalid!("in row {row}, {error}"),
                None => error,
            };
            floats.extend(exact_float(i64::from_le_bytes(integer)).map_err(locate)?.to_le_bytes());
        }
        (self.feature_type, self.numbers) = (Some(FeatureType::Float), floats);
        Ok(())
    }

    /// Says which value failed, as in `feature "x", row 3: ...`.
    #[cold]
    pub fn locate(&self, error: Error, row: usize) -> Error {
        error.within(format_args!("feature {:?}, row {row}", self.name))
    }
}

#[inline]
fn exact_float(integer: i64) -> Result<f32> {
    match integer as f32 {
        float if float as i128 == i128::from(integer) => Ok(float),
        _ => Err(invalid!("{integer} is among floats, and float32 would round it")),
    }
}

#[inline]
fn nearest_float(double: f64) -> Result<f32> {
    match double as f32 {
        float if float.is_infinite() && double.is_finite() => Err(invalid!("{double:e} does not fit float32")),
        float => Ok(float),
    }
}
