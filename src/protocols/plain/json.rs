//! A JSON object of inputs, or a list of records.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::body::Request;
use super::rows::{Rows, is_one_row, read_whole};
use crate::json::{Allowance, Guess, Value, ValueType};
use crate::scheduler::{Signature, Spec, Specs, unknown};
use crate::tensor::{self, Array, Arrays, invalid};
use crate::transport::{Code, Result, Status};

pub fn read(body: &[u8], signature: &Signature, allowance: &mut Allowance) -> Result<Request> {
    let document = Value::document(body)?;
    match document.value_type() {
        ValueType::Object => Ok(Request { inputs: read_object(document, signature, allowance)?, records: None }),
        ValueType::List => read_records(document, signature, allowance),
        ValueType::String if document.text().is_ok_and(|text| text.starts_with(['{', '['])) => Err(invalid!(
            "expected an object of inputs or a list of records, got a string that holds JSON: it was encoded twice \
             (with requests, pass such a text as data=, not json=)"
        )
        .into()),
        _ => Err(document.expected("an object of inputs or a list of records").into()),
    }
}

/// The declaration of an input, if the model has any.
pub fn spec_of<'a>(signature: &'a Signature, name: &str) -> tensor::Result<Option<&'a Spec>> {
    let find = |specs: &'a Specs| specs.get(name).ok_or_else(|| invalid!("{}", unknown("input", name, specs.keys())));
    signature.inputs.as_ref().map(find).transpose()
}

fn read_object(object: Value, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    let members = object.members()?;
    allowance.hold(members.len() * 2 * size_of::<(String, Array)>())?;
    let mut inputs = Arrays::with_capacity(members.len());
    for (name, value) in members {
        let array = read_value(&name, spec_of(signature, &name)?, value, allowance)?;
        inputs.extend(array.map(|array| (name.into_owned(), array)));
    }
    Ok(inputs)
}

/// All of one input, or nothing if it counts as not given.
pub fn read_value(name: &str, spec: Option<&Spec>, value: Value, allowance: &mut Allowance) -> Result<Option<Array>> {
    if value.is_record() {
        let what = "a value or a list of values (from pandas, send to_json(orient=\"records\"))";
        return Err(value.expected(what).in_tensor("input", name).into());
    }
    let is_optional = spec.is_some_and(|spec| spec.optional);
    if is_optional && value.is_null() {
        return Ok(None);
    }
    let guess = if spec.is_none_or(|spec| spec.dtype.is_none()) { Guess::of(value) } else { Guess::default() };
    let is_list = value.value_type() == ValueType::List;
    let is_all_null = || is_list && value.may_hold_null() && Guess::of(value).dtype().is_none();
    let has_rows = || is_list && !is_one_row(spec, value.rank());
    let declared_rank = spec.and_then(|spec| spec.shape.as_ref()).map_or(0, Vec::len);
    // Row by row is slower. It is for the rows that are null, and to find the row of an error.
    if !(is_optional && value.may_hold_null() && (has_rows() || is_all_null())) {
        match read_whole(name, spec, guess, value, allowance) {
            Ok(array) if array.shape.len() < declared_rank && is_all_null() => {}
            Err(failure) if failure.code() == Code::InvalidArgument && has_rows() && value.check().is_ok() => {}
            outcome => return outcome.map(Some),
        }
    }
    let (mut rows, mut count) = (Rows::new(name, spec, guess), 0);
    value.for_each_item(|item| rows.push(count, item, allowance).map(|()| count += 1))?;
    rows.finish(count, allowance)
}

fn read_records(list: Value, signature: &Signature, allowance: &mut Allowance) -> Result<Request> {
    let mut guesses: IndexMap<String, Guess, RandomState> =
        signature.input_specs().map(|spec| (spec.name.clone(), Guess::default())).collect();
    if signature.inputs.is_none() || signature.input_specs().any(|spec| spec.dtype.is_none()) {
        for_each_cell(list, |row, name, value| {
            if row == 0 && signature.inputs.is_none() {
                allowance.hold(name.len() + 4 * size_of::<Rows>())?;
                guesses.insert(name.into(), Guess::default());
            }
            guesses.get_mut(name).into_iter().for_each(|guess| guess.add(value));
            Ok(())
        })?;
    }
    let mut columns: Vec<_> =
        guesses.iter().map(|(name, &guess)| Rows::new(name, signature.input(name), guess)).collect();
    let count = for_each_cell(list, |row, name, value| match guesses.get_index_of(name) {
        Some(index) => columns[index].push(row, value, allowance),
        None => {
            spec_of(signature, name).map_err(|error| error.within(format_args!("row {row}")))?;
            Err(invalid!("row 0: input {name:?} is missing, though row {row} has it").into())
        }
    })?;
    let mut inputs = Arrays::new();
    for (name, column) in guesses.keys().zip(columns).filter(|_| count > 0) {
        inputs.extend(column.finish(count, allowance)?.map(|array| (name.clone(), array)));
    }
    Ok(Request { inputs, records: Some(count) })
}

/// Visits each value of each record with its row and name. Returns the number of records.
fn for_each_cell(list: Value, mut visit: impl FnMut(usize, &str, Value) -> Result<()>) -> Result<usize> {
    let mut row = 0;
    list.for_each_item(|record| {
        let members = match record.value_type() {
            ValueType::Object => record.members(),
            _ => Err(record.expected("a record, which is an object of inputs,")),
        };
        for (name, value) in members.map_err(|error| error.within(format_args!("row {row}")))? {
            visit(row, &name, value)?;
        }
        row += 1;
        Ok::<_, Status>(())
    })?;
    Ok(row)
}
