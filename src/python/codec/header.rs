//! Header fields to and from Python values, and the `Request` and `Response` that show them.

use std::collections::BTreeMap;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::codec::{Header, Parameter, Parameters, Version};
use crate::python::errors::EncodeError;
use crate::python::exit;

/// An option that is converted only if it is given. Passing a dozen converted ones by value would
/// take a fifth of a small request's time.
pub type Keyword<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Sets each field from the keyword of the same name.
macro_rules! assign {
    ($target:ident: $($field:ident),*) => {
        $(if let Some(value) = $field {
            $target.$field = $crate::python::codec::header::convert(value, stringify!($field))?;
        })*
    };
}
pub(super) use assign;

#[inline(never)]
pub fn convert<'py, T: FromPyObjectOwned<'py>>(value: &Bound<'py, PyAny>, keyword: &str) -> PyResult<T> {
    exit::protect_thread();
    snapshot(value, 2)?.extract::<T>().map_err(Into::into).or_else(|error: PyErr| {
        error.add_note(value.py(), format!("while processing '{keyword}'"))?;
        Err(error)
    })
}

/// Copies dicts down to `depth`. Converting a value can run code that changes the dict being read.
fn snapshot<'py>(value: &Bound<'py, PyAny>, depth: usize) -> PyResult<Bound<'py, PyAny>> {
    let (Ok(dict), 1..) = (value.cast::<PyDict>(), depth) else { return Ok(value.clone()) };
    let copy = PyDict::new(value.py());
    for (key, value) in dict.copy()? {
        copy.set_item(key, snapshot(&value, depth - 1)?)?;
    }
    Ok(copy.into_any())
}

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

fn fields_in_use<'py>(object: &Bound<'py, PyAny>, names: &[&str]) -> PyResult<Bound<'py, PyDict>> {
    const NONE_IF_ABSENT: [&str; 5] = ["version", "label", "client_id", "request_options", "predict_streamed_options"];
    exit::protect_thread();
    let fields = PyDict::new(object.py());
    for name in names {
        let value = object.getattr(name)?;
        if value.is_truthy()? || NONE_IF_ABSENT.contains(name) && !value.is_none() {
            fields.set_item(name, value)?;
        }
    }
    Ok(fields)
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
            #[new]
            #[pyo3(signature = ($tensors, *, $($field = None,)* $($option = None,)*))]
            #[allow(clippy::too_many_arguments)]
            fn new($tensors: Py<PyDict>, $($field: Keyword,)* $($option: Keyword,)*) -> PyResult<Self> {
                let mut header = Header::default();
                assign!(header: $($field),*);
                $(if $option.is_some() {
                    let serving = header.serving.get_or_insert_default();
                    assign!(serving: $option);
                })*
                Ok(Self { tensors: $tensors, header })
            }

            /// A pickle is a call of the class, with the fields that are not empty as keywords.
            fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
                let fields = fields_in_use(slf, &[$(stringify!($field),)* $(stringify!($option),)*])?;
                let construct = slf.py().import("copyreg")?.getattr("__newobj_ex__")?;
                (construct, (slf.get_type(), (&slf.get().tensors,), fields)).into_bound_py_any(slf.py())
            }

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
                let names = [$(stringify!($field),)* $(stringify!($option),)* stringify!($tensors)];
                for (name, value) in fields_in_use(slf, &names)? {
                    parts.push(format!("{name}={}", value.repr()?));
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
