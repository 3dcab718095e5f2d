//! Header fields to and from Python values, and the `Request` and `Response` that show them.

use std::collections::BTreeMap;
use std::mem;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::codec::{Header, Parameter, Parameters, Version};
use crate::python::errors::EncodeError;

/// A keyword argument, which is converted only if it is given.
pub type Keyword<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The keywords with these names, or `None` if none of them is given.
macro_rules! keywords {
    ($($name:ident),*) => {
        ($($name.is_some())||*).then(|| [$((stringify!($name), $name)),*])
    };
}
pub(super) use keywords;

pub fn from_keywords(keywords: &[(&str, Keyword)]) -> PyResult<Header> {
    let mut header = Header::default();
    for (keyword, value) in keywords.iter().filter_map(|&(keyword, value)| Some((keyword, value?))) {
        set_field(&mut header, keyword, &snapshot(value, 2)?).or_else(|error| {
            error.add_note(value.py(), format!("while processing '{keyword}'"))?;
            Err(error)
        })?;
    }
    Ok(header)
}

fn set_field(header: &mut Header, keyword: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    match keyword {
        "model" => header.model = value.extract()?,
        "version" => header.version = value.extract()?,
        "label" => header.label = value.extract()?,
        "signature" => header.signature = value.extract()?,
        "outputs" => header.outputs = value.extract()?,
        "id" => header.id = value.extract()?,
        "parameters" => header.parameters = value.extract()?,
        "input_parameters" => header.input_parameters = value.extract()?,
        "output_parameters" => header.output_parameters = value.extract()?,
        "status" => header.status = value.extract()?,
        "info" => header.info = value.extract()?,
        "client_id" => header.serving.get_or_insert_default().client_id = value.extract()?,
        "request_options" => header.serving.get_or_insert_default().request_options = value.extract()?,
        "predict_streamed_options" => {
            header.serving.get_or_insert_default().predict_streamed_options = value.extract()?
        }
        _ => unreachable!("a header has no {keyword}"),
    }
    Ok(())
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
    let fields = PyDict::new(object.py());
    for name in names {
        let value = object.getattr(name)?;
        if value.is_truthy()? || NONE_IF_ABSENT.contains(name) && !value.is_none() {
            fields.set_item(name, value)?;
        }
    }
    Ok(fields)
}

/// Most messages name at most a model. Moving and dropping a whole header for them would take a
/// tenth of the time to decode a small one.
pub struct CompactHeader {
    model: String,
    rest: Option<Box<Header>>,
}

impl CompactHeader {
    /// Leaves `header` empty.
    #[inline(always)]
    pub fn take(header: &mut Header) -> Self {
        let model = mem::take(&mut header.model);
        Self { model, rest: (!header.is_empty()).then(|| Box::new(mem::take(header))) }
    }

    fn rest(&self) -> &Header {
        self.rest.as_deref().unwrap_or(Header::EMPTY)
    }
}

/// Defines a class that shows a dict of arrays and some fields of a header. Fields become Python
/// objects only when they are read.
macro_rules! envelope {
    (
        $(#[$doc:meta])* $class:ident { $tensors:ident, $(#[$about:meta] $field:ident: $type:ty,)* }
        $(#[$about_option:meta] $option:ident)*
    ) => {
        $(#[$doc])*
        #[pyclass(frozen, module = "tensorwire")]
        pub struct $class {
            /// The arrays, by name.
            #[pyo3(get)]
            pub $tensors: Py<PyDict>,
            pub header: CompactHeader,
        }

        impl $class {
            const FIELDS: &[&str] = &["model", $(stringify!($field),)* $(stringify!($option),)*];

            pub fn of($tensors: Py<PyDict>, mut header: Header) -> Self {
                Self { $tensors, header: CompactHeader::take(&mut header) }
            }
        }

        #[pymethods]
        impl $class {
            #[new]
            #[pyo3(signature = ($tensors, *, model = None, $($field = None,)* $($option = None,)*))]
            #[allow(clippy::too_many_arguments)]
            fn new($tensors: Py<PyDict>, model: Keyword, $($field: Keyword,)* $($option: Keyword,)*) -> PyResult<Self> {
                let given = keywords!(model $(, $field)* $(, $option)*);
                Ok(Self::of($tensors, from_keywords(given.as_ref().map_or(&[], |given| given))?))
            }

            /// A pickle is a call of the class, with the fields that are not empty as keywords.
            fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
                let fields = fields_in_use(slf, Self::FIELDS)?;
                let construct = slf.py().import("copyreg")?.getattr("__newobj_ex__")?;
                (construct, (slf.get_type(), (&slf.get().$tensors,), fields)).into_bound_py_any(slf.py())
            }

            /// The name of the model.
            #[getter]
            fn model(&self) -> &str {
                &self.header.model
            }

            $(
                #[$about]
                #[getter]
                fn $field(&self) -> &$type {
                    &self.header.rest().$field
                }
            )*

            $(
                #[$about_option]
                #[getter]
                fn $option(&self) -> Option<&[u8]> {
                    self.header.rest().serving_options().$option.as_deref()
                }
            )*

            fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
                let mut parts = Vec::new();
                let names = [Self::FIELDS, &[stringify!($tensors)]].concat();
                for (name, value) in fields_in_use(slf, &names)? {
                    parts.push(format!("{name}={}", value.repr()?));
                }
                Ok(format!("{}({})", stringify!($class), parts.join(", ")))
            }

            fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
                visit.call(&self.$tensors)
            }
        }
    };
}

envelope! {
    /// A decoded request. Fields that the format lacks, or that were not sent, are empty.
    Request {
        inputs,
        /// The model's version: an int, a str in KServe, or None.
        version: Option<Version>,
        /// The label that stands for a version, or None.
        label: Option<String>,
        /// The name of the model's signature.
        signature: String,
        /// The names of the outputs that are wanted. An empty list means all.
        outputs: Vec<String>,
        /// The id that a request and its response share.
        id: String,
        /// The parameters of the whole message.
        parameters: Parameters,
        /// The parameters of each input that has any, by its name.
        input_parameters: BTreeMap<String, Parameters>,
        /// The parameters of each output that has any, by its name.
        output_parameters: BTreeMap<String, Parameters>,
    }
    /// TensorFlow Serving's client identifier, or None.
    client_id
    /// A serialized `PredictRequest.RequestOptions`, or None.
    request_options
    /// A serialized `PredictStreamedOptions`, or None.
    predict_streamed_options
}

envelope! {
    /// A decoded response. Fields that the format lacks, or that were not sent, are empty.
    Response {
        outputs,
        /// The model's version: an int, a str in KServe, or None.
        version: Option<Version>,
        /// The label that stands for a version, or None.
        label: Option<String>,
        /// The name of the model's signature.
        signature: String,
        /// The id that a request and its response share.
        id: String,
        /// The parameters of the whole message.
        parameters: Parameters,
        /// The parameters of each output that has any, by its name.
        output_parameters: BTreeMap<String, Parameters>,
        /// mmdeploy's status, which is 0 for success.
        status: i32,
        /// mmdeploy's explanation of the status.
        info: String,
    }
}
