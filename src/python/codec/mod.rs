//! The encode and decode functions. Each format package exports the methods of one `Codec`.

mod header;
mod input;
#[cfg(feature = "server")]
mod json;

use std::mem::{self, ManuallyDrop};
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use super::array::{ArrayMaker, Borrowed, Ownership};
use super::bytes_object::{Pages, filled_bytes};
use super::errors::{EncodeError, Failure, decode_error, encode_error};
use super::gil::detach_if_large;
use super::weights::StoredTensor;
use crate::codec::{Decoded, Direction, Envelope, Format, Header, Named, Outgoing, Plan, check_size};
use crate::tensor::{DEFAULT_MAX_BYTES, DType};
use crate::weights::Folder;
use crate::wire::packed::Kernel;
use header::{CompactHeader, Keyword, Request, Response, keywords};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Codec>()?;
    module.add_class::<Request>()?;
    module.add_class::<Response>()?;
    #[cfg(feature = "server")]
    module.add_function(wrap_pyfunction!(json::read_json, module)?)?;
    module.add("VARINT_KERNEL", Kernel::best().name())
}

fn to_bytes<'py>(py: Python<'py>, plan: &Plan) -> PyResult<Bound<'py, PyAny>> {
    let size = plan.size();
    filled_bytes(py, size, Pages::Huge, |out| detach_if_large(py, size, || plan.write(out)).map_err(encode_error))
}

