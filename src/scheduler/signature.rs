//! The inputs and outputs that a model declares, and the checks against them.

use std::fmt;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::tensor::{Array, Arrays, DType, Data};
use crate::transport::{Lease, Result, Status};

/// What a call asks of its model. Classifying and regressing take serialized tf.Examples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Method {
    #[default]
    Predict,
    Classify,
    Regress,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Predict, Self::Classify, Self::Regress];

    pub fn name(self) -> &'static str {
        match self {
            Self::Predict => "predict",
            Self::Classify => "classify",
            Self::Regress => "regress",
        }
    }
}

/// By name, in the order of their declaration.
pub type Specs = IndexMap<String, Spec, foldhash::fast::RandomState>;

/// `None` is whatever the model leaves undeclared, and so unchecked.
#[derive(Debug, Default)]
pub struct Signature {
    pub name: String,
    pub method: Method,
    pub inputs: Option<Specs>,
    pub outputs: Option<Specs>,
    /// A model file's output shapes are often wrong, so they are reported but not enforced.
    pub enforces_outputs: bool,
    /// Of the inputs. A TensorFlow graph may take more shapes than its signature says.
    pub enforces_shapes: bool,
}

#[derive(Debug, Default)]
pub struct Spec {
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Option<usize>>>,
    pub dim_names: Vec<Option<String>>,
    /// Whether the handler gets its strings as text, so that they must be UTF-8.
    pub is_text: bool,
    /// True also if it has a default.
    pub optional: bool,
    /// The value of one row, or of a row's last dimensions.
    pub default: Option<Array>,
    /// For people. It may be empty.
    pub description: String,
    /// What the model's graph calls it.
    pub tensor_name: Option<String>,
    /// The shape that the handler has, if callers see another.
    pub reshape: Option<Vec<Option<usize>>>,
}

impl Signature {
    pub const DEFAULT: &str = "serving_default";

    pub fn input(&self, name: &str) -> Option<&Spec> {
        self.inputs.as_ref()?.get(name)
    }

    pub fn output(&self, name: &str) -> Option<&Spec> {
        self.outputs.as_ref()?.get(name)
    }

    pub fn input_specs(&self) -> impl Iterator<Item = &Spec> {
        self.inputs.iter().flat_map(Specs::values)
    }

    pub fn output_specs(&self) -> impl Iterator<Item = &Spec> {
        self.outputs.iter().flat_map(Specs::values)
    }

    /// Checks a call, and leaves its inputs as the handler gets them.
    pub(super) fn accept(&self, inputs: &mut Arrays, wanted: &[String], lease: &mut Lease) -> Result<()> {
        fit_flat_arrays(inputs, self.inputs.as_ref().filter(|_| self.enforces_shapes));
        self.check_request(inputs, wanted)?;
        sort_as_declared(inputs, self.inputs.as_ref());
        if self.inputs.as_ref().is_some_and(|specs| specs.len() > inputs.len()) {
            self.add_defaults(inputs, lease)?;
            sort_as_declared(inputs, self.inputs.as_ref());
        }
        Ok(())
    }

    /// Gives a handler's outputs their declared order and form, before they are checked.
    pub(super) fn arrange_outputs(&self, outputs: &mut Arrays) {
        fit_flat_arrays(outputs, self.enforced_outputs());
        sort_as_declared(outputs, self.outputs.as_ref());
    }

    fn check_request(&self, inputs: &[(String, Array)], wanted: &[String]) -> Result<()> {
        if let Some(specs) = &self.inputs {
            let checked = check_present("input", specs, inputs, self.enforces_shapes);
            checked.and_then(|()| check_none_missing("input", specs, inputs)).map_err(Status::invalid_argument)?;
            inputs.iter().filter(|(name, _)| specs[name].is_text).try_for_each(check_text)?;
        }
        let mut seen = HashSet::default();
        for name in wanted {
            if !seen.insert(name) {
                return Err(Status::invalid_argument(format!("output {name:?} is asked for twice")));
            }
            if let Some(specs) = self.outputs.as_ref().filter(|specs| !specs.contains_key(name)) {
                return Err(Status::invalid_argument(unknown("output", name, specs.keys())));
            }
        }
        Ok(())
    }

    /// Whether the dimensions that are named alike have one size. If not, padding would hide that.
    pub(super) fn has_one_size_for_each_name(&self, inputs: &[(String, Array)]) -> bool {
        let mut sizes = HashMap::default();
        inputs.iter().all(|(name, array)| {
            let names = self.input(name).into_iter().flat_map(|spec| &spec.dim_names);
            let mut named = names.zip(&array.shape).skip(1).filter_map(|(name, size)| Some((name.as_ref()?, size)));
            named.all(|(name, size)| *sizes.entry(name).or_insert(size) == size)
        })
    }

