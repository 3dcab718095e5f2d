//! Python's numbers and lists have no dtype of their own, so they take the declared one.
//! So do a table's int64 and float64 among the inputs, since those are what it makes of any numbers.

use numpy::PyUntypedArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyList, PyMapping, PyTuple};

use super::arrays::to_numpy;
use crate::codec::Direction;
use crate::python::array::Borrowed;
use crate::python::errors::{Failure, encode_error};
use crate::scheduler::Specs;
use crate::tensor::{self, Array, Arrays, DType, MAX_RANK};

/// Whether `values[name]`, which was read as `dtype`, is to take the declared dtype instead.
pub fn takes_declared_dtype(values: &Bound<'_, PyAny>, name: &str, dtype: DType, direction: Direction) -> bool {
    let may_be_inferred = matches!((direction, dtype), (Direction::Request, DType::Int64 | DType::Float64));
    is_literal(values, name) || (may_be_inferred && is_tabular(values, name))
}

/// Whether `values` is a table, or `values[name]` is a table or a column.
fn is_tabular(values: &Bound<'_, PyAny>, name: &str) -> bool {
    static IS_TABULAR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let entry = values.cast::<PyMapping>().ok().and_then(|values| values.get_item(name).ok());
    let value = entry.as_ref().unwrap_or(values);
    let ask = || IS_TABULAR.import(values.py(), "tensorwire._tables", "is_tabular")?.call1((value,))?.is_truthy();
    !value.is_instance_of::<PyUntypedArray>() && ask().unwrap_or(false)
}

/// Whether `values[name]` is a Python number, or lists that hold those or nothing.
fn is_literal(values: &Bound<'_, PyAny>, name: &str) -> bool {
    // A table would make an object for its column, only for us to see that it is no list.
    let Ok(mut value) = values.cast::<PyMapping>().map_err(PyErr::from).and_then(|values| values.get_item(name)) else {
        return false;
    };
    let is_list = |value: &Bound<PyAny>| value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
    // numpy's float64 is a float too. Alone it states its dtype, but lists get it from any arithmetic.
    if !is_list(&value) {
        return value.is_exact_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>();
    }
    for _ in 0..MAX_RANK {
        match value.get_item(0) {
            Ok(first) if is_list(&first) => value = first,
            Ok(first) => return first.is_instance_of::<PyFloat>() || first.is_instance_of::<PyInt>(),
            Err(_) => return true,
        }
    }
    false
}

/// `arrays` were made from the mapping `values`. Those that were literals there get the dtype of their spec.
pub fn take_declared_dtypes(
    values: &Bound<'_, PyAny>,
    arrays: &mut Arrays,
    specs: Option<&Specs>,
    direction: Direction,
) -> tensor::Result<()> {
    let Some(specs) = specs else { return Ok(()) };
    for (name, array) in arrays {
        if let Some(dtype) = specs.get(name).and_then(|spec| spec.dtype)
            && dtype != array.dtype
            && takes_declared_dtype(values, name, array.dtype, direction)
        {
            *array = array.as_declared(dtype).map_err(|error| error.in_tensor(direction.role(), name))?;
        }
    }
    Ok(())
}

/// `value` as an array of `dtype`, by the rule for Python's numbers.
#[pyfunction]
pub fn as_declared<'py>(value: &Bound<'py, PyAny>, dtype: &str) -> PyResult<Bound<'py, PyAny>> {
    let dtype = DType::from_name(dtype).ok_or_else(|| PyValueError::new_err(format!("no dtype is named {dtype}")))?;
    let borrowed = Borrowed::one(value).map_err(Failure::while_encoding)?;
    let array = Array::copy_of(&borrowed.tensors()[0].1).and_then(|array| array.as_declared(dtype));
    let named = vec![(String::new(), array.map_err(encode_error)?)];
    to_numpy(value.py(), named, Direction::Request).map_err(Failure::while_encoding)?.into_any().get_item("")
}
