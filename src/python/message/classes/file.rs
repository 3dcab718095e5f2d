//! A `.proto` file, from which `tensorwire.pb2` makes classes and modules.

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::{extensions, fields, map, message, repeated};
use crate::message::{Extension, File, SchemaError};
use crate::python::message::cpython::{Class, Object, set_metaclass};
use crate::python::message::registry::{self, CLASSES, Classes, class_of};

impl From<SchemaError> for PyErr {
    fn from(error: SchemaError) -> Self {
        PyValueError::new_err(error.to_string())
    }
}

type Numbered = Vec<(&'static str, i64)>;

#[pyclass(frozen, name = "Extension", module = "tensorwire._native.message")]
pub struct PyExtension(&'static Extension);

#[pymethods]
impl PyExtension {
    #[getter]
    fn full_name(&self) -> &str {
        &self.0.full_name
    }

    #[getter]
    fn number(&self) -> u32 {
        self.0.number()
    }

    #[getter]
    fn extendee(&self) -> &str {
        self.0.extendee()
    }
}

#[pyclass(frozen, name = "File", module = "tensorwire._native.message")]
pub struct PyFile {
    file: &'static File,
}

fn files(files: &[Bound<'_, PyFile>]) -> Vec<&'static File> {
    files.iter().map(|file| file.get().file).collect()
}

#[pymethods]
impl PyFile {
    #[new]
    fn new(serialized: &[u8], imports: Vec<Bound<'_, Self>>) -> PyResult<Self> {
        Ok(Self { file: File::build(serialized, files(&imports))? })
    }

    #[getter]
    fn name(&self) -> &str {
        &self.file.name
    }

    #[getter]
    fn package(&self) -> &str {
        &self.file.package
    }

    fn imports(&self) -> Vec<(&str, bool)> {
        self.file.imports.iter().map(|import| (&*import.name, import.is_public)).collect()
    }

    fn extensions(&self) -> Vec<PyExtension> {
        self.file.extensions.iter().map(PyExtension).collect()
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
    fn new_class<'py>(
        &self,
        index: usize,
        mixins: Vec<Object<'py>>,
        metaclass: Bound<'py, PyType>,
    ) -> PyResult<Bound<'py, PyType>> {
        let py = metaclass.py();
        let ty = *self.file.messages.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        let layout = &CLASSES.get_or_try_init(py, || build_classes(py))?.message;
        let class = if ty.is_extendable() { extensions::define(message::class(ty)) } else { message::class(ty) };
        let class = fields::define(class, ty).build(py, ty.name(), &mixins, layout)?;
        let object = class.bind(py).clone();
        set_metaclass(&object, metaclass)?;
        registry::add(py, ty, class).map(|()| object)
    }

    /// Calls `announce` with a class and an extension, just before that extends it.
    fn link_extensions(&self, scope: Vec<Bound<'_, Self>>, announce: &Object<'_>) -> PyResult<()> {
        self.file.link_extensions(&files(&scope), |extendee, extension| {
            announce.call1((class_of(extendee)?.bind(announce.py()), PyExtension(extension))).map(drop)
        })
    }
}

fn build_classes(py: Python<'_>) -> PyResult<Classes> {
    let containers = py.import("tensorwire.pb2._containers")?;
    let (lists, maps, views) = (Class::layout(py)?, Class::layout(py)?, Class::layout(py)?);
    macro_rules! extending {
        ($name:literal, $class:expr, $layout:ident) => {
            $class.build(py, $name, &[containers.getattr($name)?], &$layout)?
        };
    }
    Ok(Classes {
        message: Class::layout(py)?,
        scalar_list: extending!("RepeatedScalarContainer", repeated::scalar_class(), lists),
        message_list: extending!("RepeatedCompositeContainer", repeated::message_class(), lists),
        list_iterator: repeated::iterator_class().build(py, "RepeatedIterator", &[], &Class::layout(py)?)?,
        scalar_map: extending!("ScalarMapContainer", map::class(), maps),
        message_map: extending!("MessageMapContainer", map::class(), maps),
        map_views: [
            extending!("KeysView", map::view_class(), views),
            extending!("ValuesView", map::view_class(), views),
            extending!("ItemsView", map::view_class(), views),
        ],
        map_iterator: map::iterator_class().build(py, "MapIterator", &[], &Class::layout(py)?)?,
    })
}
