//! Fills in the inputs that a call leaves out, before it is queued. So it batches with calls that give them.

use super::signature::{Signature, Spec};
use crate::tensor::{self, Array, Arrays, Data, Shape, element_count};
use crate::transport::{Buffer, Lease, Result, unblocking};

impl Signature {
    /// `inputs` have been checked, and are in their declared order.
    pub(super) fn add_defaults(&self, inputs: &mut Arrays, lease: &mut Lease) -> Result<()> {
        let given = inputs.len();
        for spec in self.input_specs() {
            let Some(default) = &spec.default else { continue };
            if inputs[..given].iter().any(|(name, _)| *name == spec.name) {
                continue;
            }
            let outer = spec.dims_around(default, |axis| self.open_size(spec, axis, &inputs[..given]));
            let size = outer.iter().fold(default.size(), |size, &dim| size.saturating_mul(dim));
            lease.grow(size)?;
            inputs.push((spec.name.clone(), unblocking(size, || repeated(default, outer))?));
        }
        Ok(())
    }

    /// The size of a given dimension with the same name; or else, for the first dimension, the call's rows.
    fn open_size(&self, spec: &Spec, axis: usize, given: &[(String, Array)]) -> Option<usize> {
        let declared = || given.iter().filter_map(|(name, array)| Some((self.input(name)?, array)));
        let named_alike = spec.dim_name(axis).and_then(|name| {
            declared().find_map(|(other, array)| {
                array.shape.get(other.dim_names.iter().position(|own| own.as_deref() == Some(name))?)
            })
        });
        let with_rows = declared().filter(|(other, _)| axis == 0 && other.has_rows());
        let rows = with_rows.filter_map(|(other, array)| Some((other.optional, array.shape.first()?)));
        named_alike.or_else(|| Some(rows.min_by_key(|(optional, _)| *optional)?.1)).copied()
    }
}

impl Spec {
    pub fn has_rows(&self) -> bool {
        self.shape.as_ref().is_none_or(|dims| dims.first() == Some(&None))
    }

    /// The dimensions along which the default is repeated. `size` gives those that are open.
    fn dims_around(&self, default: &Array, size: impl Fn(usize) -> Option<usize>) -> Shape {
        let Some(dims) = &self.shape else { return size(0).into_iter().collect() };
        let outer = &dims[..dims.len().saturating_sub(default.shape.len())];
        outer.iter().enumerate().map(|(axis, dim)| dim.or_else(|| size(axis)).unwrap_or(1)).collect()
    }
}

fn repeated(array: &Array, mut shape: Shape) -> tensor::Result<Array> {
    shape.extend_from_slice(&array.shape);
    let copies = element_count(array.dtype, &shape)?.checked_div(array.count()).unwrap_or(0);
    let data =
        match &array.data {
            Data::Strings(strings) => Data::Strings((0..copies).flat_map(|_| strings.iter()).collect()),
            Data::Numbers(bytes) => Data::Numbers(Buffer::filled(copies * bytes.len(), |out| {
                Ok((0..copies).try_for_each(|_| out.put(bytes))?)
            })?),
        };
    Ok(Array { dtype: array.dtype, shape, data })
}
