//! Columns of Python values to and from serialized Examples. `tfserving/_examples.py` prepares and shapes them.

use std::slice;

use numpy::{PyArray1, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString};

use super::array::{Borrowed, copy_numbers, dtypes, new_strings, split};
use super::errors::{EncodeError, Failure, decode_error, encode_error};
use super::gil::detach_if_large;
use crate::codec::examples::{Column, ExampleWriter, FeatureType, read_examples};
use crate::tensor::{DType, Error, MAX_RANK, invalid};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<DecodedFeature>()?;
    module.add_function(wrap_pyfunction!(decode, module)?)?;
    module.add_function(wrap_pyfunction!(split_rows, module)?)?;
    module.add_function(wrap_pyfunction!(encode, module)?)
}

/// Serialize `rows` Examples. Each column is a list of rows, or an array of int64, float32, float64 or objects.
#[pyfunction]
fn encode<'py>(py: Python<'py>, columns: Vec<(String, Bound<'py, PyAny>)>, rows: usize) -> PyResult<Bound<'py, PyAny>> {
    let mut owners = Owners::default();
    let collect = |(name, values): (String, Bound<'py, PyAny>)| {
        let mut collector = Collector { column: Column::new(name), owners: &mut owners };
        match values.cast::<PyList>() {
            Ok(list) => collector.push_rows(list),
            Err(_) => collector.push_dense(&values, rows),
        }
        .map(|()| collector.column)
    };
    let columns = columns.into_iter().map(collect).collect::<Result<Vec<_>, _>>();
    let columns = columns.map_err(Failure::while_encoding)?;
    let mut writer = ExampleWriter::new(&columns).map_err(encode_error)?;
    let serialized = new_strings(py, &[rows], true, |visit| (0..rows).try_for_each(|_| visit(writer.next_row()?, 1)));
    serialized.map_err(Failure::while_encoding)
}

/// What the strings of columns point into.
#[derive(Default)]
struct Owners<'py> {
    objects: Vec<Bound<'py, PyAny>>,
    arrays: Vec<Borrowed<'py>>,
}

/// Fills a column. `owners` must outlive every use of it.
struct Collector<'o, 'py> {
    column: Column<'py>,
    owners: &'o mut Owners<'py>,
}

impl<'py> Collector<'_, 'py> {
    #[allow(unsafe_code)]
    fn push_dense(&mut self, array: &Bound<'py, PyAny>, rows: usize) -> Result<(), Failure> {
        let size = array.cast::<PyUntypedArray>().map_err(PyErr::from)?.len();
        if dtypes::of_plain_array(array) != Some(DType::String) {
            self.push_array(array).map_err(|failure| {
                failure.map(|error| self.column.locate(error, self.column.count() / (size / rows.max(1)).max(1)))
            })?;
        } else if let (Ok(borrowed), 1..) = (Borrowed::one(array), size) {
            let strings = borrowed.tensors()[0].1.strings();
            // SAFETY: the strings lie in objects that `borrowed` keeps, and `owners` keeps that.
            self.column.push_strings(unsafe { slice::from_raw_parts(strings.as_ptr().cast(), strings.len()) })?;
            self.owners.arrays.push(borrowed);
        } else {
            return self.push_rows(array.call_method0("tolist")?.cast().map_err(PyErr::from)?);
        }
        self.column.end_rows(rows);
        Ok(())
    }

    fn push_array(&mut self, array: &Bound<'py, PyAny>) -> Result<(), Failure> {
        let borrowed = Borrowed::one(array)?;
        let tensor = &borrowed.tensors()[0].1;
        // A broadcast array can be far larger than memory.
        self.column.numbers.try_reserve(tensor.size()).map_err(|error| PyMemoryError::new_err(error.to_string()))?;
        Ok(tensor.for_each_chunk(&mut |chunk| self.column.push_numbers(tensor.dtype, chunk))?)
    }

    fn push_rows(&mut self, rows: &Bound<'py, PyList>) -> Result<(), Failure> {
        // pandas marks a missing string or list with NaN, and keeps the mark in `tolist()` and `to_numpy()`.
        let is_nan = |row: &Bound<PyAny>| row.cast_exact::<PyFloat>().is_ok_and(|float| float.value().is_nan());
        let nan_is_missing =
            rows.iter().find(|row| !row.is_none() && !is_nan(row)).is_some_and(|row| row.len().is_ok());
        for (index, row) in rows.to_tuple().iter_borrowed().enumerate() {
            if !(nan_is_missing && is_nan(&row))
                && self.push(&row, 0).map_err(|failure| failure.map(|error| self.column.locate(error, index)))?
            {
                self.column.end_row(index);
            }
        }
        Ok(())
    }

    /// Pushes a value, or all those of a list or an array. Returns false for a missing one.
    #[inline(always)]
    fn push(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Result<bool, Failure> {
        if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.column.push_numbers(DType::Float64, &float.value().to_le_bytes())?;
        } else if value.is_exact_instance_of::<PyInt>() {
            self.push_integer(value)?;
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.push_string(value, bytes.as_bytes())?;
        } else if value.is_none() {
            return Ok(false);
        } else {
            return self.push_other(value, depth + 1);
        }
        Ok(true)
    }

    fn push_integer(&mut self, value: &Bound<'py, PyAny>) -> Result<(), Error> {
        let integer: i64 = value.extract().map_err(|_| invalid!("{value} does not fit int64"))?;
        self.column.push_numbers(DType::Int64, &integer.to_le_bytes())
    }

    /// `contents` are those of `owner`, which is a `bytes` or a `str`.
    #[allow(unsafe_code)]
    #[inline(always)]
    fn push_string(&mut self, owner: &Bound<'py, PyAny>, contents: &[u8]) -> Result<(), Error> {
        self.owners.objects.push(owner.clone());
        // SAFETY: `bytes` and `str` never change or move their contents, and `owners` keeps the object.
        self.column.push_strings(&[unsafe { &*(contents as *const [u8]) }])
    }

    fn push_other(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Result<bool, Failure> {
        static PLAIN_VALUE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        if depth > MAX_RANK {
            return Err(invalid!("lists nest deeper than {MAX_RANK} levels").into());
        }
        if let Ok(text) = value.cast::<PyString>() {
            self.push_string(value, text.to_str().map_err(|_| invalid!("the str has no UTF-8 form"))?.as_bytes())?;
        } else if let Ok(items) = value.cast::<PyList>().map(PyListMethods::to_tuple).or_else(|_| value.cast().cloned())
        {
            // Under the stable ABI, a tuple's item takes one call, and a list's takes four.
            for item in items.iter_borrowed() {
                if !self.push(&item, depth)? {
                    return Err(invalid!("a row can be missing, but not one of its values").into());
                }
            }
        } else if value.is_instance_of::<PyInt>() {
            self.push_integer(value)?;
        } else if dtypes::of_plain_array(value).is_some_and(|dtype| NUMBERS.contains(&dtype)) {
            // `np.array([])` holds floats only for want of a better guess.
            if value.cast::<PyUntypedArray>().is_ok_and(|array| !array.is_empty()) {
                self.push_array(value)?;
            }
        } else {
            return match PLAIN_VALUE.import(py, "tensorwire.tfserving._examples", "plain_value")?.call1((value,)) {
                Ok(plain) => self.push(&plain, depth),
                Err(error) if error.is_instance_of::<EncodeError>(py) => Err(invalid!("{}", error.value(py)).into()),
                Err(error) => Err(error.into()),
            };
        }
        Ok(true)
    }
}

