//! A model as Python describes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::python::array::dtypes;
use crate::python::errors::Failure;
use crate::scheduler::{Batching, Definition, HeaderSet, Method, Padding, Signature, Spec, Specs, Workers};
use crate::tensor::{Array, DType, Data};

/// The core's name for a numpy dtype.
#[pyfunction]
pub fn check_dtype(dtype: &Bound<'_, numpy::PyArrayDescr>) -> PyResult<&'static str> {
    Ok(dtypes::from_numpy(dtype).map_err(Failure::while_encoding)?.0.name())
}

pub fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// By affinity and by cgroup quota.
#[pyfunction]
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Lets a handler's owner tell the probes that the model cannot work.
#[pyclass(frozen, module = "tensorwire._native.rpc")]
pub struct Health(Arc<Mutex<Option<String>>>);

#[pymethods]
impl Health {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn set_problem(&self, problem: Option<String>) {
        *self.0.lock() = problem;
    }
}

#[derive(FromPyObject)]
pub struct ModelOptions {
    name: String,
    version: i64,
    pub labels: Vec<String>,
    pub is_default: bool,
    platform: String,
    signatures: Vec<SignatureOptions>,
    concurrency: usize,
    health: Option<Py<Health>>,
    max_batch_size: Option<usize>,
    /// The names of headers, and whether they are those on which callers need not agree.
    batch_rule: Option<(Vec<String>, bool)>,
    max_batch_delay: f64,
    unjoined: Option<Vec<String>>,
    allowed_batch_sizes: Vec<usize>,
    /// By input and dtype.
    padding: HashMap<String, HashMap<String, Vec<u8>>>,
    declared_batch_size: usize,
    class_labels: HashMap<String, Vec<String>>,
    serialized_config: Option<Vec<u8>>,
    wants_call: bool,
    is_streaming: bool,
}

#[derive(FromPyObject)]
struct SignatureOptions {
    name: String,
    method: String,
    inputs: Option<Vec<SpecOptions>>,
    outputs: Option<Vec<SpecOptions>>,
    enforces_outputs: bool,
    enforces_shapes: bool,
}

#[derive(FromPyObject)]
pub struct SpecOptions {
    name: String,
    dtype: Option<String>,
    shape: Option<Vec<Option<usize>>>,
    dim_names: Vec<Option<String>>,
    is_text: bool,
    optional: bool,
    tensor_name: Option<String>,
    description: String,
    default: Option<DefaultOptions>,
    labels: Vec<String>,
    reshape: Option<Vec<Option<usize>>>,
}

#[derive(FromPyObject)]
struct DefaultOptions {
    shape: Vec<usize>,
    elements: Vec<Vec<u8>>,
}

impl DefaultOptions {
    fn into_array(self, dtype: DType) -> Array {
        let data = match dtype {
            DType::String => Data::Strings(self.elements.iter().map(Vec::as_slice).collect()),
            _ => Data::Numbers(self.elements.concat().into()),
        };
        Array { dtype, shape: self.shape.into(), data }
    }
}

impl ModelOptions {
    /// `workers` has the server's timeouts.
    pub fn into_definition(self, workers: Workers) -> PyResult<Definition> {
        let by_dtype = |values: HashMap<String, Vec<u8>>| {
            values.into_iter().filter_map(|(dtype, value)| Some((DType::from_name(&dtype)?, value))).collect()
        };
        let padding = Padding(self.padding.into_iter().map(|(input, values)| (input, by_dtype(values))).collect());
        let (max_delay, sees_calls) = (duration(self.max_batch_delay)?, self.wants_call);
        let (names, is_exclusion) = self.batch_rule.unwrap_or_default();
        let names = names.iter().map(HeaderName::try_from).collect::<Result<_, _>>();
        let names = names.map_err(|error| PyValueError::new_err(error.to_string()))?;
        let equal_headers = if is_exclusion { HeaderSet::AllBut(names) } else { HeaderSet::Only(names) };
        let problem = self.health.map(|health| health.get().0.clone()).unwrap_or_default();
        let outputs = self.signatures.iter().flat_map(|signature| signature.outputs.iter().flatten());
        let labelled = outputs.filter(|spec| !spec.labels.is_empty());
        let labels = labelled.map(|spec| (spec.name.clone(), spec.labels.clone()));
        let class_labels = self.class_labels.into_iter().chain(labels).collect();
        Ok(Definition {
            name: self.name,
            version: self.version,
            platform: self.platform,
            signatures: self.signatures.into_iter().map(signature).collect(),
            workers: Workers { count: self.concurrency, problem, ..workers },
            batching: self.max_batch_size.map(|max_rows| Batching {
                max_rows,
                max_delay,
                allowed_sizes: self.allowed_batch_sizes,
                padding,
                sees_calls,
                equal_headers,
                unjoined: self.unjoined,
            }),
            is_streaming: self.is_streaming,
            declared_batch_size: self.declared_batch_size,
            class_labels,
            config: self.serialized_config.map(Into::into),
        })
    }
}

fn signature(options: SignatureOptions) -> Signature {
    let SignatureOptions { name, method, inputs, outputs, enforces_outputs, enforces_shapes } = options;
    let method = Method::ALL.into_iter().find(|known| known.name() == method).unwrap_or_default();
    Signature {
        name,
        method,
        inputs: inputs.map(specs),
        outputs: outputs.map(specs),
        enforces_outputs,
        enforces_shapes,
    }
}

pub fn specs(options: Vec<SpecOptions>) -> Specs {
    let spec = |options: SpecOptions| {
        let SpecOptions { name, shape, dim_names, is_text, optional, tensor_name, description, reshape, .. } = options;
        let dtype = options.dtype.as_deref().and_then(DType::from_name);
        let default = options.default.zip(dtype).map(|(default, dtype)| default.into_array(dtype));
        Spec { name, dtype, shape, dim_names, is_text, optional, default, description, tensor_name, reshape }
    };
    options.into_iter().map(spec).map(|spec| (spec.name.clone(), spec)).collect()
}
