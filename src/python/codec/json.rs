//! The server's JSON readers, for the commands that call a model.

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::header::Request;
use crate::codec::Header;
use crate::json::{Allowance, Value};
use crate::protocols::kserve::http as kserve;
use crate::protocols::plain::json as plain;
use crate::protocols::tfserving::http as tfserving;
use crate::python::array::{copy_numbers, new_strings};
use crate::python::errors::{DecodeError, Failure, decode_error};
use crate::python::rpc::specs;
use crate::scheduler::Signature;
use crate::tensor::{self, Array, Arrays, DEFAULT_MAX_BYTES, Data};
use crate::transport::{Lease, Limit, Status};

/// Read one tensor, an object of them, a list of records, or the body of a request to KServe or TensorFlow Serving.
///
/// A tensor that is the whole text is called `default_name`. With `name`, tensors are read as that input.
/// `declared` gives the inputs of a signature, and is called only if the text states no dtypes.
/// KServe's binary tensors may follow the first `json_length` bytes.
#[pyfunction]
pub fn read_json(
    text: &[u8],
    json_length: usize,
    name: Option<&str>,
    default_name: &str,
    declared: &Bound<'_, PyAny>,
) -> PyResult<Request> {
    let (py, mut lease) = (declared.py(), Lease::default());
    let allowance = &mut Allowance::new(Limit { bytes: DEFAULT_MAX_BYTES, option: "the limit" }, &mut lease);
    let signature = |name: &str| {
        let inputs = Some(specs(declared.call1((name,))?.extract()?)).filter(|specs| !specs.is_empty());
        Ok::<_, PyErr>(Signature { inputs, ..Signature::default() })
    };
    let document = Value::document(text.get(..json_length).unwrap_or(text)).map_err(decode_error)?;
    let (header, inputs) = match form_of(document).map_err(decode_error)? {
        Form::KServe => {
            let request =
                kserve::read_request(&Bytes::copy_from_slice(text), json_length, allowance).map_err(refusal)?;
            if !request.shared.is_empty() {
                return Err(DecodeError::new_err("an input is in shared memory"));
            }
            (request.header, Ok(request.inputs))
        }
        Form::TfServing => {
            let request = tfserving::Request::read(text, allowance).map_err(refusal)?;
            let signature = signature(&request.header.signature)?;
            let dtype_of = |key: &str| signature.input(name.unwrap_or(key))?.dtype;
            let lone_name = || name.map_or_else(|| tfserving::lone_name(&signature), Ok);
            let inputs = request.read_inputs(dtype_of, lone_name, allowance);
            (request.header, inputs)
        }
        Form::Plain => (Header::default(), plain::read(text, &signature("")?, allowance).map(|request| request.inputs)),
        Form::Tensor => {
            // Text that is no JSON at all ends up here too.
            document.check().map_err(decode_error)?;
            let (name, signature) = (name.unwrap_or(default_name), signature("")?);
            let array = plain::read_value(name, signature.input(name), document, allowance);
            (Header::default(), array.map(|array| array.map(|array| (name.into(), array)).into_iter().collect()))
        }
    };
    to_request(py, header, inputs.map_err(refusal)?)
}

enum Form {
    KServe,
    TfServing,
    /// An object of tensors, or a list of records.
    Plain,
    Tensor,
}

fn form_of(document: Value) -> tensor::Result<Form> {
    if !document.is_record() {
        return Ok(if document.is_list_of_records() { Form::Plain } else { Form::Tensor });
    }
    let (fields, others) = document.fields_and_others(["instances", "inputs", "signature_name", "parameters"])?;
    Ok(match fields {
        [None, Some(inputs), ..] if inputs.is_list_of_records() => Form::KServe,
        // One tensor among several may be called "inputs".
        [None, Some(inputs), None, None] if !inputs.is_record() && !others.is_empty() => Form::Plain,
        [None, None, ..] => Form::Plain,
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