    pub(super) fn check_outputs(&self, outputs: &[(String, Array)]) -> Result<()> {
        self.check_streamed_outputs(outputs)?;
        self.enforced_outputs()
            .map_or(Ok(()), |specs| check_none_missing("output", specs, outputs))
            .map_err(Status::internal)
    }

    /// One reply of a stream may hold only some of the outputs.
    pub(super) fn check_streamed_outputs(&self, outputs: &[(String, Array)]) -> Result<()> {
        self.enforced_outputs()
            .map_or(Ok(()), |specs| check_present("output", specs, outputs, true))
            .map_err(Status::internal)
    }

    fn enforced_outputs(&self) -> Option<&Specs> {
        self.outputs.as_ref().filter(|_| self.enforces_outputs)
    }
}

type Verdict = std::result::Result<(), String>;

fn check_present(role: &str, specs: &Specs, arrays: &[(String, Array)], checks_shapes: bool) -> Verdict {
    arrays.iter().try_for_each(|(name, array)| match specs.get(name) {
        None => Err(unknown(role, name, specs.keys())),
        Some(spec) if spec.admits(array, checks_shapes) => Ok(()),
        Some(spec) => Err(format!("{role} {name:?}: expected {spec}, got {}", array.described())),
    })
}

fn check_text((name, array): &(String, Array)) -> Result<()> {
    let Data::Strings(strings) = &array.data else { return Ok(()) };
    match strings.iter().position(|string| simdutf8::basic::from_utf8(string).is_err()) {
        Some(at) => Err(Status::invalid_argument(format!("input {name:?} is text, but element {at} is not UTF-8"))),
        None => Ok(()),
    }
}

/// A column of `n` values fits `[n, 1]`, and an empty list any shape that may have no rows.
fn fit_flat_arrays(arrays: &mut Arrays, specs: Option<&Specs>) {
    let Some(specs) = specs else { return };
    for (name, array) in arrays {
        let &[len] = &array.shape[..] else { continue };
        match specs.get(name).and_then(|spec| spec.shape.as_deref()) {
            Some([rows, Some(1)]) if rows.is_none_or(|rows| rows == len) => array.shape.push(1),
            Some([None, inner @ ..]) if len == 0 => array.shape.extend(inner.iter().map(|dim| dim.unwrap_or(0))),
            _ => {}
        }
    }
}

/// Declared arrays come first, as they were declared. Any others keep their order.
fn sort_as_declared(arrays: &mut [(String, Array)], specs: Option<&Specs>) {
    if let Some(specs) = specs {
        arrays.sort_by_key(|(name, _)| specs.get_index_of(name).unwrap_or(usize::MAX));
    }
}

/// The arrays have distinct names, and all are declared.
fn check_none_missing(role: &str, specs: &Specs, arrays: &[(String, Array)]) -> Verdict {
    if arrays.len() == specs.len() {
        return Ok(());
    }
    let given: HashSet<_> = arrays.iter().map(|(name, _)| name).collect();
    match specs.values().find(|spec| !spec.optional && !given.contains(&spec.name)) {
        Some(spec) => Err(format!("{role} {:?} ({spec}) is missing", spec.name)),
        None => Ok(()),
    }
}

pub fn unknown<'a>(role: &str, name: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!("the model has no {role} {name:?}; it has {:?}", known.collect::<Vec<_>>())
}

/// Whether `shape` has the rank of `dims`, and each size that they fix.
pub fn shape_fits(dims: &[Option<usize>], shape: &[usize]) -> bool {
    dims.len() == shape.len() && dims.iter().zip(shape).all(|(dim, size)| dim.is_none_or(|dim| dim == *size))
}

impl Spec {
    fn admits(&self, array: &Array, checks_shape: bool) -> bool {
        self.dtype.is_none_or(|dtype| dtype == array.dtype)
            && self.shape.as_ref().filter(|_| checks_shape).is_none_or(|dims| shape_fits(dims, &array.shape))
    }

    pub(super) fn dim_name(&self, axis: usize) -> Option<&str> {
        self.dim_names.get(axis)?.as_deref()
    }

    /// The shape as the metadata calls report it, with -1 for any size.
    pub fn signed_dims(&self) -> Option<Vec<i64>> {
        self.shape.as_ref().map(|dims| dims.iter().map(|dim| dim.map_or(-1, |dim| dim as i64)).collect())
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.dtype.map_or("any dtype", DType::name))?;
        let Some(dims) = &self.shape else { return Ok(()) };
        let dims: Vec<String> = dims.iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
        write!(f, "[{}]", dims.join(","))
    }
}
