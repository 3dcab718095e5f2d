//! The `tensorwire._native.compiler` module.

use std::cell::Cell;
use std::rc::Rc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::compiler::{self, CompileFailure, SchemaInput};

pyo3::create_exception!(tensorwire._native.compiler, CompileError, PyValueError, "A mistake in a schema.");

/// `find` gives a name's text, its serialized descriptor, or `None`. What it raises passes through.
#[pyfunction]
fn compile(py: Python<'_>, names: Vec<String>, find: Py<PyAny>) -> PyResult<Vec<u8>> {
    let raised = Rc::new(Cell::new(None));
    let keep = Rc::clone(&raised);
    let compiled = compiler::compile(&names, move |name| {
        Python::attach(|py| source(find.bind(py), name)).unwrap_or_else(|error| {
            keep.set(Some(error));
            None
        })
    });
    compiled.or_else(|mistake| Err(raised.take().map_or_else(|| exception(py, mistake), Ok)?))
}

fn source(find: &Bound<'_, PyAny>, name: &str) -> PyResult<Option<SchemaInput>> {
    let found = find.call1((name,))?;
    if found.is_none() {
        return Ok(None);
    }
    found.extract().map(SchemaInput::Text).or_else(|_| found.extract().map(SchemaInput::Compiled)).map(Some)
}

fn exception(py: Python<'_>, mistake: CompileFailure) -> PyResult<PyErr> {
    let error = CompileError::new_err(mistake.message);
    error.value(py).setattr("file", mistake.file)?;
    error.value(py).setattr("place", mistake.place)?;
    Ok(error)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CompileError", module.py().get_type::<CompileError>())?;
    module.add_function(wrap_pyfunction!(compile, module)?)
}
