//! Python values as the bytes of a frame. Arrays, strings and the built-in containers are written here, and the
//! large ones among them go into the arena. Any other value is pickled.

use std::sync::Arc;

use bytes::Bytes;
use numpy::{PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::arena::{Arena, Block};
use crate::python::array::{Borrowed, dtypes, new_view};
use crate::python::bytes_object::new_bytes;
use crate::python::errors::Failure;
use crate::python::gil::detach_if_large;
use crate::tensor::{self, DType};
use crate::transport::Buffer;
use crate::wire::Output;

/// Fewer bytes cost less in the frame than in a block of their own.
const SHARED_FROM: usize = 16 << 10;
/// What lies deeper is left to pickle, which knows about cycles.
const MAX_DEPTH: usize = 32;
/// In place of a block's start: the bytes follow in the frame.
const IN_FRAME: usize = usize::MAX;

const NONE: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const STR: u8 = 4;
const BYTES: u8 = 5;
const LIST: u8 = 6;
const TUPLE: u8 = 7;
const DICT: u8 = 8;
const ARRAY: u8 = 9;
const PICKLED: u8 = 10;

/// The `base` of a received array. Nothing but that array can reach its memory.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Received(#[allow(dead_code)] Bytes);

pub struct Encoder<'a> {
    pub frame: Vec<u8>,
    pub blocks: Vec<Block>,
    pub arena: Option<&'a Arc<Arena>>,
}

impl Encoder<'_> {
    pub fn value(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> Result<(), Failure> {
        let py = value.py();
        if value.is_none() {
            self.frame.push(NONE);
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.bytes(py, BYTES, bytes.as_bytes())?;
        } else if let Some(text) = value.cast_exact::<PyString>().ok().and_then(|text| text.to_str().ok()) {
            self.bytes(py, STR, text.as_bytes())?;
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.frame.extend([BOOL, flag.is_true().into()]);
        } else if let Some(int) = value.cast_exact::<PyInt>().ok().and_then(|int| int.extract::<i64>().ok()) {
            self.frame.push(INT);
            self.frame.extend(int.to_ne_bytes());
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.frame.push(FLOAT);
            self.frame.extend(float.value().to_ne_bytes());
        } else if depth == MAX_DEPTH {
            self.pickled(value)?;
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.items(TUPLE, tuple.iter(), depth)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.items(LIST, list.to_tuple().iter(), depth)?;
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            // A copy, since another thread may change the dict while the GIL is released.
            self.items(DICT, dict.copy()?.iter().flat_map(<[_; 2]>::from), depth)?;
        } else if let Ok(array) = value.cast_exact::<PyUntypedArray>()
            && let Ok((dtype, _)) = dtypes::from_numpy(&array.dtype())
        {
            self.array(array, dtype, depth)?;
        } else {
            self.pickled(value)?;
        }
        Ok(())
    }

    fn array(&mut self, array: &Bound<'_, PyUntypedArray>, dtype: DType, depth: usize) -> Result<(), Failure> {
        self.frame.extend([ARRAY, dtype as u8, array.ndim() as u8]);
        array.shape().iter().for_each(|&size| self.size(size));
        if dtype == DType::String {
            return self.value(&array.call_method0("ravel")?.call_method0("tolist")?, depth + 1);
        }
        let borrowed = Borrowed::one(array)?;
        let (_, tensor) = &borrowed.tensors()[0];
        self.blob(array.py(), tensor.size(), |out| tensor.for_each_chunk(&mut |chunk| Ok(out.put(chunk)?)))
    }

    fn items<'py>(
        &mut self,
        tag: u8,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> Result<(), Failure> {
        self.frame.push(tag);
        let (place, mut count) = (self.frame.len(), 0usize);
        self.size(0);
        for item in items {
            self.value(&item, depth + 1)?;
            count += 1;
        }
        self.frame[place..][..size_of::<usize>()].copy_from_slice(&count.to_ne_bytes());
        Ok(())
    }

    fn pickled(&mut self, value: &Bound<'_, PyAny>) -> Result<(), Failure> {
        let pickled = value.py().import("pickle")?.call_method1("dumps", (value,))?;
        self.bytes(value.py(), PICKLED, pickled.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes())
    }

    fn bytes(&mut self, py: Python<'_>, tag: u8, bytes: &[u8]) -> Result<(), Failure> {
        self.frame.push(tag);
        self.blob(py, bytes.len(), |out| Ok(out.put(bytes)?))
    }

    fn blob(
        &mut self,
        py: Python<'_>,
        len: usize,
        fill: impl Send + FnOnce(&mut Output) -> tensor::Result<()>,
    ) -> Result<(), Failure> {
        self.size(len);
        let block = self.arena.filter(|_| len >= SHARED_FROM).and_then(|arena| arena.allocate(len));
        if len >= SHARED_FROM {
            self.size(block.as_ref().map_or(IN_FRAME, |block| block.start));
        }
        Ok(detach_if_large(py, len, || match block {
            Some(mut block) => block.fill(fill).map(|()| self.blocks.push(block)),
            None => Output::append_to(&mut self.frame, len, fill),
        })?)
    }

    fn size(&mut self, size: usize) {
        self.frame.extend(size.to_ne_bytes());
    }
}

