//! The tensors in model files and saved messages, listed now and made into arrays on request.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::array::{ArrayMaker, Memory, Ownership};
use super::bytes_object::new_bytes;
use super::errors::{Failure, decode_error};
use crate::codec::{Decoded, Direction, Format, Located, Stored, check_size};
use crate::tensor::{DEFAULT_MAX_BYTES, Error, invalid};
use crate::weights::{self, FileError, Folder, MappedFile, Weight, records};
use crate::wire::Fields;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Records>()?;
    module.add_class::<StoredTensor>()?;
    module.add_function(wrap_pyfunction!(find_beside, module)?)?;
    module.add_function(wrap_pyfunction!(list_message, module)?)?;
    module.add_function(wrap_pyfunction!(list_model, module)?)?;
    module.add_function(wrap_pyfunction!(predict_request, module)?)?;
    module.add_function(wrap_pyfunction!(read_file, module)?)
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Data(error) => error.into(),
            FileError::Io(path, error) => os_error(path, &error).into(),
        }
    }
}

impl From<FileError> for PyErr {
    fn from(error: FileError) -> Self {
        Failure::from(error).while_decoding()
    }
}

/// Python picks the subclass, such as `FileNotFoundError`, from the number.
fn os_error(path: PathBuf, error: &io::Error) -> PyErr {
    let text = error.to_string();
    let cause = text.split(" (os error").next().unwrap_or_default().to_owned();
    let (number, path) = (error.raw_os_error(), path.into_os_string());
    match cfg!(windows) {
        true => PyOSError::new_err((0, cause, path, number)),
        false => PyOSError::new_err((number, cause, path)),
    }
}

/// A tensor as it lies in a file or a message.
#[pyclass(frozen, module = "tensorwire._native.weights")]
pub struct StoredTensor {
    /// Points into memory that `base` keeps alive, so it is handed out only for the life of `self`.
    stored: Stored<'static>,
    base: Py<PyAny>,
}

#[allow(unsafe_code)]
impl StoredTensor {
    /// Finds the elements of `tensor`, in `folder` if they are external.
    ///
    /// # Safety
    /// `base` must keep alive, in place, the bytes that an inline `tensor` points into.
    pub unsafe fn new(tensor: Located, base: &Bound<'_, PyAny>, folder: Option<&mut Folder>) -> Result<Self, Failure> {
        let file;
        let (stored, base) = match (tensor, folder) {
            (Located::External(external), Some(folder)) => {
                file = folder.open(&external)?;
                let stored = weights::read_external(*external, &file).map_err(|error| error.in_file(file.path()))?;
                (stored, Memory::holding(base.py(), file.clone())?)
            }
            (tensor, _) => (tensor.inline()?, base.clone()),
        };
        // SAFETY: `base` is kept beside `stored`, and holds either the file or what our caller promised.
        let stored = unsafe { std::mem::transmute::<Stored<'_>, Stored<'static>>(stored) };
        Ok(Self { stored, base: base.unbind() })
    }

    pub fn stored(&self) -> &Stored<'_> {
        &self.stored
    }

    pub fn to_array<'py>(&self, py: Python<'py>, ownership: Ownership) -> Result<Bound<'py, PyAny>, Failure> {
        // SAFETY: `base` keeps the bytes of `stored` alive.
        unsafe { ArrayMaker::new(self.base.bind(py), ownership) }.make_one(self.stored())
    }
}

#[pymethods]
impl StoredTensor {
    /// The name of the type as it is stored, which for `uint3` is not that of the array.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.stored.dtype.name()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.stored.shape)
    }

    /// The bytes that the elements take where they are stored.
    #[getter]
    fn size(&self) -> usize {
        self.stored.stored_size()
    }

    /// The field or the kind of file that holds the elements.
    #[getter]
    fn encoding(&self) -> &'static str {
        self.stored.field
    }

    fn array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_array(py, Ownership::default()).map_err(Failure::while_decoding)
    }
}

/// A name, a tensor, and for a sparse tensor its indices and its full shape.
type Listed = (String, StoredTensor, Option<(StoredTensor, Vec<usize>)>);

