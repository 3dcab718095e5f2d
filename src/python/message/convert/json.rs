//! Python's dicts and lists as JSON, for `MessageToDict` and `ParseDict`.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

use crate::message::format::json::{Input, Kind, Output, Scalar};
use crate::message::format::{Cause, FormatError, Result};
use crate::python::message::cpython::Object;

#[cold]
pub fn passed_through(error: PyErr) -> Box<FormatError> {
    FormatError::new(String::new()).because(Cause::Binding(Box::new(error)))
}

#[derive(Clone)]
pub struct ObjectInput<'py>(pub Object<'py>);

impl Input for ObjectInput<'_> {
    fn kind(&mut self) -> Result<Kind> {
        let object = &self.0;
        let is_plain = object.is_exact_instance_of::<PyString>()
            || object.is_exact_instance_of::<PyInt>()
            || object.is_exact_instance_of::<PyFloat>()
            || object.is_exact_instance_of::<PyBool>();
        Ok(match () {
            () if is_plain => Kind::Scalar,
            () if object.is_none() => Kind::Null,
            () if object.is_instance_of::<PyDict>() => Kind::Object,
            () if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() => Kind::Array,
            () if object.cast::<PyMapping>().is_ok() => Kind::Object,
            () => Kind::Scalar,
        })
    }

    fn scalar<R>(&mut self, read: impl FnOnce(Scalar) -> Result<R>) -> Result<R> {
        read(scalar(&self.0)?)
    }

    fn elements(&mut self, mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut elements = self.0.try_iter().map_err(passed_through)?;
        elements.try_for_each(|element| each(&mut Self(element.map_err(passed_through)?)))
    }

    fn members(&mut self, mut each: impl FnMut(Scalar, &mut Self) -> Result<()>) -> Result<()> {
        // A copy, because converting a value may run code that changes the dict.
        let copy = match self.0.cast_exact::<PyDict>() {
            Ok(dict) => dict.copy(),
            Err(_) => self.0.call_method0("items").and_then(|items| PyDict::from_sequence(&items)),
        };
        copy.map_err(passed_through)?.iter().try_for_each(|(key, value)| each(scalar(&key)?, &mut Self(value)))
    }

    fn type_url(&mut self) -> Result<Option<String>> {
        let url = || self.0.contains("@type")?.then(|| self.0.get_item("@type")).transpose();
        Ok(url().map_err(passed_through)?.and_then(|url| url.extract().ok()))
    }

    fn skip(&mut self) -> Result<()> {
        Ok(())
    }
}

fn scalar<'a>(object: &'a Object<'_>) -> Result<Scalar<'a>> {
    let scalar = if let Ok(text) = object.cast_exact::<PyString>().or_else(|_| object.cast::<PyString>()) {
        return text
            .to_str()
            .map(Scalar::Str)
            .map_err(|_| FormatError::new("the string has an unpaired surrogate".into()));
    } else if let Ok(value) = object.cast_exact::<PyFloat>() {
        Some(Scalar::Float(value.value()))
    } else if let Ok(value) = object.cast_exact::<PyBool>() {
        Some(Scalar::Bool(value.is_true()))
    } else if object.is_none() {
        Some(Scalar::Null)
    } else if let Ok(value) = object.extract::<i64>() {
        Some(Scalar::Int(value.into()))
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        // Google's parser takes base64 as bytes too.
        str::from_utf8(bytes.as_bytes()).ok().map(Scalar::Str)
    } else {
        other_number(object)
    };
    scalar.ok_or_else(|| FormatError::new(format!("JSON has no form for this value of {}", object.get_type())))
}

/// A large int, a numpy scalar or a `Decimal`.
#[cold]
fn other_number(object: &Object<'_>) -> Option<Scalar<'static>> {
    if let Ok(value) = object.extract() {
        return Some(Scalar::Bool(value));
    }
    // A whole number goes through `int`, which is exact where a double is not.
    let float: f64 = object.extract().ok()?;
    let whole = object.py().get_type::<PyInt>().call1((object,)).ok().filter(|whole| whole.eq(object).unwrap_or(false));
    Some(
        whole.filter(|_| float != 0.0).and_then(|whole| whole.extract().ok()).map_or(Scalar::Float(float), Scalar::Int),
    )
}

pub struct ObjectOutput<'py> {
    py: Python<'py>,
    result: Object<'py>,
    open: Vec<Container<'py>>,
    /// The key of the next value.
    key: Object<'py>,
    field_keys: HashMap<*const u8, Object<'py>>,
}

enum Container<'py> {
    List(Bound<'py, PyList>),
    Dict(Bound<'py, PyDict>),
}

impl<'py> ObjectOutput<'py> {
    pub fn new(py: Python<'py>) -> Self {
        let none = py.None().into_bound(py);
        Self { py, result: none.clone(), open: Vec::new(), key: none, field_keys: HashMap::default() }
    }

    pub fn finish(self) -> Object<'py> {
        self.result
    }

    fn add(&mut self, value: Object<'py>) -> Result<()> {
        match self.open.last() {
            Some(Container::List(list)) => list.append(value).map_err(passed_through)?,
            Some(Container::Dict(dict)) => dict.set_item(&self.key, value).map_err(passed_through)?,
            None => self.result = value,
        }
        Ok(())
    }

    fn string(&self, text: &str) -> Result<Object<'py>> {
        PyString::from_bytes(self.py, text.as_bytes()).map(Bound::into_any).map_err(passed_through)
    }
}

impl Output for ObjectOutput<'_> {
    fn scalar(&mut self, value: Scalar) -> Result<()> {
        let py = self.py;
        self.add(match value {
            Scalar::Null => py.None().into_bound(py),
            Scalar::Bool(value) => PyBool::new(py, value).to_owned().into_any(),
            Scalar::Int(value) if value < 0 => PyInt::new(py, value as i64).into_any(),
            Scalar::Int(value) => PyInt::new(py, value as u64).into_any(),
            Scalar::Float(value) => PyFloat::new(py, value).into_any(),
            Scalar::Str(text) => self.string(text)?,
        })
    }

    fn key(&mut self, key: &str) -> Result<()> {
        self.string(key).map(|key| self.key = key)
    }

    fn field_key(&mut self, key: &'static str) -> Result<()> {
        self.key =
            self.field_keys.entry(key.as_ptr()).or_insert_with(|| PyString::new(self.py, key).into_any()).clone();
        Ok(())
    }

    fn open(&mut self, kind: Kind) -> Result<()> {
        let container = if kind == Kind::Array {
            Container::List(PyList::empty(self.py))
        } else {
            Container::Dict(PyDict::new(self.py))
        };
        self.add(match &container {
            Container::List(list) => list.clone().into_any(),
            Container::Dict(dict) => dict.clone().into_any(),
        })?;
        self.open.push(container);
        Ok(())
    }

    fn close(&mut self, _: Kind) {
        self.open.pop();
    }
}
