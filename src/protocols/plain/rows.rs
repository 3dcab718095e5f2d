//! Makes one input's array from what was sent: gives it the declared rank, and fills the rows that are null.

use bytes::Bytes;

use crate::json::{Allowance, Column, Guess, Value};
use crate::scheduler::{Spec, shape_fits};
use crate::tensor::{Array, Class, DType, Data, MAX_RANK, Shape, invalid};
use crate::transport::{Result, Status};

fn declared_dims(spec: Option<&Spec>) -> Option<&[Option<usize>]> {
    spec?.shape.as_deref()
}

/// Whether a value of this rank stands for a single row. A list for a declared `[None, 1]` is a column instead.
pub fn is_one_row(spec: Option<&Spec>, rank: usize) -> bool {
    declared_dims(spec).is_some_and(|dims| rank + 1 == dims.len() && dims != [None, Some(1)])
}

/// Makes a row of a lone value or of a row's list, if that gives the declared shape.
fn fit(spec: Option<&Spec>, shape: Shape) -> Shape {
    let Some(dims) = declared_dims(spec) else { return shape };
    let fitted: Shape = match shape[..] {
        [] => dims.iter().map(|_| 1).collect(),
        [len, ..] if len > 0 && is_one_row(spec, shape.len()) => [1].into_iter().chain(shape.iter().copied()).collect(),
        _ => return shape,
    };
    if shape_fits(dims, &fitted) { fitted } else { shape }
}

/// As [`fit`], for a form's repeated name. That gives rows, unless the declared size of a row says otherwise.
pub fn fit_rows(spec: Option<&Spec>, shape: Shape) -> Shape {
    let is_open = declared_dims(spec).is_some_and(|dims| dims.starts_with(&[None, None]));
    if is_open && shape.first().is_some_and(|&rows| rows > 1) { shape } else { fit(spec, shape) }
}

/// The shape of so many rows. One value is also all of an input that has no dimension for rows.
pub fn stack(spec: Option<&Spec>, count: usize, row: Shape) -> Shape {
    match declared_dims(spec) {
        Some(dims) if count == 1 && dims.first() != Some(&None) && shape_fits(dims, &row) => row,
        _ => [count].into_iter().chain(row).collect(),
    }
}

fn new_column(spec: Option<&Spec>, guess: Guess) -> Column {
    Column::declared_or(spec.and_then(|spec| spec.dtype), || guess.dtype_with_nan()).with_null_as_nan()
}

pub fn read_whole(
    name: &str,
    spec: Option<&Spec>,
    guess: Guess,
    value: Value,
    allowance: &mut Allowance,
) -> Result<Array> {
    let mut column = new_column(spec, guess);
    let shape = column.push(name, value, allowance)?;
    Ok(column.into_array(fit(spec, shape))?)
}

/// An input whose rows come one by one.
pub struct Rows<'a> {
    name: &'a str,
    spec: Option<&'a Spec>,
    column: Column,
    /// The first row that has a value, and its shape.
    first: Option<(usize, Shape)>,
    /// The rows in the column.
    filled: usize,
    /// Those, and the null ones after them.
    seen: usize,
}

impl<'a> Rows<'a> {
    pub fn new(name: &'a str, spec: Option<&'a Spec>, guess: Guess) -> Self {
        Self { name, spec, column: new_column(spec, guess), first: None, filled: 0, seen: 0 }
    }

    fn is_optional(&self) -> bool {
        self.spec.is_some_and(|spec| spec.optional)
    }

