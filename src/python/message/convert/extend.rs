//! Adding the values of an iterable to a repeated field.

use pyo3::prelude::*;
use pyo3::types::PyList;
use smallvec::SmallVec;

use super::arrays;
use super::messages::{copy_for, require_message};
use super::scalars::{bits_of, from_python};
use crate::message::memory::push;
use crate::message::{Field, Numbers, RepeatedField, Value, Values};
use crate::python::message::cpython::Object;

pub fn new_element(list: &RepeatedField, value: &Object<'_>) -> PyResult<Value> {
    match list.field.message {
        Some(ty) => copy_for(value.py(), &*require_message(ty, value)?, list.place().below()?),
        None => from_python(list.field, value),
    }
}

#[inline(always)]
pub fn for_each<'py>(source: &Object<'py>, mut take: impl FnMut(&Object<'py>) -> PyResult<()>) -> PyResult<()> {
    let (list, mut index) = (source.cast_exact::<PyList>().ok(), 0);
    let mut iterator = if list.is_some() { None } else { Some(source.try_iter()?) };
    // One loop for both, so that `take` is inlined.
    loop {
        let value = match (list, &mut iterator) {
            (Some(list), _) if index < list.len() => list.get_item(index)?,
            (_, Some(iterator)) => match iterator.next() {
                Some(value) => value?,
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        take(&value)?;
        index += 1;
    }
}

pub fn collect(source: &Object<'_>, convert: impl Fn(&Object<'_>) -> PyResult<Value>) -> PyResult<Values> {
    let mut values = Values::new();
    for_each(source, |value| {
        push(&mut values, convert(value)?);
        Ok(())
    })?;
    Ok(values)
}

/// Appends all of the values, or on an error none.
pub fn extend_scalars(list: &RepeatedField, source: &Object<'_>) -> PyResult<()> {
    let (field, width) = (list.field, list.field.width());
    list.touch();
    if width == 0 {
        list.extend(collect(source, |value| from_python(field, value))?);
    } else if !arrays::extend(list, source)? {
        list.extend_numbers(match width {
            8 => numbers::<8>(field, source)?,
            4 => numbers::<4>(field, source)?,
            _ => numbers::<1>(field, source)?,
        });
    }
    Ok(())
}

fn numbers<const WIDTH: usize>(field: &Field, source: &Object<'_>) -> PyResult<Numbers> {
    let mut elements = SmallVec::<[[u8; WIDTH]; 8]>::new();
    for_each(source, |value| {
        let bytes = bits_of(field, value)?.to_le_bytes();
        push(&mut elements, std::array::from_fn(|index| bytes[index]));
        Ok(())
    })?;
    Ok(if elements.spilled() {
        elements.into_vec().into_flattened().into()
    } else {
        Numbers::from_slice(elements.as_flattened())
    })
}

/// Like upb, keeps the messages that come before a bad one.
pub fn extend_messages(list: &RepeatedField, source: &Object<'_>) -> PyResult<()> {
    // They are appended last, because the source may be this list.
    let mut messages = Values::new();
    list.touch();
    let result = for_each(source, |value| new_element(list, value).map(|message| push(&mut messages, message)));
    list.extend(messages);
    result
}
