//! The inputs and outputs that a model declares, and the checks against them.

use std::fmt;

use foldhash::HashSet;

use crate::rpc::{Array, Result, Status};
use crate::tensor::DType;

/// `None` is whatever the model leaves undeclared, and so unchecked.
#[derive(Debug, Default)]
pub struct Signature {
    pub name: String,
    pub inputs: Option<Vec<Spec>>,
    pub outputs: Option<Vec<Spec>>,
    /// A model file's output shapes are often wrong, so they are reported but not enforced.
    pub enforces_outputs: bool,
    pub enforces_shapes: bool,
}

#[derive(Debug)]
pub struct Spec {
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Option<usize>>>,
    pub optional: bool,
}

impl Signature {
    pub const DEFAULT: &str = "serving_default";

    pub fn input(&self, name: &str) -> Option<&Spec> {
        self.inputs.iter().flatten().find(|spec| spec.name == name)
    }

    pub fn check_request(&self, inputs: &[(String, Array)], wanted: &[String]) -> Result<()> {
        check("input", self.inputs.as_deref(), inputs, self.enforces_shapes).map_err(Status::invalid_argument)?;
        let mut seen = HashSet::default();
        for name in wanted {
            if !seen.insert(name) {
                return Err(Status::invalid_argument(format!("output {name:?} is asked for twice")));
            }
            if let Some(specs) = self.outputs.as_ref().filter(|specs| specs.iter().all(|spec| spec.name != *name)) {
                return Err(Status::invalid_argument(unknown("output", name, specs.iter().map(|spec| &spec.name))));
            }
        }
        Ok(())
    }

    pub fn check_outputs(&self, outputs: &[(String, Array)]) -> Result<()> {
        check("output", self.outputs.as_deref().filter(|_| self.enforces_outputs), outputs, true)
            .map_err(Status::internal)
    }
}

fn check(
    role: &str,
    specs: Option<&[Spec]>,
    arrays: &[(String, Array)],
    shapes: bool,
) -> std::result::Result<(), String> {
    let Some(specs) = specs else { return Ok(()) };
    for (name, array) in arrays {
        match specs.iter().find(|spec| spec.name == *name) {
            None => return Err(unknown(role, name, specs.iter().map(|spec| &spec.name))),
            Some(spec) if !spec.admits(array, shapes) => {
                return Err(format!("{role} {name:?}: expected {spec}, got {}", array.described()));
            }
            Some(_) => {}
        }
    }
    // Names are distinct, so equal numbers leave none missing.
    let is_missing = |spec: &&Spec| !spec.optional && arrays.iter().all(|(name, _)| *name != spec.name);
    match specs.iter().filter(|_| arrays.len() < specs.len()).find(is_missing) {
        Some(spec) => Err(format!("{role} {:?} ({spec}) is missing", spec.name)),
        None => Ok(()),
    }
}

pub fn unknown<'a>(role: &str, name: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!("the model has no {role} {name:?}; it has {:?}", known.collect::<Vec<_>>())
}

impl Spec {
    fn admits(&self, array: &Array, checks_shape: bool) -> bool {
        let fits = |dims: &Vec<Option<usize>>| {
            dims.len() == array.shape.len()
                && dims.iter().zip(&array.shape).all(|(dim, found)| dim.is_none_or(|dim| dim == *found))
        };
        self.dtype.is_none_or(|dtype| dtype == array.dtype)
            && self.shape.as_ref().filter(|_| checks_shape).is_none_or(fits)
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
