//! Owned arrays to and from numpy.

use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use numpy::npyffi::{NPY_ARRAY_OWNDATA, PyArrayObject};
use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArray};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::literals::take_declared_dtypes;
use super::pipe::Received;
use crate::codec::Direction;
use crate::python::array::{Borrowed, Memory, new_strings, new_view};
use crate::python::errors::Failure;
use crate::python::gil::detach_if_large;
use crate::scheduler::Signature;
use crate::tensor::{Array, Arrays, DType, Data, Tensor};
use crate::transport::SENT_IN_PLACE_FROM;
use crate::wire::MAX_MESSAGE_BYTES;

/// The arrays are writable: each has its own range of memory, which Rust never reads again.
#[allow(unsafe_code)]
pub fn to_numpy<'py>(py: Python<'py>, arrays: Arrays, direction: Direction) -> Result<Bound<'py, PyDict>, Failure> {
    let dict = PyDict::new(py);
    for (name, Array { dtype, shape, data }) in arrays {
        let array = match data {
            Data::Strings(strings) => {
                new_strings(py, &shape, true, |visit| strings.iter().try_for_each(|s| visit(s, 1)))
            }
            Data::Numbers(bytes) => {
                assert!(dtype != DType::String && bytes.len() == shape.iter().product::<usize>() * dtype.size());
                let (start, len) = (bytes.as_ptr(), bytes.len());
                let base = Memory::holding(py, bytes)?;
                // SAFETY: the dtype and the size were just checked, and `base` keeps the bytes where they are.
                unsafe { new_view(dtype, &shape, slice::from_raw_parts(start, len), base, true) }
            }
        };
        dict.set_item(&name, array.map_err(|failure| failure.in_tensor(direction.role(), &name))?)?;
    }
    Ok(dict)
}

/// A handler's inputs. Those that are declared as text hold `str`.
pub fn to_handler<'py>(py: Python<'py>, inputs: Arrays, signature: &Signature) -> Result<Bound<'py, PyDict>, Failure> {
    let dict = to_numpy(py, inputs, Direction::Request)?;
    for spec in signature.input_specs().filter(|spec| spec.is_text) {
        let Some(strings) = dict.get_item(&spec.name)? else { continue };
        let mut strings = strings.cast_into::<PyArrayDyn<Py<PyAny>>>().map_err(PyErr::from)?.readwrite();
        for string in strings.as_slice_mut().map_err(PyErr::from)? {
            *string = PyString::from_encoded_object(string.bind(py), None, None)?.into_any().unbind();
        }
    }
    Ok(dict)
}

/// A handler's outputs. Python's numbers among them take their declared dtypes.
pub fn from_handler(outputs: &Bound<'_, PyAny>, signature: &Signature) -> Result<Arrays, Failure> {
    let mut arrays = from_outputs(outputs)?;
    take_declared_dtypes(outputs, &mut arrays, signature.outputs.as_ref(), Direction::Response)?;
    Ok(arrays)
}

/// Takes a handler's outputs. They are copied, since the handler may reuse them, unless nothing
/// else can reach them.
#[allow(unsafe_code)]
pub fn from_outputs(outputs: &Bound<'_, PyAny>) -> Result<Arrays, Failure> {
    let is_ours = outputs.is_exact_instance_of::<PyDict>() && references(outputs) == 1;
    let mut borrowed = Borrowed::default();
    borrowed.fill(outputs, Direction::Response)?;
    let tensors = borrowed.tensors();
    let size = tensors.iter().fold(0, |size: usize, (_, tensor)| size.saturating_add(tensor.size()));
    if size > MAX_MESSAGE_BYTES {
        return Err(crate::tensor::invalid!("the outputs take {size} bytes, above protobuf's limit of 2 GiB").into());
    }
    let mut kept = Vec::new();
    if is_ours && size >= SENT_IN_PLACE_FROM {
        let values: foldhash::HashSet<_> =
            outputs.cast::<PyDict>().into_iter().flatten().map(|(_, value)| value.as_ptr()).collect();
        let keep = |(array, (_, tensor)): (&Bound<PyAny>, &(&str, Tensor))| {
            // The dict holds one reference and `borrowed` another, unless the array is a conversion.
            let is_in_dict = values.contains(&array.as_ptr());
            let bytes = tensor.canonical_bytes().filter(|bytes| bytes.len() >= SENT_IN_PLACE_FROM)?;
            // SAFETY: `borrowed` lists each tensor beside the array that holds its elements.
            (is_in_dict && is_unshared(array, 2)).then(|| unsafe { keep_alive(array, bytes) }).and_then(Result::ok)
        };
        kept = borrowed.arrays().zip(tensors).map(keep).collect();
    }
    let copied = size - kept.iter().flatten().map(Bytes::len).sum::<usize>();
    let mut kept = kept.into_iter();
    let own = |(name, tensor): &(&str, Tensor)| {
        let array = match kept.next().flatten() {
            Some(bytes) => Array { dtype: tensor.dtype, shape: tensor.shape.clone(), data: Data::Numbers(bytes) },
            None => Array::copy_of(tensor).map_err(|error| error.in_tensor("output", name))?,
        };
        Ok(((*name).to_owned(), array))
    };
    Ok(detach_if_large(outputs.py(), copied, || tensors.iter().map(own).collect::<crate::tensor::Result<_>>())?)
}

#[allow(unsafe_code)]
fn references(object: &Bound<'_, PyAny>) -> isize {
    // SAFETY: the object is alive.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// Whether the `known` references to `array` are the only way to reach its memory.
#[allow(unsafe_code)]
fn is_unshared(array: &Bound<'_, PyAny>, known: isize) -> bool {
    if !array.is_exact_instance_of::<PyUntypedArray>() || references(array) != known {
        return false;
    }
    // SAFETY: the object is a live ndarray, which keeps its base alive.
    let (fields, base) = unsafe {
        let fields = &(*array.as_ptr().cast::<PyArrayObject>()).fields;
        (fields, pyo3::Borrowed::from_ptr_or_opt(array.py(), fields.base))
    };
    let is_only_way_to = |base: &Bound<'_, PyAny>| {
        is_unshared(base, 1) || (base.is_exact_instance_of::<Received>() && references(base) == 1)
    };
    fields.weakreflist.is_null() && base.map_or(fields.flags & NPY_ARRAY_OWNDATA != 0, |base| is_only_way_to(&base))
}

/// The result may be dropped on any thread: PyO3 defers the release.
///
/// # Safety
/// `bytes` lie in the memory of the ndarray `array`.
#[allow(unsafe_code)]
pub unsafe fn keep_alive(array: &Bound<'_, PyAny>, bytes: &[u8]) -> PyResult<Bytes> {
    LOANS.fetch_add(1, Relaxed);
    let loan = Py::new(array.py(), Loan { _array: array.clone().unbind() })?;
    Ok(Bytes::from_owner(Elements { _loan: loan, address: bytes.as_ptr() as usize, len: bytes.len() }))
}

static LOANS: AtomicUsize = AtomicUsize::new(0);

/// Whether Python has yet to get back an array from [`keep_alive`].
pub fn are_any_lent() -> bool {
    LOANS.load(Relaxed) > 0
}

/// A Python object, so that it is dropped only when the array is released.
#[pyclass(frozen)]
struct Loan {
    _array: Py<PyAny>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        LOANS.fetch_sub(1, Relaxed);
    }
}

struct Elements {
    _loan: Py<Loan>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for Elements {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the array, which our reference keeps alive. They stay in place provided that
        // nobody calls `resize(refcheck=False)` or `__setstate__` on it, which frees them under numpy's own views too.
        unsafe { slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}
