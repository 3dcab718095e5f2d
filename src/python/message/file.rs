//! A `.proto` file, from which `tensorwire.pb2` makes classes and modules.

use prost::Message as _;
use prost_types::FileDescriptorProto;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::call::Object;
use super::{fields, methods, registry};
use crate::message::{File, SchemaError};

impl From<SchemaError> for PyErr {
    fn from(error: SchemaError) -> Self {
        PyValueError::new_err(error.to_string())
    }
}

type Numbered = Vec<(&'static str, i64)>;

#[pyclass(frozen, name = "File", module = "tensorwire._native.message")]
pub struct PyFile {
    file: &'static File,
    descriptor: FileDescriptorProto,
}

#[pymethods]
impl PyFile {
    #[new]
    fn new(serialized: &[u8], imports: Vec<Bound<'_, Self>>) -> PyResult<Self> {
        let descriptor = FileDescriptorProto::decode(serialized).map_err(SchemaError::from)?;
        let imports = imports.iter().map(|import| import.get().file).collect();
        Ok(Self { file: File::build(&descriptor, imports)?, descriptor })
    }

    #[staticmethod]
    fn read_set(serialized: &[u8]) -> PyResult<Vec<Self>> {
        Ok(File::build_set(serialized)?.into_iter().map(|(file, descriptor)| Self { file, descriptor }).collect())
    }

    #[getter]
    fn name(&self) -> &str {
        &self.file.name
    }

    #[getter]
    fn package(&self) -> &str {
        self.descriptor.package()
    }

    fn imports(&self) -> Vec<(&str, bool)> {
        let names = self.descriptor.dependency.iter().zip(0..);
        names.map(|(name, index)| (&**name, self.descriptor.public_dependency.contains(&index))).collect()
    }

    fn messages(&self) -> Vec<(&str, Numbered)> {
        let messages = self.file.messages.iter();
        messages.map(|ty| (&*ty.full_name, ty.fields().iter().map(|f| (&*f.name, f.number.into())).collect())).collect()
    }

    fn enums(&self) -> Vec<(&str, Numbered)> {
        let enums = self.file.enums.iter();
        enums.map(|ty| (&*ty.full_name, ty.values.iter().map(|value| (&*value.0, value.1.into())).collect())).collect()
    }

    /// Makes the class of the message at `index` in `messages`.
    fn new_class<'py>(&self, py: Python<'py>, index: usize, mixins: Vec<Object<'py>>) -> PyResult<Bound<'py, PyType>> {
        let ty = *self.file.messages.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        let class = ty.fields().iter().fold(methods::class(), fields::define).build(py, ty.name(), &mixins)?;
        let object = class.bind(py).clone();
        registry::add(py, ty, class).map(|()| object)
    }
}
