//! Views Python values as tensors, without copying their elements.

use std::slice;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyString};
use smallvec::SmallVec;

use super::dtypes;
use crate::codec::{Direction, Named};
use crate::python::bytes_object::contents;
use crate::python::errors::{EncodeError, Failure};
use crate::tensor::{DType, Elements, Error, ErrorKind, Shape, Strided, Tensor, invalid};
use crate::wire::MAX_MESSAGE_BYTES;

/// Above this many strings, a tensor is measured before anything is kept for each of them.
const MANY_STRINGS: usize = 1 << 22;

/// Tensors, with the Python objects whose memory they point into.
#[derive(Default)]
pub struct Borrowed<'py> {
    /// Valid only as long as `entries` and `strings` live, so handed out for the life of `self`.
    tensors: SmallVec<[Named<'py>; 1]>,
    /// Each tensor's name and array.
    entries: SmallVec<[(Bound<'py, PyAny>, Bound<'py, PyAny>); 1]>,
    /// Another thread may replace an object array's elements while the GIL is released.
    strings: Vec<Bound<'py, PyAny>>,
}

#[allow(unsafe_code)]
impl<'py> Borrowed<'py> {
    pub fn tensors(&self) -> &[Named<'_>] {
        &self.tensors
    }

    /// The array behind each tensor, in order.
    #[cfg(feature = "server")]
    pub fn arrays(&self) -> impl Iterator<Item = &Bound<'py, PyAny>> {
        self.entries.iter().map(|(_, array)| array)
    }

    /// Borrows one tensor, whose name is empty.
    pub fn one(value: &Bound<'py, PyAny>) -> Result<Self, Failure> {
        let (mut borrowed, mut value) = (Self::default(), value.clone());
        make_plain(&mut value)?;
        // SAFETY: `value` moves into `entries` below, so it lives as long as the tensor.
        let tensor = unsafe { borrow(&value, &mut borrowed.strings) }?;
        borrowed.tensors.push(("", tensor));
        borrowed.entries.push((value.py().None().into_bound(value.py()), value));
        Ok(borrowed)
    }

    /// Borrows each value of a mapping from names, or each column of a table. `self` is empty so far.
    #[inline(always)]
    pub fn fill(&mut self, mapping: &Bound<'py, PyAny>, direction: Direction) -> Result<(), Failure> {
        let role = direction.role();
        let mut push_all = |dict: &Bound<'py, PyDict>| dict.iter().for_each(|entry| self.entries.push(entry));
        match mapping.cast_exact() {
            // Without the GIL, another thread may change the dict as its iteration starts.
            Ok(dict) if cfg!(Py_GIL_DISABLED) => push_all(&dict.copy()?),
            Ok(dict) => push_all(dict),
            Err(_) => push_all(&entries_of(mapping, role)?),
        }
        // A conversion runs the caller's code, which could free the memory of an array that was
        // already borrowed. So all are converted first.
        for (name, value) in &mut self.entries {
            if let Err(failure) = make_plain(value) {
                return Err(failure.in_tensor(role, name_text(name, role)?));
            }
        }
        for (name, value) in &self.entries {
            let text: *const str = name_text(name, role)?;
            // SAFETY: `entries` keeps the name and the array alive as long as `tensors`, and a
            // `str` never changes or moves its UTF-8.
            let (name, tensor) = unsafe { (&*text, borrow(value, &mut self.strings)) };
            self.tensors.push((name, tensor.map_err(|failure| failure.in_tensor(role, name))?));
        }
        Ok(())
    }

    /// Gives the first tensor another type of the same size.
    pub fn reinterpret(&mut self, dtype: DType) {
        assert_eq!(self.tensors[0].1.dtype.size(), dtype.size());
        self.tensors[0].1.dtype = dtype;
    }
}

fn name_text<'a>(name: &'a Bound<'_, PyAny>, role: &str) -> Result<&'a str, Error> {
    let text = name.cast_exact::<PyString>().or_else(|_| name.cast()).ok().and_then(|name| name.to_str().ok());
    text.ok_or_else(|| invalid!("{role} names must be valid text, got {name:?}"))
}

#[cold]
fn entries_of<'py>(mapping: &Bound<'py, PyAny>, role: &str) -> Result<Bound<'py, PyDict>, Failure> {
    static ENTRIES_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = mapping.py();
    match ENTRIES_OF.import(py, "tensorwire._tables", "entries_of")?.call1((mapping, role)) {
        Ok(entries) => Ok(entries.cast_into().map_err(PyErr::from)?),
        Err(error) if error.is_instance_of::<EncodeError>(py) => Err(invalid!("{}", error.value(py)).into()),
        Err(error) => Err(error.into()),
    }
}

/// Replaces `value` with an array that [`borrow`] can view without running Python code.
#[inline(always)]
fn make_plain(value: &mut Bound<'_, PyAny>) -> Result<(), Failure> {
    match dtypes::of_plain_array(value) {
        Some(_) => Ok(()),
        None => convert(value).map(|array| *value = array),
    }
}

