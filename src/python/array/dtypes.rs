//! numpy's dtype objects for the core's element types.

use numpy::npyffi::NPY_TYPES;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::python::errors::Failure;
use crate::tensor::{Class, DType, DTypeOrigin, Error, ErrorKind};

static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];

#[inline]
pub fn to_numpy(py: Python<'_>, dtype: DType) -> Result<&Bound<'_, PyArrayDescr>, Failure> {
    Ok(DESCRIPTORS[dtype as usize].get_or_try_init(py, || create(py, dtype).map(Bound::unbind))?.bind(py))
}

fn create(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>, Failure> {
    Ok(match dtype.origin() {
        DTypeOrigin::Numpy if dtype.class() == Class::String => PyArrayDescr::object(py),
        DTypeOrigin::Numpy => PyArrayDescr::new(py, dtype.name())?,
        DTypeOrigin::Uint8 => PyArrayDescr::of::<u8>(py),
        DTypeOrigin::Record => PyArrayDescr::new(py, vec![(dtype.name(), &dtype.name()[1..])])?,
        DTypeOrigin::MlDtypes => {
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
pub fn from_numpy(descriptor: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool), Failure> {
    match builtin(descriptor) {
        Some(dtype) => Ok((dtype, descriptor.byteorder() == b'>')),
        None => from_extension(descriptor),
    }
}

/// The element type of an exact ndarray, if that is one of numpy's own.
pub fn of_plain_array(value: &Bound<'_, PyAny>) -> Option<DType> {
    builtin(&value.cast_exact::<PyUntypedArray>().ok()?.dtype())
}

#[inline]
fn builtin(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    let number = usize::try_from(descriptor.num()).ok()?;
    BY_NUMBER.get(number).copied().flatten()
}

static BY_NUMBER: [Option<DType>; NPY_TYPES::NPY_HALF as usize + 1] = {
    let long = size_of::<std::ffi::c_long>() == 8;
    let mut table = [None; _];
    table[NPY_TYPES::NPY_BOOL as usize] = Some(DType::Bool);
    table[NPY_TYPES::NPY_BYTE as usize] = Some(DType::Int8);
    table[NPY_TYPES::NPY_UBYTE as usize] = Some(DType::UInt8);
    table[NPY_TYPES::NPY_SHORT as usize] = Some(DType::Int16);
    table[NPY_TYPES::NPY_USHORT as usize] = Some(DType::UInt16);
    table[NPY_TYPES::NPY_INT as usize] = Some(DType::Int32);
    table[NPY_TYPES::NPY_UINT as usize] = Some(DType::UInt32);
    table[NPY_TYPES::NPY_LONGLONG as usize] = Some(DType::Int64);
    table[NPY_TYPES::NPY_ULONGLONG as usize] = Some(DType::UInt64);
    table[NPY_TYPES::NPY_HALF as usize] = Some(DType::Float16);
    table[NPY_TYPES::NPY_FLOAT as usize] = Some(DType::Float32);
    table[NPY_TYPES::NPY_DOUBLE as usize] = Some(DType::Float64);
    table[NPY_TYPES::NPY_CFLOAT as usize] = Some(DType::Complex64);
    table[NPY_TYPES::NPY_CDOUBLE as usize] = Some(DType::Complex128);
    table[NPY_TYPES::NPY_OBJECT as usize] = Some(DType::String);
    table[NPY_TYPES::NPY_LONG as usize] = Some(if long { DType::Int64 } else { DType::Int32 });
    table[NPY_TYPES::NPY_ULONG as usize] = Some(if long { DType::UInt64 } else { DType::UInt32 });
    // There, a long double is a double.
    if cfg!(any(target_env = "msvc", all(target_vendor = "apple", target_arch = "aarch64"))) {
        table[NPY_TYPES::NPY_LONGDOUBLE as usize] = Some(DType::Float64);
        table[NPY_TYPES::NPY_CLONGDOUBLE as usize] = Some(DType::Complex128);
    }
    table
};

fn from_extension(descriptor: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool), Failure> {
    let py = descriptor.py();
    let is_known = |dtype: &&DType| DESCRIPTORS[**dtype as usize].get(py).is_some_and(|known| known.is(descriptor));
    if let Some(&dtype) = DType::ALL.iter().find(is_known) {
        return Ok((dtype, false));
    }
    let named = |name: &str, origin| DType::from_name(name).filter(|dtype| dtype.origin() == origin);
    if let Some([name]) = descriptor.names().as_deref()
        && let Some(dtype) = named(name, DTypeOrigin::Record)
    {
        let (part, big_endian) = from_numpy(&descriptor.get_field(name)?.0)?;
        if part.name() == &name[1..] && dtype.size() == descriptor.itemsize() {
            return Ok((dtype, big_endian));
        }
    } else if let Some(dtype) = named(descriptor.typeobj().name()?.to_str()?, DTypeOrigin::MlDtypes)
        && dtype.size() == descriptor.itemsize()
    {
        // From now on it is found without reading its name.
        to_numpy(py, dtype)?;
        return Ok((dtype, descriptor.byteorder() == b'>'));
    }
    Err(Error::new(ErrorKind::UnsupportedType, format_args!("no format can carry dtype {descriptor}")).into())
}
