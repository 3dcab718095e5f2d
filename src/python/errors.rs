//! The one place where the core's errors become Python's.

use pyo3::prelude::*;

use crate::tensor::Error;

pyo3::import_exception!(tensorwire._errors, DecodeError);
pyo3::import_exception!(tensorwire._errors, EncodeError);

pub fn decode_error(error: Error) -> PyErr {
    DecodeError::new_err(error.to_string())
}

pub fn encode_error(error: Error) -> PyErr {
    EncodeError::new_err(error.to_string())
}

/// A fault in the data, which the caller has yet to name, or an exception that passes through.
pub enum Failure {
    Data(Error),
    Python(PyErr),
}

impl Failure {
    pub fn in_tensor(self, role: &str, name: &str) -> Self {
        self.map(|error| error.in_tensor(role, name))
    }

    pub fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Data(error) => Self::Data(change(error)),
            python => python,
        }
    }

    pub fn while_decoding(self) -> PyErr {
        self.raise(decode_error)
    }

    pub fn while_encoding(self) -> PyErr {
        self.raise(encode_error)
    }

    fn raise(self, data_error: fn(Error) -> PyErr) -> PyErr {
        match self {
            Self::Data(error) => data_error(error),
            Self::Python(error) => error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Data(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}
