//! The server's JSON readers, for `tensorwire predict`.

use bytes::Bytes;
use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::header::Request;
use crate::codec::Header;
use crate::json::{Allowance, Value};
use crate::protocols::kserve::http as kserve;
use crate::protocols::tfserving::http as tfserving;
use crate::python::array::{copy_numbers, new_strings};
use crate::python::errors::{DecodeError, Failure, decode_error};
use crate::tensor::{self, Array, Arrays, DEFAULT_MAX_BYTES, DType, Data, invalid};
use crate::transport::{Lease, Limit, Status};

/// Read one tensor, an object of them, or the body of a request to KServe or TensorFlow Serving.
///
/// A tensor that is the whole text is called `default_name`. With `name`, tensors are read as that input.
/// `declared` gives the dtypes of a signature's inputs, and is called only if the text states none.
#[pyfunction]
pub fn read_json(
    text: &[u8],
    name: Option<&str>,
    default_name: &str,
    declared: &Bound<'_, PyAny>,
) -> PyResult<Request> {
    let (py, mut lease) = (declared.py(), Lease::default());
    let allowance = &mut Allowance::new(Limit { bytes: DEFAULT_MAX_BYTES, option: "the limit" }, &mut lease);
    let document = Value::document(text).map_err(decode_error)?;
    let request = match form_of(document).map_err(decode_error)? {
        Form::KServe => {
            let request =
                kserve::read_request(&Bytes::copy_from_slice(text), text.len(), allowance).map_err(refusal)?;
            if !request.shared.is_empty() {
                return Err(DecodeError::new_err("an input is in shared memory"));
            }
            return to_request(py, request.header, request.inputs);
        }
        Form::TfServing => tfserving::Request::read(text, allowance).map_err(refusal)?,
        Form::Tensors => tfserving::Request::of_inputs(document),
    };
    let dtypes: HashMap<String, Option<String>> = declared.call1((&request.header.signature,))?.extract()?;
    let dtype_of = |key: &str| DType::from_name(dtypes.get(name.unwrap_or(key))?.as_ref()?);
    let lone_name = || match (name, dtypes.len()) {
        (Some(name), _) => Ok(name),
        _ if !document.is_record() => Ok(default_name),
        (_, ..=1) => Ok(dtypes.keys().next().map_or(tfserving::UNNAMED_INPUT, String::as_str)),
        (_, count) => Err(invalid!("the model has {count} inputs, so each must be given by name")),
    };
    let inputs = request.read_inputs(dtype_of, lone_name, allowance).map_err(refusal)?;
    to_request(py, request.header, inputs)
}

enum Form {
    KServe,
    TfServing,
    /// One tensor, or an object of them.
    Tensors,
}

fn form_of(document: Value) -> tensor::Result<Form> {
    if !document.is_record() {
        return Ok(Form::Tensors);
    }
    let (fields, others) = document.fields_and_others(["instances", "inputs", "signature_name", "parameters"])?;
    Ok(match fields {
        [None, Some(inputs), ..] if inputs.is_list_of_records() => Form::KServe,
        // One tensor among several may be called "inputs".
        [None, Some(inputs), None, None] if !inputs.is_record() && !others.is_empty() => Form::Tensors,
        [None, None, ..] => Form::Tensors,
        _ => Form::TfServing,
    })
}

fn refusal(status: Status) -> PyErr {
    DecodeError::new_err(status.message().to_owned())
}

fn to_request(py: Python<'_>, header: Header, arrays: Arrays) -> PyResult<Request> {
    let inputs = PyDict::new(py);
    for (name, Array { dtype, shape, data }) in arrays {
        let array = match data {
            Data::Strings(strings) => {
                new_strings(py, &shape, true, |visit| strings.iter().try_for_each(|string| visit(string, 1)))
            }
            Data::Numbers(bytes) => copy_numbers(py, dtype, &bytes),
        };
        let array = array.map_err(Failure::while_decoding)?;
        inputs.set_item(name, array.call_method1("reshape", (PyTuple::new(py, shape)?,))?)?;
    }
    Ok(Request::of(inputs.unbind(), header))
}
