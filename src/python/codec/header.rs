//! Header fields to and from Python values, and the `Request` and `Response` that show them.

use std::collections::BTreeMap;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::codec::{Header, Parameter, Parameters, Version};
use crate::python::errors::EncodeError;

impl FromPyObject<'_, '_> for Version {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = value.cast::<PyString>() {
            return Ok(Self::Text(text.to_str()?.to_owned()));
        }
        let number = value.extract().map(Self::Number);
        number.map_err(|_| EncodeError::new_err(format!("a version is a 64-bit integer or a str, not {:?}", *value)))
    }
}

impl<'py> IntoPyObject<'py> for &Version {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self {
            Version::Number(number) => number.into_bound_py_any(py),
            Version::Text(text) => text.into_bound_py_any(py),
        }
    }
}

impl FromPyObject<'_, '_> for Parameter {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if value.is_none() {
            Ok(Self::Unset)
        } else if let Ok(text) = value.cast::<PyString>() {
            Ok(Self::Text(text.to_str()?.to_owned()))
        } else if let Ok(flag) = value.extract() {
            Ok(Self::Bool(flag))
        } else if value.hasattr("__index__")? {
            let integer = value.extract().map(Self::Int).or_else(|_| value.extract().map(Self::UInt));
            integer.map_err(|_| EncodeError::new_err(format!("parameter {} does not fit 64 bits", *value)))
        } else {
            let number = value.extract().map(Self::Float);
            number.map_err(|_| {
                PyTypeError::new_err(format!("a parameter is a bool, int, float or str, not {:?}", *value))
            })
        }
    }
}

impl<'py> IntoPyObject<'py> for &Parameter {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self {
            Parameter::Unset => Ok(py.None().into_bound(py)),
            Parameter::Bool(flag) => PyBool::new(py, *flag).into_bound_py_any(py),
            Parameter::Int(number) => number.into_bound_py_any(py),
            Parameter::UInt(number) => number.into_bound_py_any(py),
            Parameter::Float(number) => number.into_bound_py_any(py),
            Parameter::Text(text) => text.into_bound_py_any(py),
        }
    }
}

/// Defines a class that shows a dict of arrays and some fields of a header. Fields become Python
/// objects only when they are read.
macro_rules! envelope {
    ($(#[$doc:meta])* $class:ident { $tensors:ident, $($field:ident: $type:ty,)* } $($option:ident)*) => {
        $(#[$doc])*
        #[pyclass(frozen, module = "tensorwire")]
        pub struct $class {
            pub tensors: Py<PyDict>,
            pub header: Header,
        }

        #[pymethods]
        impl $class {
            #[getter]
            fn $tensors(&self) -> &Py<PyDict> {
                &self.tensors
            }

            $(
                #[getter]
                fn $field(&self) -> &$type {
                    &self.header.$field
                }
            )*

            $(
                #[getter]
                fn $option(&self) -> Option<&[u8]> {
                    self.header.serving_options().$option.as_deref()
                }
            )*

            fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
                let mut parts = Vec::new();
                for name in [$(stringify!($field),)* $(stringify!($option),)* stringify!($tensors)] {
                    let value = slf.getattr(name)?;
                    if value.is_truthy()? || name == "version" && !value.is_none() {
                        parts.push(format!("{name}={}", value.repr()?));
                    }
                }
                Ok(format!("{}({})", stringify!($class), parts.join(", ")))
            }

            fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
                visit.call(&self.tensors)
            }
        }
    };
}

envelope! {
    /// A decoded request. Fields that the format lacks, or that were not sent, are empty.
    Request {
        inputs,
        model: String,
        version: Option<Version>,
        label: Option<String>,
        signature: String,
        outputs: Vec<String>,
        id: String,
        parameters: Parameters,
        input_parameters: BTreeMap<String, Parameters>,
        output_parameters: BTreeMap<String, Parameters>,
    }
    client_id request_options predict_streamed_options
}

envelope! {
    /// A decoded response. Fields that the format lacks, or that were not sent, are empty.
    Response {
        outputs,
        model: String,
        version: Option<Version>,
        label: Option<String>,
        signature: String,
        id: String,
        parameters: Parameters,
        output_parameters: BTreeMap<String, Parameters>,
        status: i32,
        info: String,
    }
}
