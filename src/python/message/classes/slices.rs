//! Slices of repeated fields.

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PySlice;
use pyo3::types::slice::PySliceIndices;

use crate::message::RepeatedField;
use crate::python::message::convert::{arrays, collect, from_python};
use crate::python::message::cpython::Object;

pub fn bounds(list: &RepeatedField, slice: &Bound<'_, PySlice>) -> PyResult<PySliceIndices> {
    let len = list.len();
    let bounds = slice.indices(len as isize)?;
    if list.len() == len { Ok(bounds) } else { Err(PyIndexError::new_err("the list changed size while it was sliced")) }
}

pub fn selected(bounds: &PySliceIndices) -> impl Iterator<Item = usize> {
    (0..bounds.slicelength as isize).map(|count| (bounds.start + count * bounds.step) as usize)
}

pub fn assign_slice(list: &RepeatedField, slice: &Bound<'_, PySlice>, source: &Object<'_>) -> PyResult<()> {
    let whole = bounds(list, slice).map(|bounds| bounds.step == 1 && bounds.slicelength == list.len())?;
    let old_len = list.len();
    if whole && arrays::extend(list, source)? {
        list.splice(0..old_len.min(list.len()), []);
        return Ok(());
    }
    let values = collect(source, |value| from_python(list.field, value))?;
    let bounds = bounds(list, slice)?;
    if bounds.step == 1 {
        list.splice(bounds.start as usize..bounds.start as usize + bounds.slicelength, values);
    } else if values.len() == bounds.slicelength {
        selected(&bounds).zip(values).for_each(|(index, value)| list.set(index, value));
    } else {
        let (given, slots) = (values.len(), bounds.slicelength);
        return Err(PyValueError::new_err(format!(
            "attempt to assign sequence of size {given} to extended slice of size {slots}"
        )));
    }
    Ok(())
}

pub fn delete_slice(list: &RepeatedField, bounds: &PySliceIndices) {
    if bounds.step == 1 {
        return list.splice(bounds.start as usize..bounds.start as usize + bounds.slicelength, []);
    }
    let (step, count) = (bounds.step.unsigned_abs(), bounds.slicelength);
    let lowest = selected(bounds).min().unwrap_or_default();
    let is_selected = |index: usize| index.checked_sub(lowest).is_some_and(|at| at % step == 0 && at / step < count);
    list.rearrange((0..list.len()).filter(|&index| !is_selected(index)));
}
