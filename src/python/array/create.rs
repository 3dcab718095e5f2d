//! Makes numpy arrays: views of memory that something else keeps alive, or new ones.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PY_ARRAY_API, PyArrayObject};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTypeInfo, ffi};

use super::dtypes;
use super::names::NameCache;
use crate::codec::Stored;
use crate::python::bytes_object::new_bytes;
use crate::python::errors::Failure;
use crate::python::gil::detach_if_large;
use crate::tensor::{DType, Described, Error, invalid};
use crate::wire::Output;

/// The `base` of a view: it owns the memory, and offers Python no way to free or resize it.
#[pyclass(frozen, module = "tensorwire._native")]
pub struct Memory(#[allow(dead_code)] Box<dyn Send + Sync>);

impl Memory {
    pub fn holding(py: Python<'_>, owner: impl Send + Sync + 'static) -> PyResult<Bound<'_, PyAny>> {
        Bound::new(py, Self(Box::new(owner))).map(Bound::into_any)
    }
}

/// The `copy=` and `aligned=` options.
#[derive(Clone, Copy, Default)]
pub struct Ownership {
    pub copy: Option<bool>,
    pub aligned: bool,
}

/// Turns stored tensors into arrays in two steps, so that all heavy work shares one release of the GIL.
pub struct ArrayMaker<'a, 'py> {
    base: &'a Bound<'py, PyAny>,
    ownership: Ownership,
    /// Keeps alive the memory of `jobs`.
    unfinished: Vec<Bound<'py, PyAny>>,
    jobs: Vec<Job<'a>>,
    work: usize,
}

/// Fills an array, or checks a view if there is no `output`.
struct Job<'a> {
    name: &'a str,
    stored: &'a Stored<'a>,
    output: Option<Output<'a>>,
}

#[allow(unsafe_code)]
impl<'a, 'py> ArrayMaker<'a, 'py> {
    /// # Safety
    /// `base` must keep alive, in place, the bytes of every tensor that is given to [`Self::make`].
    #[inline]
    pub unsafe fn new(base: &'a Bound<'py, PyAny>, ownership: Ownership) -> Self {
        Self { base, ownership, unfinished: Vec::new(), jobs: Vec::new(), work: 0 }
    }

