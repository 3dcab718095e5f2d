//! numpy's dtype objects for the core's element types.

use numpy::npyffi::NPY_TYPES;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::python::errors::Failure;
use crate::tensor::{Class, DType, Error, ErrorKind, Home};

static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];

#[inline]
pub fn to_numpy(py: Python<'_>, dtype: DType) -> Result<&Bound<'_, PyArrayDescr>, Failure> {
    Ok(DESCRIPTORS[dtype as usize].get_or_try_init(py, || create(py, dtype).map(Bound::unbind))?.bind(py))
}

fn create(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>, Failure> {
    Ok(match dtype.home() {
        Home::Numpy if dtype.class() == Class::String => PyArrayDescr::object(py),
        Home::Numpy => PyArrayDescr::new(py, dtype.name())?,
        Home::Uint8 => PyArrayDescr::of::<u8>(py),
        Home::Record => PyArrayDescr::new(py, vec![(dtype.name(), &dtype.name()[1..])])?,
        Home::MlDtypes => {
            let module = py.import("ml_dtypes")?;
            let Some(scalar) = module.getattr_opt(dtype.name())? else {
                let message = format!("{dtype} needs a newer ml_dtypes than {}", module.getattr("__version__")?);
                return Err(Error::new(ErrorKind::UnsupportedType, message).into());
            };
            PyArrayDescr::new(py, scalar)?
        }
    })
}

/// The element type, and whether it is big-endian. Of the string dtypes, only `object` is known.
#[inline]
pub fn from_numpy(descriptor: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool), Failure> {
    let builtin = descriptor.num() <= NPY_TYPES::NPY_HALF as i32;
    let dtype = match (builtin, descriptor.kind(), descriptor.itemsize()) {
        (true, b'f', 4) => DType::Float32,
        (true, b'f', 2) => DType::Float16,
        (true, b'f', 8) => DType::Float64,
        (true, b'i', 1) => DType::Int8,
        (true, b'i', 2) => DType::Int16,
        (true, b'i', 4) => DType::Int32,
        (true, b'i', 8) => DType::Int64,
        (true, b'u', 1) => DType::UInt8,
        (true, b'u', 2) => DType::UInt16,
        (true, b'u', 4) => DType::UInt32,
        (true, b'u', 8) => DType::UInt64,
        (true, b'c', 8) => DType::Complex64,
        (true, b'c', 16) => DType::Complex128,
        (true, b'b', _) => DType::Bool,
        (true, b'O', _) => DType::String,
        _ => return from_extension(descriptor),
    };
    Ok((dtype, descriptor.byteorder() == b'>'))
}

fn from_extension(descriptor: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool), Failure> {
    let py = descriptor.py();
    let is_known = |dtype: &&DType| DESCRIPTORS[**dtype as usize].get(py).is_some_and(|known| known.is(descriptor));
    if let Some(&dtype) = DType::ALL.iter().find(is_known) {
        return Ok((dtype, false));
    }
    let named = |name: &str, home| DType::from_name(name).filter(|dtype| dtype.home() == home);
    if let Some([name]) = descriptor.names().as_deref()
        && let Some(dtype) = named(name, Home::Record)
    {
        let (part, big_endian) = from_numpy(&descriptor.get_field(name)?.0)?;
        if part.name() == &name[1..] && dtype.size() == descriptor.itemsize() {
            return Ok((dtype, big_endian));
        }
    } else if let Some(dtype) = named(descriptor.typeobj().name()?.to_str()?, Home::MlDtypes)
        && dtype.size() == descriptor.itemsize()
    {
        // From now on it is found without reading its name.
        to_numpy(py, dtype)?;
        return Ok((dtype, descriptor.byteorder() == b'>'));
    }
    Err(Error::new(ErrorKind::UnsupportedType, format_args!("no format can carry dtype {descriptor}")).into())
}