/// # Safety
/// The result must not be used after `value` or `strings` is dropped.
#[allow(unsafe_code)]
#[inline(always)]
unsafe fn borrow<'py>(value: &Bound<'py, PyAny>, strings: &mut Vec<Bound<'py, PyAny>>) -> Result<Tensor<'py>, Failure> {
    let array = value.cast_exact::<PyUntypedArray>().map_err(|_| invalid!("the value did not become a plain array"))?;
    let (dtype, big_endian) = dtypes::from_numpy(&array.dtype())?;
    let (shape, count) = (array.shape(), array.len());
    // SAFETY: `array` is a live ndarray.
    let first = unsafe { (*array.as_array_ptr()).fields.data }.cast::<u8>();
    let elements = if count == 0 {
        Elements::Dense(&[])
    } else if array.is_c_contiguous() && !big_endian {
        // SAFETY: a contiguous array holds its elements from `first` on. Our reference keeps them in place,
        // provided that nobody calls `resize(refcheck=False)` or `__setstate__` on the array or its base
        // meanwhile. Those free the memory under every view, numpy's own too; docs/codec.md forbids them.
        Elements::Dense(unsafe { slice::from_raw_parts(first, count * dtype.size()) })
    } else {
        let extent = Strided::extent(shape, array.strides(), dtype.size());
        // SAFETY: as above; the extent runs from the lowest element to the highest of one allocation.
        let memory = unsafe { slice::from_raw_parts(first.offset(extent.start), extent.len()) };
        Elements::Strided(Box::new(Strided::new(memory, shape, array.strides(), big_endian)))
    };
    let shape = Shape::from_slice(shape);
    if dtype != DType::String {
        return Ok(Tensor { dtype, shape, elements });
    }
    let pointers = Tensor { dtype, shape, elements };
    // SAFETY: the elements are those of an object array, and our caller keeps `strings`.
    Ok(Tensor { elements: Elements::Strings(unsafe { borrow_strings(value.py(), &pointers, strings) }?), ..pointers })
}

#[cold]
fn convert<'py>(value: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>, Failure> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let array = match value.cast_exact::<PyUntypedArray>() {
        Ok(array) if !matches!(array.dtype().kind(), b'S' | b'U' | b'T') => value.clone(),
        _ => AS_ARRAY.import(py, "tensorwire._arrays", "as_array")?.call1((value,)).map_err(|error| {
            let is_about_value = error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyTypeError>(py);
            if is_about_value { invalid!("{}", error.value(py)).into() } else { Failure::from(error) }
        })?,
    };
    // The first look at a dtype may import its module.
    dtypes::from_numpy(&array.cast::<PyUntypedArray>().map_err(PyErr::from)?.dtype())?;
    Ok(array)
}

/// # Safety
/// The elements of `pointers` must be those of a live object array, and the result must not be
/// used after `keep` is dropped.
#[allow(unsafe_code)]
#[inline(never)]
unsafe fn borrow_strings<'py>(
    py: Python<'py>,
    pointers: &Tensor,
    keep: &mut Vec<Bound<'py, PyAny>>,
) -> Result<Vec<&'py [u8]>, Failure> {
    let count = pointers.count();
    let too_large =
        || Error::new(ErrorKind::TooLarge, format_args!("{count} strings take more than protobuf's limit of 2 GiB"));
    if count > MANY_STRINGS {
        let mut room = MAX_MESSAGE_BYTES.checked_sub(count * 2).ok_or_else(too_large)?;
        // SAFETY: our caller's promise; no string is kept.
        unsafe {
            for_each_string(py, pointers, |_, string| {
                room = room.checked_sub(string.len()).ok_or_else(too_large)?;
                Ok(())
            })?;
        }
    }
    let mut strings = Vec::new();
    let reserved = strings.try_reserve_exact(count).and_then(|()| keep.try_reserve(count));
    reserved.map_err(|_| PyMemoryError::new_err(format!("no memory to encode {count} strings")))?;
    // SAFETY: our caller's promise; each string's owner goes into `keep`.
    unsafe {
        for_each_string(py, pointers, |owner, string| {
            keep.push(owner);
            strings.push(string);
            Ok(())
        })?;
    }
    Ok(strings)
}

/// # Safety
/// The elements of `pointers` must be those of a live object array. `visit` must run no Python
/// code, and must not use a string after dropping its owner.
#[allow(unsafe_code)]
#[inline]
unsafe fn for_each_string<'py>(
    py: Python<'py>,
    pointers: &Tensor,
    mut visit: impl FnMut(Bound<'py, PyAny>, &'py [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut index = 0;
    pointers.for_each_chunk(&mut |chunk| {
        for &address in chunk.as_chunks().0 {
            let pointer = usize::from_ne_bytes(address) as *mut ffi::PyObject;
            // SAFETY: the array owns each element that is not null, and nothing can change it
            // while we hold the GIL and run no Python code. Without the GIL, numpy itself requires
            // that no thread writes to an object array that another reads.
            let mut owner =
                unsafe { Bound::from_borrowed_ptr_or_opt(py, pointer) }.unwrap_or_else(|| py.None().into_bound(py));
            if let Ok(mutable) = owner.cast_exact::<PyByteArray>() {
                owner = PyBytes::new(py, &mutable.to_vec()).into_any();
            }
            let string: *const [u8] = if let Ok(bytes) = owner.cast_exact::<PyBytes>().or_else(|_| owner.cast()) {
                contents(bytes)
            } else if let Ok(text) = owner.cast_exact::<PyString>().or_else(|_| owner.cast()) {
                text.to_str().map_err(|_| invalid!("element {index} is a str that has no UTF-8 form"))?.as_bytes()
            } else {
                let found = owner.get_type().name().map(|name| name.to_string()).unwrap_or_default();
                return Err(invalid!(
                    "an array of dtype object must hold bytes or str, but element {index} is {found}"
                ));
            };
            // SAFETY: `bytes` and `str` never change or move their contents.
            visit(owner, unsafe { &*string })?;
            index += 1;
        }
        Ok(())
    })
}
