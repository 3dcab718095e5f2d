//! Collects a model's tensors, and gives each a name of its own.

use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};

use crate::codec::Located;
use crate::tensor::{Error, ErrorKind, Result, Shape};
use crate::wire::{MAX_DEPTH, WireError};

/// The most tensors in one model. A few bytes in the file become a few hundred in memory.
const MAX_TENSORS: usize = 1_000_000;
/// The most bytes in all names together. One long name in the file can be part of many names here.
const MAX_NAME_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct Weight<'a> {
    pub name: String,
    /// If the weight is sparse, these are its values.
    pub tensor: Located<'a>,
    pub sparse: Option<Box<Sparse<'a>>>,
}

#[derive(Debug)]
pub struct Sparse<'a> {
    pub indices: Located<'a>,
    pub shape: Shape,
}

/// The graph or function that holds a tensor.
#[derive(Clone)]
pub(super) struct Scope {
    name: Rc<str>,
    is_main: bool,
    depth: usize,
}

impl Scope {
    pub fn top(name: &str, is_main: bool) -> Self {
        Self { name: name.into(), is_main, depth: 0 }
    }

    /// A scope with no name shares that of its parent.
    pub fn nested(&self, name: &str) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(WireError::TooDeep.into());
        }
        let name = if name.is_empty() { self.name.clone() } else { name.into() };
        Ok(Self { name, is_main: false, depth: self.depth + 1 })
    }
}

#[derive(Default)]
pub(super) struct Listing<'a> {
    weights: Vec<Weight<'a>>,
    scopes: Vec<Scope>,
    name_bytes: usize,
}

impl<'a> Listing<'a> {
    /// Adds the tensor whose name is these parts, joined by slashes.
    pub fn add(&mut self, scope: &Scope, name: &[&str], tensor: Result<Located<'a>>) -> Result<()> {
        self.add_sparse(scope, name, tensor.map(|tensor| (tensor, None)))
    }

    pub fn add_sparse(
        &mut self,
        scope: &Scope,
        name: &[&str],
        parts: Result<(Located<'a>, Option<Box<Sparse<'a>>>)>,
    ) -> Result<()> {
        let name = name.join("/");
        let (tensor, sparse) = parts.map_err(|error| error.in_tensor("tensor", &name))?;
        self.name_bytes += scope.name.len() + name.len();
        if self.weights.len() == MAX_TENSORS || self.name_bytes > MAX_NAME_BYTES {
            let message = format_args!("a model holds at most {MAX_TENSORS} tensors, with 256 MiB of names");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.weights.push(Weight { name, tensor, sparse });
        self.scopes.push(scope.clone());
        Ok(())
    }

    /// A name that repeats stays as it is in the main scope, and elsewhere becomes `scope/name`.
    /// If that is taken too, it gets `#2`, `#3` and so on.
    pub fn finish(mut self) -> Vec<Weight<'a>> {
        let mut uses = HashMap::with_capacity(self.weights.len());
        self.weights.iter().for_each(|weight| *uses.entry(&*weight.name).or_insert(0) += 1);
        if uses.len() == self.weights.len() {
            return self.weights;
        }
        let repeats: Vec<bool> = self.weights.iter().map(|weight| uses[&*weight.name] > 1).collect();
        let mut order: Vec<usize> = (0..repeats.len()).collect();
        order.sort_by_key(|&index| (repeats[index], !self.scopes[index].is_main));

        let mut last_number = HashMap::<String, usize>::with_capacity(order.len());
        for index in order {
            let (name, scope) = (&mut self.weights[index].name, &self.scopes[index]);
            if repeats[index] && !scope.is_main && !scope.name.is_empty() {
                *name = format!("{}/{name}", scope.name);
            }
            if let Some(&last) = last_number.get(name) {
                let mut candidates = (last + 1..).map(|number| (number, format!("{name}#{number}")));
                let (number, free) = candidates.find(|(_, name)| !last_number.contains_key(name)).expect("endless");
                last_number.insert(std::mem::replace(name, free), number);
            }
            last_number.insert(name.clone(), 1);
        }
        self.weights
    }
}