    /// The array has its values only after [`Self::finish`].
    #[inline(always)]
    pub fn make(&mut self, name: &'a str, stored: &'a Stored<'a>) -> Result<Bound<'py, PyAny>, Failure> {
        let Ownership { copy, aligned } = self.ownership;
        if let Some(view) = stored.usable_view(aligned).filter(|_| copy != Some(true)) {
            if stored.dtype == DType::Bool {
                self.defer(Job { name, stored, output: None });
            }
            // SAFETY: `Stored` checked the view's size, and `base` keeps it alive by the promise in `new`.
            return unsafe { new_view(stored.dtype, &stored.shape, view, self.base.clone(), false) };
        }
        self.make_copy(name, stored)
    }

    #[inline(never)]
    fn make_copy(&mut self, name: &'a str, stored: &'a Stored<'a>) -> Result<Bound<'py, PyAny>, Failure> {
        let (py, copy) = (self.base.py(), self.ownership.copy);
        if copy == Some(false) && stored.count > 0 {
            let reason = if stored.view().is_some() { "is not aligned" } else { "does not hold the array's own bytes" };
            return Err(
                invalid!("copy=False, but {} needs a copy: {} {reason}", stored.described(), stored.field).into()
            );
        }
        if stored.dtype == DType::String {
            return new_strings(py, &stored.shape, copy == Some(true), |visit| stored.for_each_string(visit));
        }
        // SAFETY: with null data, numpy allocates.
        let array = unsafe { new_array(py, stored.dtype, &stored.shape, ptr::null(), copy == Some(true)) }?;
        // SAFETY: the new array is contiguous and has this size. Python does not see it before
        // `finish`, and `unfinished` keeps it alive until then.
        let memory = unsafe { slice::from_raw_parts_mut(data_of::<MaybeUninit<u8>>(&array), stored.decoded_size()) };
        self.unfinished.push(array.clone());
        self.defer(Job { name, stored, output: Some(Output::new(memory)) });
        Ok(array)
    }

    /// Makes and finishes a lone array.
    #[inline]
    pub fn make_one(&mut self, stored: &'a Stored<'a>) -> Result<Bound<'py, PyAny>, Failure> {
        let array = self.make("", stored)?;
        self.finish().map_err(|(_, error)| error)?;
        Ok(array)
    }

    /// Makes and finishes the arrays of a whole message. `role` is what errors call a tensor.
    #[inline(always)]
    pub fn make_dict(
        &mut self,
        tensors: &'a [(String, Stored<'a>)],
        role: &str,
    ) -> Result<Bound<'py, PyDict>, Failure> {
        let py = self.base.py();
        let (arrays, mut names) = (PyDict::new(py), NameCache::open());
        for (name, stored) in tensors {
            let array = self.make(name, stored).map_err(|failure| failure.in_tensor(role, name))?;
            names.set_item(&arrays, name, &array)?;
        }
        drop(names);
        self.finish().map_err(|(name, error)| error.in_tensor(role, name))?;
        Ok(arrays)
    }

    fn defer(&mut self, job: Job<'a>) {
        self.work += job.stored.decoded_size();
        self.jobs.push(job);
    }

    /// On failure, gives the name of the tensor too. The arrays must then be dropped.
    pub fn finish(&mut self) -> Result<(), (&'a str, Error)> {
        let jobs @ [_, ..] = &mut self.jobs[..] else { return Ok(()) };
        detach_if_large(self.base.py(), self.work, || {
            jobs.iter_mut().try_for_each(|Job { name, stored, output }| {
                output
                    .as_mut()
                    .map_or_else(|| stored.check_view(), |output| stored.write(output))
                    .map_err(|error| (*name, error))
            })
        })
    }
}

/// # Safety
/// `bytes` must be the elements of such an array, and `base` must keep them alive. If `writable`,
/// nothing else may rely on their contents.
#[allow(unsafe_code)]
#[inline(always)]
pub unsafe fn new_view<'py>(
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
    base: Bound<'py, PyAny>,
    writable: bool,
) -> Result<Bound<'py, PyAny>, Failure> {
    let py = base.py();
    // SAFETY: our caller's promise. `SetBaseObject` takes over the reference to `base`.
    unsafe {
        let array = new_array(py, dtype, shape, bytes.as_ptr(), writable)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py).into()),
        }
    }
}

/// A writable vector with the little-endian numbers in `bytes`.
#[allow(unsafe_code)]
pub fn copy_numbers<'py>(py: Python<'py>, dtype: DType, bytes: &[u8]) -> Result<Bound<'py, PyAny>, Failure> {
    assert!(dtype != DType::String && bytes.len().is_multiple_of(dtype.size()));
    // SAFETY: with null data, numpy allocates; here, as many bytes as are copied.
    unsafe {
        let array = new_array(py, dtype, &[bytes.len() / dtype.size()], ptr::null(), true)?;
        ptr::copy_nonoverlapping(bytes.as_ptr(), data_of(&array), bytes.len());
        Ok(array)
    }
}