pub struct Decoder<'a> {
    pub frame: &'a [u8],
    pub arena: Option<&'a Arc<Arena>>,
}

enum Blob<'a> {
    InFrame(&'a [u8]),
    Shared(Block),
}

impl AsRef<[u8]> for Blob<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::InFrame(bytes) => bytes,
            Self::Shared(block) => block.as_ref(),
        }
    }
}

impl<'a> Decoder<'a> {
    pub fn value<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyAny>, Failure> {
        let [tag] = self.take()?;
        Ok(match tag {
            NONE => py.None().into_bound(py),
            BOOL => (self.take()? != [0]).into_bound_py_any(py)?,
            INT => i64::from_ne_bytes(self.take()?).into_bound_py_any(py)?,
            FLOAT => f64::from_ne_bytes(self.take()?).into_bound_py_any(py)?,
            STR => PyString::from_bytes(py, self.blob()?.as_ref())?.into_any(),
            BYTES => new_bytes(py, self.blob()?.as_ref())?.into_any(),
            LIST => PyList::new(py, self.items(py)?)?.into_any(),
            TUPLE => PyTuple::new(py, self.items(py)?)?.into_any(),
            DICT => {
                let dict = PyDict::new(py);
                for _ in 0..self.size()? / 2 {
                    dict.set_item(self.value(py)?, self.value(py)?)?;
                }
                dict.into_any()
            }
            ARRAY => self.array(py)?,
            PICKLED => py.import("pickle")?.call_method1("loads", (new_bytes(py, self.blob()?.as_ref())?,))?,
            _ => return Err(damaged()),
        })
    }

    #[allow(unsafe_code)]
    fn array<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyAny>, Failure> {
        let [dtype, rank] = self.take()?;
        let dtype = *DType::ALL.get(usize::from(dtype)).ok_or_else(damaged)?;
        let shape = (0..rank).map(|_| self.size()).collect::<Result<Vec<_>, _>>()?;
        if dtype == DType::String {
            let elements: Vec<Py<PyAny>> = self.value(py)?.extract()?;
            return Ok(PyArray1::from_vec(py, elements).call_method1("reshape", (shape,))?);
        }
        let bytes = match self.blob()? {
            Blob::InFrame(bytes) => Buffer::filled(bytes.len(), |out| Ok(out.put(bytes)?))?,
            Blob::Shared(block) => Bytes::from_owner(block),
        };
        if shape.iter().fold(dtype.size(), |size, &dim| size.saturating_mul(dim)) != bytes.len() {
            return Err(damaged());
        }
        let base = Bound::new(py, Received(bytes))?;
        // SAFETY: the size was just checked, `base` keeps the bytes in place, and no other array has them.
        unsafe { new_view(dtype, &shape, &base.get().0, base.clone().into_any(), true) }
    }

    fn items<'py>(&mut self, py: Python<'py>) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
        (0..self.size()?).map(|_| self.value(py)).collect()
    }

    fn blob(&mut self) -> Result<Blob<'a>, Failure> {
        let len = self.size()?;
        let blob = match if len < SHARED_FROM { IN_FRAME } else { self.size()? } {
            IN_FRAME => self.frame.split_off(..len).map(Blob::InFrame),
            start => self.arena.and_then(|arena| arena.adopt(start, len)).map(Blob::Shared),
        };
        blob.ok_or_else(damaged)
    }

    fn size(&mut self) -> Result<usize, Failure> {
        self.take().map(usize::from_ne_bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Failure> {
        let (first, rest) = self.frame.split_first_chunk().ok_or_else(damaged)?;
        self.frame = rest;
        Ok(*first)
    }
}

fn damaged() -> Failure {
    PyValueError::new_err("a message between processes is damaged").into()
}