#[pyclass(frozen, module = "tensorwire._native")]
struct Codec(&'static dyn Format);

#[pymethods]
#[allow(clippy::too_many_arguments)]
impl Codec {
    #[new]
    fn new(format: &str) -> PyResult<Self> {
        <dyn Format>::by_name(format)
            .map(Self)
            .ok_or_else(|| PyValueError::new_err(format!("no format is named {format:?}")))
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> (Bound<'py, PyType>, (&'static str,)) {
        (slf.get_type(), (slf.get().0.name(),))
    }

    /// Serialize one array.
    ///
    /// `typed` lists the elements in the format's typed field instead of its raw bytes. `dtype`
    /// names a type narrower than a byte, such as "uint3", to store an integer array as.
    #[pyo3(signature = (array, *, typed = false, name = None, dtype = None))]
    fn encode_tensor<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        typed: bool,
        name: Option<&str>,
        dtype: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let borrowed = match dtype {
            None => Borrowed::one(array).map_err(Failure::while_encoding)?,
            Some(dtype) => borrow_as(array, dtype)?,
        };
        let (format, tensors) = (self.0, borrowed.tensors());
        let plan = detach_if_large(array.py(), sizing_work(tensors, typed), || {
            format.plan_tensor(name.unwrap_or_default(), &tensors[0].1, typed)
        });
        to_bytes(array.py(), &plan.map_err(encode_error)?)
    }

    /// Read one tensor from a buffer or a message, as a read-only view where the wire allows.
    ///
    /// `copy=True` always gives an aligned, writable copy, and `copy=False` a view or an error.
    /// `aligned=True` copies a view that is not aligned. `max_bytes` limits the decoded size.
    /// `folder` is that of the model, for a tensor whose data lies in another file.
    #[pyo3(signature = (data, *, copy = None, aligned = false, max_bytes = DEFAULT_MAX_BYTES, folder = None))]
    #[allow(unsafe_code)]
    fn decode_tensor<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        copy: Option<bool>,
        aligned: bool,
        max_bytes: usize,
        folder: Option<PathBuf>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let ownership = Ownership { copy, aligned };
        input::with_message(data, self.0.tensor_name().unwrap_or_default(), ownership, |message, base| {
            let decode = || {
                let mut folder = folder.as_deref().map(Folder::new);
                // SAFETY: the tensor points into `message`, which `base` keeps alive.
                let tensor =
                    unsafe { StoredTensor::new(self.0.locate_tensor(message.into())?, base, folder.as_mut()) }?;
                check_size([tensor.stored()], max_bytes, "max_bytes")?;
                tensor.to_array(data.py(), ownership)
            };
            decode().map_err(Failure::while_decoding)
        })
    }

    /// Serialize a request from a dict of arrays.
    ///
    /// `outputs` names the outputs that are wanted. A field that the format has no room for is an error.
    #[pyo3(signature = (
        inputs, *, model = None, typed = None, version = None, label = None, signature = None, outputs = None,
        id = None, parameters = None, input_parameters = None, output_parameters = None, client_id = None,
        request_options = None, predict_streamed_options = None,
    ))]
    fn encode_request<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        model: Option<&str>,
        typed: Option<bool>,
        version: Keyword,
        label: Keyword,
        signature: Keyword,
        outputs: Keyword,
        id: Keyword,
        parameters: Keyword,
        input_parameters: Keyword,
        output_parameters: Keyword,
        client_id: Keyword,
        request_options: Keyword,
        predict_streamed_options: Keyword,
    ) -> PyResult<Bound<'py, PyAny>> {
        let fields = keywords!(
            version,
            label,
            signature,
            outputs,
            id,
            parameters,
            input_parameters,
            output_parameters,
            client_id,
            request_options,
            predict_streamed_options
        );
        self.encode(
            Direction::Request,
            inputs,
            model.unwrap_or_default(),
            fields.as_ref().map(|fields| &fields[..]),
            typed,
        )
    }

    /// Serialize a response from a dict of arrays.
    ///
    /// `typed` is true by default for TensorFlow Serving alone. A field that the format has no room for is an error.
    #[pyo3(signature = (
        outputs, *, model = None, typed = None, version = None, label = None, signature = None, id = None,
        parameters = None, output_parameters = None, status = None, info = None,
    ))]
    fn encode_response<'py>(
        &self,
        outputs: &Bound<'py, PyAny>,
        model: Option<&str>,
        typed: Option<bool>,
        version: Keyword,
        label: Keyword,
        signature: Keyword,
        id: Keyword,
        parameters: Keyword,
        output_parameters: Keyword,
        status: Keyword,
        info: Keyword,
    ) -> PyResult<Bound<'py, PyAny>> {
        let fields = keywords!(version, label, signature, id, parameters, output_parameters, status, info);
        self.encode(
            Direction::Response,
            outputs,
            model.unwrap_or_default(),
            fields.as_ref().map(|fields| &fields[..]),
            typed,
        )
    }

    /// Read a request from a buffer or a message. The options are those of `decode_tensor`.
    #[pyo3(signature = (data, *, copy = None, aligned = false, max_bytes = DEFAULT_MAX_BYTES))]
    fn decode_request(
        &self,
        data: &Bound<'_, PyAny>,
        copy: Option<bool>,
        aligned: bool,
        max_bytes: usize,
    ) -> PyResult<Py<Request>> {
        self.decode(Direction::Request, data, Ownership { copy, aligned }, max_bytes, |tensors, header| {
            Py::new(data.py(), Request { inputs: tensors, header })
        })
    }

    /// Read a response from a buffer or a message. The options are those of `decode_tensor`.
    #[pyo3(signature = (data, *, copy = None, aligned = false, max_bytes = DEFAULT_MAX_BYTES))]
    fn decode_response(
        &self,
        data: &Bound<'_, PyAny>,
        copy: Option<bool>,
        aligned: bool,
        max_bytes: usize,
    ) -> PyResult<Py<Response>> {
        self.decode(Direction::Response, data, Ownership { copy, aligned }, max_bytes, |tensors, header| {
            Py::new(data.py(), Response { outputs: tensors, header })
        })
    }
}

