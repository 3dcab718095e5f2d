//! The `data` argument of the decode functions: a buffer or a message.

use std::slice;
use std::sync::Arc;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView};
use pyo3::{ffi, intern};

use crate::python::array::{Memory, Ownership};
use crate::python::errors::DecodeError;
use crate::python::message;
use crate::wire::Fields;

/// Calls `decode` with the message in `data`, and an object that keeps its bytes alive in place.
#[inline]
pub fn with_message<'py, T>(
    data: &Bound<'py, PyAny>,
    full_name: &str,
    ownership: Ownership,
    decode: impl FnOnce(Fields, &Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<T> {
    match data.cast_exact::<PyBytes>() {
        Ok(bytes) => decode(Fields::new(bytes.as_bytes()), data),
        Err(_) => with_other(data, full_name, ownership, Box::new(decode)),
    }
}

type Decode<'f, 'py, T> = Box<dyn FnOnce(Fields, &Bound<'py, PyAny>) -> PyResult<T> + 'f>;

#[allow(unsafe_code)]
fn with_other<'py, T>(
    data: &Bound<'py, PyAny>,
    full_name: &str,
    ownership: Ownership,
    decode: Decode<'_, 'py, T>,
) -> PyResult<T> {
    let py = data.py();
    let check_name = |found: &str| match found == full_name {
        true => Ok(()),
        false => Err(PyTypeError::new_err(format!("expected a {full_name} message, got {found}"))),
    };
    // SAFETY: `data` is a live object.
    let copied = if unsafe { ffi::PyObject_CheckBuffer(data.as_ptr()) } != 0 {
        // Through a memoryview, because PyO3 refuses exporters that give no strides, such as ctypes.
        let view = PyMemoryView::from(data)?;
        let buffer = PyUntypedBuffer::get(&view)?;
        if buffer.is_c_contiguous() {
            let bytes = match buffer.len_bytes() {
                0 => &[][..],
                // SAFETY: the exporter keeps these bytes in place until `buffer` is dropped, and
                // the `Memory` that takes it outlives the call.
                len => unsafe { slice::from_raw_parts(buffer.buf_ptr().cast::<u8>(), len) },
            };
            return decode(Fields::new(bytes), &Memory::holding(py, buffer)?);
        }
        if ownership.copy == Some(false) {
            return Err(DecodeError::new_err("copy=False, but the buffer is not contiguous"));
        }
        view.call_method0(intern!(py, "tobytes"))?
    } else if let Some((name, outline)) = message::outline(data)? {
        check_name(&name)?;
        let outline = Arc::new(outline);
        return decode(Fields::from(&*outline), &Memory::holding(py, outline.clone())?);
    } else if let Some(descriptor) = data.getattr_opt(intern!(py, "DESCRIPTOR"))? {
        check_name(descriptor.getattr(intern!(py, "full_name"))?.extract()?)?;
        data.call_method0(intern!(py, "SerializeToString"))?
    } else {
        let found = data.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "expected a buffer such as bytes, or a {full_name} message, not {found}"
        )));
    };
    decode(Fields::new(copied.cast::<PyBytes>()?.as_bytes()), &copied)
}