const NUMBERS: [DType; 3] = [DType::Int64, DType::Float32, DType::Float64];

/// One feature in all rows.
#[pyclass(frozen, get_all, module = "tensorwire._native.examples")]
struct DecodedFeature {
    name: String,
    /// The values of all rows, end to end. None if no row has a list to show their type.
    values: Option<Py<PyAny>>,
    /// The number of values in each row, or -1 where it lacks the feature. None if all rows agree.
    lengths: Option<Py<PyArray1<i64>>>,
}

/// Read the features that occur in `rows`, or those of them that are `wanted`.
#[pyfunction]
fn decode(
    py: Python<'_>,
    rows: Vec<Bound<'_, PyBytes>>,
    wanted: Option<Vec<String>>,
    max_bytes: usize,
) -> PyResult<Vec<DecodedFeature>> {
    let rows: Vec<&[u8]> = rows.iter().map(PyBytesMethods::as_bytes).collect();
    let size = rows.iter().map(|row| row.len()).sum();
    let columns = detach_if_large(py, size, || read_examples(&rows, wanted.as_deref(), max_bytes));
    let convert = |column: Column| {
        let values = column.feature_type.map(|feature_type| match feature_type {
            FeatureType::Bytes => new_strings(py, &[column.count()], true, |visit| {
                column.strings.iter().try_for_each(|string| visit(string, 1))
            }),
            _ => copy_numbers(py, feature_type.dtype(), &column.numbers),
        });
        let lengths = column.width(rows.len()).is_none().then(|| {
            let mut lengths = vec![-1; rows.len()];
            column.rows(0..rows.len()).for_each(|(row, values)| lengths[row] = values.len() as i64);
            PyArray1::from_vec(py, lengths).unbind()
        });
        let values = values.transpose().map_err(Failure::while_decoding)?.map(Bound::unbind);
        Ok(DecodedFeature { name: column.name, values, lengths })
    };
    columns.map_err(decode_error)?.into_iter().map(convert).collect()
}

/// An object array that holds a view of `values` for each row.
#[pyfunction]
fn split_rows<'py>(
    values: &Bound<'py, PyUntypedArray>,
    lengths: &Bound<'py, PyArray1<usize>>,
) -> PyResult<Bound<'py, PyAny>> {
    let rows = split(values, &lengths.to_vec()?).map_err(Failure::while_decoding)?;
    Ok(PyArray1::from_vec(values.py(), rows).into_any())
}