impl Codec {
    fn envelope(&self, direction: Direction) -> PyResult<&'static Envelope> {
        self.0
            .envelope(direction)
            .ok_or_else(|| PyValueError::new_err(format!("{} has no {}", self.0.name(), direction.name())))
    }

    /// Most calls give at most a model. Building, checking and dropping a whole header would take a
    /// fifth of a small message's time.
    fn encode<'py>(
        &self,
        direction: Direction,
        arrays: &Bound<'py, PyAny>,
        model: &str,
        fields: Option<&[(&str, Keyword)]>,
        typed: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (format, envelope) = (self.0, self.envelope(direction)?);
        let typed = typed.unwrap_or(envelope.typed_by_default);
        let encode = |header: &Header| encode_message(format, direction, header, arrays, typed);
        if fields.is_none() && model.is_empty() {
            return encode(Header::EMPTY);
        }
        if fields.is_none() && envelope.carries.contains(&"model") {
            // Only the model is set, so only that is dropped.
            let mut header = ManuallyDrop::new(Header::default());
            header.model = model.to_owned();
            let encoded = encode(&header);
            header.model = String::new();
            return encoded;
        }
        let header = Header { model: model.to_owned(), ..header::from_keywords(fields.unwrap_or_default())? };
        format.check_header(direction, &header).map_err(encode_error)?;
        encode(&header)
    }

    #[allow(unsafe_code)]
    #[inline]
    fn decode<T>(
        &self,
        direction: Direction,
        data: &Bound<'_, PyAny>,
        ownership: Ownership,
        max_bytes: usize,
        wrap: impl FnOnce(Py<PyDict>, CompactHeader) -> PyResult<T>,
    ) -> PyResult<T> {
        input::with_message(data, self.envelope(direction)?.full_name, ownership, |message, base| {
            let mut decoded = Decoded::default();
            self.0.read(direction, message, &mut decoded).map_err(decode_error)?;
            check_size(decoded.tensors.iter().map(|(_, stored)| stored), max_bytes, "max_bytes")
                .map_err(decode_error)?;
            // SAFETY: the tensors point into `message`, which `base` keeps alive.
            let arrays = unsafe { ArrayMaker::new(base, ownership) }.make_dict(&decoded.tensors, direction.role());
            let header = CompactHeader::take(&mut decoded.header);
            // `take` left it empty, and dropping it would still cost a call for each of its maps.
            mem::forget(decoded.header);
            wrap(arrays.map_err(Failure::while_decoding)?.unbind(), header)
        })
    }
}

fn encode_message<'py>(
    format: &'static dyn Format,
    direction: Direction,
    header: &Header,
    arrays: &Bound<'py, PyAny>,
    typed: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let mut borrowed = Borrowed::default();
    borrowed.fill(arrays, direction).map_err(Failure::while_encoding)?;
    let message = Outgoing { direction, header, tensors: borrowed.tensors(), typed };
    let plan = detach_if_large(arrays.py(), sizing_work(message.tensors, typed), || format.plan(message));
    to_bytes(arrays.py(), &plan.map_err(encode_error)?)
}

/// Sizing reads the elements only where they become varints.
fn sizing_work(tensors: &[Named], typed: bool) -> usize {
    let may_be_varints = |dtype| typed && !matches!(dtype, DType::Float32 | DType::Float64 | DType::String);
    tensors
        .iter()
        .filter(|(_, tensor)| may_be_varints(tensor.dtype))
        .fold(0, |work, (_, tensor)| work.saturating_add(tensor.size()))
}

/// Borrows an integer array as the sub-byte type that `dtype` names.
fn borrow_as<'py>(array: &Bound<'py, PyAny>, dtype: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
    let (codes, name): (Bound<PyAny>, String) =
        array.py().import("tensorwire._arrays")?.call_method1("as_narrow_codes", (array, dtype))?.extract()?;
    let dtype = DType::from_name(&name).ok_or_else(|| EncodeError::new_err(format!("no format can carry {name}")))?;
    let mut borrowed = Borrowed::one(&codes).map_err(Failure::while_encoding)?;
    borrowed.reinterpret(dtype);
    Ok(borrowed)
}