/// Writable views of consecutive pieces of `vector`, which is contiguous and writable.
#[allow(unsafe_code)]
pub fn split(vector: &Bound<'_, PyUntypedArray>, lengths: &[usize]) -> Result<Vec<Py<PyAny>>, Failure> {
    let (dtype, big_endian) = dtypes::from_numpy(&vector.dtype())?;
    // SAFETY: the object is a live ndarray.
    let is_writable = unsafe { (*vector.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
    if big_endian || !is_writable || !vector.is_c_contiguous() {
        return Err(invalid!("only a plain, writable array can be split").into());
    }
    // SAFETY: a contiguous array holds its elements from its start on.
    let mut rest = unsafe { slice::from_raw_parts(data_of::<u8>(vector), vector.len() * dtype.size()) };
    let view = |&len: &usize| {
        let piece =
            rest.split_off(..len.saturating_mul(dtype.size())).ok_or_else(|| invalid!("the array is too short"))?;
        // SAFETY: these are `len` elements of `vector`, which keeps them, and which anyone may write to.
        unsafe { new_view(dtype, &[len], piece, vector.clone().into_any(), true) }.map(Bound::unbind)
    };
    lengths.iter().map(view).collect()
}

/// An object array of `bytes`. `strings` gives each one with the number of elements that it fills.
#[allow(unsafe_code)]
pub fn new_strings<'py>(
    py: Python<'py>,
    shape: &[usize],
    writable: bool,
    strings: impl FnOnce(&mut dyn FnMut(&[u8], usize) -> Result<(), Error>) -> Result<(), Error>,
) -> Result<Bound<'py, PyAny>, Failure> {
    // SAFETY: with null data, numpy allocates.
    let array = unsafe { new_array(py, DType::String, shape, ptr::null(), writable) }?;
    // SAFETY: numpy fills a new object array with null pointers, one for each element, and
    // accepts those when it frees it. Nothing else sees the array yet.
    let mut slots = unsafe { slice::from_raw_parts_mut(data_of::<*mut ffi::PyObject>(&array), shape.iter().product()) };
    let mut created = Ok(());
    strings(&mut |string, times| {
        // Once memory has run out, the rest is skipped: even an error to stop with would need some.
        if let (Ok(()), Some([others @ .., last])) = (&created, slots.split_off_mut(..times)) {
            match new_bytes(py, string) {
                Ok(object) => {
                    others.fill_with(|| object.clone().into_ptr());
                    *last = object.into_ptr();
                }
                Err(error) => created = Err(error),
            }
        }
        Ok(())
    })?;
    Ok(created.map(|()| array)?)
}

/// # Safety
/// `data` must be null, or point to the array's elements for as long as the array lives.
#[allow(unsafe_code)]
#[inline(always)]
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    data: *const u8,
    writable: bool,
) -> Result<Bound<'py, PyAny>, Failure> {
    let descriptor = dtypes::to_numpy(py, dtype)?.clone().into_dtype_ptr();
    // SAFETY: the call takes over the descriptor and only reads the shape, whose `usize` has the
    // layout of `npy_intp`. It returns a new ndarray or sets an exception.
    let array = unsafe {
        let (class, rank, dims) = (PyUntypedArray::type_object_raw(py), shape.len() as _, shape.as_ptr() as _);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descriptor,
            rank,
            dims,
            ptr::null_mut(),
            data as _,
            0,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    };
    let array = array.map_err(|error| explain_refusal(py, error, Described(dtype, shape)))?;
    // SAFETY: the object is a new ndarray.
    let flags = unsafe { &mut (*array.as_ptr().cast::<PyArrayObject>()).fields.flags };
    *flags = if writable { *flags | NPY_ARRAY_WRITEABLE } else { *flags & !NPY_ARRAY_WRITEABLE };
    Ok(array)
}

#[cold]
fn explain_refusal(py: Python<'_>, error: PyErr, array: Described) -> Failure {
    match error.is_instance_of::<PyValueError>(py) {
        true => invalid!("this numpy cannot hold {array} of rank {}: {}", array.1.len(), error.value(py)).into(),
        false => error.into(),
    }
}

/// # Safety
/// `array` must be an ndarray.
#[allow(unsafe_code)]
unsafe fn data_of<T>(array: &Bound<'_, PyAny>) -> *mut T {
    // SAFETY: our caller's promise.
    unsafe { (*array.as_ptr().cast::<PyArrayObject>()).fields.data.cast() }
}
