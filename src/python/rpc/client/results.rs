//! What calls give, as Python's objects.

use std::error::Error;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use http::HeaderMap;
use numpy::PyArray1;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern, prelude::*};

use crate::client::Progress;
use crate::codec::Direction;
use crate::protocols::common::client::{Answer, Description, Report, TensorSpec, Unsendable};
use crate::python::bytes_object::new_bytes;
use crate::python::errors::{Failure, encode_error};
use crate::python::rpc::arrays::to_numpy;
use crate::tensor::DType;
use crate::transport::{Result, Status};

const RESULTS: &str = "tensorwire._client.results";
/// These say how a reply travelled, and are no part of its metadata.
const TRANSPORT_HEADERS: [&str; 11] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "grpc-accept-encoding",
    "grpc-encoding",
    "grpc-message",
    "grpc-status",
    "keep-alive",
    "tensorwire-outputs",
    "transfer-encoding",
];

#[allow(clippy::large_enum_variant)]
pub enum Outcome {
    Outputs(Answer),
    Description(Description),
    Message(Bytes),
    Progress(Progress),
    Load(Report),
    Flag(bool),
    Done,
}

pub fn to_python(py: Python<'_>, outcome: Option<Result<Outcome>>) -> PyResult<Bound<'_, PyAny>> {
    match outcome {
        Some(Ok(Outcome::Outputs(answer))) => outputs(py, answer),
        Some(Ok(Outcome::Description(description))) => model_info(py, description),
        Some(Ok(Outcome::Message(message))) => new_bytes(py, &message),
        Some(Ok(Outcome::Progress(progress))) => progress_tuple(py, progress),
        Some(Ok(Outcome::Load(report))) => report_tuple(py, report),
        Some(Ok(Outcome::Flag(flag))) => flag.into_bound_py_any(py),
        Some(Ok(Outcome::Done)) | None => Ok(py.None().into_bound(py)),
        Some(Err(failure)) => Err(exception(py, &failure)?),
    }
}

/// The class has a default for each attribute that a reply leaves empty.
fn outputs(py: Python<'_>, Answer { header, outputs, metadata }: Answer) -> PyResult<Bound<'_, PyAny>> {
    static OUTPUTS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let arrays = to_numpy(py, outputs, Direction::Response).map_err(Failure::while_decoding)?;
    let outputs = OUTPUTS.import(py, RESULTS, "Outputs")?.call1((arrays,))?;
    for (name, text) in [(intern!(py, "model"), header.model), (intern!(py, "id"), header.id)] {
        if !text.is_empty() {
            outputs.setattr(name, text)?;
        }
    }
    if let Some(version) = &header.version {
        outputs.setattr(intern!(py, "version"), version)?;
    }
    if !header.parameters.is_empty() {
        outputs.setattr(intern!(py, "parameters"), &header.parameters)?;
    }
    if let Some(metadata) = metadata_of(py, &metadata)? {
        outputs.setattr(intern!(py, "metadata"), metadata)?;
    }
    Ok(outputs)
}

fn report_tuple(py: Python<'_>, report: Report) -> PyResult<Bound<'_, PyAny>> {
    let arrays = |outputs| to_numpy(py, outputs, Direction::Response).map_err(Failure::while_decoding);
    let answers = report
        .answers
        .into_iter()
        .map(|(request, replies)| Ok((request, replies.into_iter().map(arrays).collect::<PyResult<Vec<_>>>()?)));
    let (answers, latencies) = (answers.collect::<PyResult<Vec<_>>>()?, PyArray1::from_vec(py, report.latencies));
    (report.elapsed.as_secs_f64(), latencies, report.failures, answers).into_bound_py_any(py)
}

fn progress_tuple(py: Python<'_>, Progress { headers, reply, status, .. }: Progress) -> PyResult<Bound<'_, PyAny>> {
    let (code, details) = status.as_ref().map(|status| (status.code() as i32, status.message())).unzip();
    let (headers, trailers) = (headers.unwrap_or_default(), status.as_ref().map(trailers_of).unwrap_or_default());
    let reply = reply.map(|reply| new_bytes(py, &reply)).transpose()?;
    (code, details, metadata_pairs(&headers), metadata_pairs(&trailers), reply).into_bound_py_any(py)
}

fn metadata_pairs(headers: &HeaderMap) -> Vec<(&str, &[u8])> {
    let own = headers.iter().filter(|(name, _)| !TRANSPORT_HEADERS.contains(&name.as_str()));
    own.map(|(name, value)| (name.as_str(), value.as_bytes())).collect()
}

/// tonic takes the binary details out of the trailers, and this puts them back.
fn trailers_of(status: &Status) -> HeaderMap {
    let mut trailers = status.metadata().clone().into_headers();
    if !status.details().is_empty() {
        trailers
            .extend(STANDARD_NO_PAD.encode(status.details()).parse().map(|value| (Status::GRPC_STATUS_DETAILS, value)));
    }
    trailers
}

fn metadata_of<'py>(py: Python<'py>, headers: &HeaderMap) -> PyResult<Option<Bound<'py, PyAny>>> {
    static FROM_HEADERS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let pairs = metadata_pairs(headers);
    if pairs.is_empty() {
        return Ok(None);
    }
    FROM_HEADERS.import(py, "tensorwire._rpc.metadata", "from_headers")?.call1((pairs,)).map(Some)
}

pub fn exception(py: Python<'_>, failure: &Status) -> PyResult<PyErr> {
    if let Some(Unsendable(error)) = failure.source().and_then(|cause| cause.downcast_ref()) {
        return Ok(encode_error(error.clone()));
    }
    let error =
        py.import("tensorwire._errors")?.call_method1("RpcError", (failure.code() as i32, failure.message()))?;
    if let Some(metadata) = metadata_of(py, &trailers_of(failure))? {
        error.setattr("metadata", metadata)?;
    }
    Ok(PyErr::from_value(error))
}

fn model_info(py: Python<'_>, description: Description) -> PyResult<Bound<'_, PyAny>> {
    let results = py.import(RESULTS)?;
    let declared = |specs: Vec<TensorSpec>| {
        let tensors = PyDict::new(py);
        for TensorSpec { name, dtype, shape } in specs {
            let shape = shape.map(|dims| dims.into_iter().map(|dim| (dim >= 0).then_some(dim)).collect::<Vec<_>>());
            tensors.set_item(name, (dtype.map(DType::name), shape))?;
        }
        Ok::<_, PyErr>(tensors)
    };
    let (signatures, default) = (PyDict::new(py), description.default_signature().map(|found| found.name.clone()));
    for signature in description.signatures {
        let fields = (declared(signature.inputs)?, declared(signature.outputs)?, signature.method);
        signatures.set_item(signature.name, results.call_method1("SignatureInfo", fields)?)?;
    }
    results
        .call_method1("model_info", (description.name, description.versions, description.platform, signatures, default))
}