/// List the tensors of an "onnx" or "coreml" model file.
#[pyfunction]
#[allow(unsafe_code)]
fn list_model(py: Python<'_>, format: &str, path: PathBuf) -> PyResult<Vec<Listed>> {
    let read = match format {
        "onnx" => weights::onnx::read,
        "coreml" => weights::coreml::read,
        _ => return Err(PyValueError::new_err(format!("{format} has no model files"))),
    };
    let (file, mut folder) = (Arc::new(MappedFile::open(&path)?), Folder::around(&path));
    let weights = py.detach(|| read(&file)).map_err(|error| decode_error(error.in_file(&path)))?;
    let base = Memory::holding(py, file.clone())?;
    let list = |Weight { name, tensor, sparse }| {
        // SAFETY: the tensors point into `file`, which `base` holds.
        let mut find = |tensor| match unsafe { StoredTensor::new(tensor, &base, Some(&mut folder)) } {
            Ok(tensor) => Ok(tensor),
            Err(failure) => Err(failure.map(|error| error.in_tensor("tensor", &name).in_file(&path)).while_decoding()),
        };
        let sparse = sparse.map(|sparse| find(sparse.indices).map(|indices| (indices, sparse.shape.to_vec())));
        let tensor = find(tensor)?;
        Ok((name, tensor, sparse.transpose()?))
    };
    weights.into_iter().map(list).collect()
}

/// List the tensors of a "tensor", a "request" or a "response" that was saved in the file `path`.
#[pyfunction]
#[allow(unsafe_code)]
fn list_message(format: &str, kind: &str, data: &Bound<'_, PyBytes>, path: PathBuf) -> PyResult<Vec<Listed>> {
    let format = <dyn Format>::by_name(format).ok_or_else(|| PyValueError::new_err(format!("no format {format}")))?;
    let (message, mut folder) = (Fields::new(data.as_bytes()), Folder::around(&path));
    let mut list = || -> Result<Vec<Listed>, Failure> {
        let mut listed = Vec::new();
        for (name, tensor) in locate_all(format, kind, message)? {
            // SAFETY: the tensor points into `data`, which is immutable.
            listed.push((name, unsafe { StoredTensor::new(tensor, data, Some(&mut folder)) }?, None));
        }
        let copied = listed.iter().map(|(_, tensor, _)| tensor.stored()).filter(|stored| stored.view().is_none());
        check_size(copied, DEFAULT_MAX_BYTES, "the limit")?;
        Ok(listed)
    };
    list().map_err(Failure::while_decoding)
}

fn locate_all<'a>(format: &dyn Format, kind: &str, message: Fields<'a>) -> Result<Vec<(String, Located<'a>)>, Error> {
    let direction = match kind {
        "request" => Direction::Request,
        "response" => Direction::Response,
        _ => return Ok(vec![(format.read_name(message)?, format.locate_tensor(message.into())?)]),
    };
    let mut decoded = Decoded::default();
    format.read(direction, message, &mut decoded)?;
    Ok(decoded.tensors.into_iter().map(|(name, stored)| (name, Located::Inline(stored))).collect())
}

/// The path of `relative`, if that stays inside the folder of `file`.
#[pyfunction]
fn find_beside(file: PathBuf, relative: &str) -> PyResult<PathBuf> {
    let found = Folder::around(&file).find(relative);
    found.map_err(|error| Failure::from(error).map(|error| error.in_file(&file)).while_decoding())
}

/// The contents of a regular file that is not a Git LFS pointer. It is not mapped, so it may change meanwhile.
#[pyfunction]
fn read_file(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyBytes>> {
    let mut file = weights::open_file(&path)?;
    let size = file.metadata().map_err(FileError::io(&path))?.len() as usize;
    PyBytes::new_with(py, size, |contents| match py.detach(|| file.read_exact(contents)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(decode_error(invalid!("the file shrank while it was being read").in_file(&path)))
        }
        read => Ok(read.map_err(FileError::io(&path))?),
    })
}

/// The payloads of a TFRecord file.
#[pyclass(frozen, module = "tensorwire._native.weights")]
struct Records {
    file: MappedFile,
    /// The offset and the number of the next record.
    next: Mutex<(usize, usize)>,
}

#[pymethods]
impl Records {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self { file: MappedFile::open(&path)?, next: Mutex::default() })
    }

    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.advance().map_err(decode_error)?.map(|payload| new_bytes(py, payload)).transpose()
    }
}

impl Records {
    fn advance(&self) -> Result<Option<&[u8]>, Error> {
        let (offset, count) = &mut *self.next.lock().expect("reading a record does not panic");
        let mut rest @ [_, ..] = &self.file[*offset..] else { return Ok(None) };
        let payload = records::read(&mut rest)
            .map_err(|error| error.within(format_args!("record {count}")).in_file(self.file.path()))?;
        (*offset, *count) = (self.file.len() - rest.len(), *count + 1);
        Ok(Some(payload))
    }
}

/// Return the serialized `PredictRequest` of a serialized `PredictionLog`.
#[pyfunction]
fn predict_request<'py>(py: Python<'py>, record: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    new_bytes(py, &records::predict_request(record).map_err(decode_error)?)
}