    fn default(&self) -> Option<&'a Array> {
        self.spec?.default.as_ref()
    }

    fn is_float(&self) -> bool {
        self.column.dtype().class() == Class::Float
    }

    /// Rows come in order. Those that are skipped count as missing.
    pub fn push(&mut self, row: usize, value: Value, allowance: &mut Allowance) -> Result<()> {
        self.check_none_missing_before(row)?;
        self.seen = row + 1;
        let (name, dtype) = (self.name, self.column.dtype());
        if value.is_null() {
            let is_allowed = self.is_optional() || self.is_float();
            let refusal = || invalid!("row {row}: input {name:?}: expected {dtype}, got null").into();
            return is_allowed.then_some(()).ok_or_else(refusal);
        }
        let in_row = |failure: Status| Status::new(failure.code(), format!("row {row}: {}", failure.message()));
        if self.first.is_none() && row > 0 {
            // The rows before this one are filled first, and need its shape.
            self.first = Some((row, Column::new(dtype).push(name, value, allowance).map_err(in_row)?));
        }
        self.fill_to(row, allowance)?;
        let shape = self.column.push(name, value, allowance).map_err(in_row)?;
        self.filled += 1;
        match self.first.get_or_insert_with(|| (row, shape.clone())) {
            _ if shape.len() == MAX_RANK => {
                Err(invalid!("row {row}: input {name:?} has a rank above {MAX_RANK}").into())
            }
            (_, wanted) if *wanted == shape => Ok(()),
            (first, wanted) => Err(invalid!(
                "row {row}: input {name:?}: expected the shape {wanted:?} of row {first}, got {shape:?}; a tensor \
                 cannot be ragged"
            )
            .into()),
        }
    }

    fn check_none_missing_before(&self, row: usize) -> Result<()> {
        if self.seen == row || self.is_optional() {
            return Ok(());
        }
        let declared = self.spec.map(|spec| format!(" ({spec})")).unwrap_or_default();
        Err(invalid!("row {}: input {:?}{declared} is missing", self.seen, self.name).into())
    }

    /// Gives the default, or NaN, to the rows before `end` that have no value.
    fn fill_to(&mut self, end: usize, allowance: &mut Allowance) -> Result<()> {
        let Some((first, shape)) = self.first.as_ref().filter(|_| self.filled < end) else { return Ok(()) };
        let (name, row) = (self.name, self.filled);
        let mut filler = self.default().cloned().or_else(|| self.nan()).ok_or_else(|| {
            invalid!("row {row}: input {name:?} is not given, but row {first} has it; give it in all rows or in none")
        })?;
        // The rows of a declared `[None, 1]` may be written as lone values.
        if shape.is_empty() && filler.shape[..] == [1] {
            filler.shape.clear();
        }
        // Empty lists take no memory here, so no limit would bound how many of them a reply must write.
        if shape.len() > 1 && shape.contains(&0) {
            return Err(
                invalid!("row {row}: input {name:?} is not given, and the other rows hold only empty lists").into()
            );
        }
        if !shape.ends_with(&filler.shape) {
            let default = filler.described();
            return Err(
                invalid!("row {row}: input {name:?}: the default is {default}, but row {first} is {shape:?}").into()
            );
        }
        let copies =
            shape[..shape.len() - filler.shape.len()].iter().fold(end - row, |all, &dim| all.saturating_mul(dim));
        self.column.push_copies(&filler, if filler.count() == 0 { 0 } else { copies }, allowance)?;
        self.filled = end;
        Ok(())
    }

    fn nan(&self) -> Option<Array> {
        const NAN: &[u8] = &f64::NAN.to_le_bytes();
        let nan = Array { dtype: DType::Float64, shape: Shape::new(), data: Data::Numbers(Bytes::from_static(NAN)) };
        self.is_float().then(|| nan.cast(self.column.dtype()))?
    }

    /// The array of `count` rows, or nothing if the input counts as not given.
    pub fn finish(mut self, count: usize, allowance: &mut Allowance) -> Result<Option<Array>> {
        self.check_none_missing_before(count)?;
        if self.first.is_none() {
            // Only the declaration can tell the shape of a row.
            let row = match declared_dims(self.spec) {
                Some([None, row @ ..]) => row.iter().copied().collect::<Option<Shape>>(),
                _ => None,
            };
            if self.is_optional() && self.default().and(row.as_ref()).is_none() {
                return Ok(None);
            }
            self.first = Some((0, row.unwrap_or_default()));
        }
        self.fill_to(count, allowance)?;
        let row = self.first.map(|(_, shape)| shape).unwrap_or_default();
        Ok(Some(self.column.into_array(stack(self.spec, count, row))?))
    }
}
