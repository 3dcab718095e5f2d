//! What `_hosting/onnx_file.py` must know of a model before it decides to read all of it.

use std::io::BufReader;
use std::path::PathBuf;

use pyo3::prelude::*;

use super::bytes_object::new_bytes;
use super::exit;
use crate::schema::onnx::fields::{graph_proto, model_proto, tensor_proto};
use crate::weights::{FileError, open_file};
use crate::wire;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(skim, module)?)
}

/// The contents of a model's fields, without the raw data of its initializers. The file is not mapped.
#[pyfunction]
fn skim(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    const WEIGHTS: &[u32] = &[model_proto::GRAPH, graph_proto::INITIALIZER, tensor_proto::RAW_DATA];
    exit::protect_thread();
    let (file, mut contents) = (open_file(&path)?, Vec::new());
    let size = file.metadata().map_err(FileError::io(&path))?.len();
    py.detach(|| wire::skim(&mut BufReader::new(file), size, WEIGHTS, &mut contents)).map_err(FileError::io(&path))?;
    new_bytes(py, &contents)
}
