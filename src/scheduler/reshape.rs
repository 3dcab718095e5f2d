//! Tensors that have one shape for callers and another for the handler. No element moves.

use super::call::Call;
use super::signature::{Spec, shape_fits};
use crate::tensor::{Array, Arrays, Shape};
use crate::transport::{Result, Status};

/// Where a signature does not enforce its shapes, callers may also use the handler's.
pub fn for_handler(call: &mut Call, inputs: &mut Arrays) -> Result<()> {
    let (signature, mut is_as_handler_has_it) = (&call.inference().signature, false);
    if signature.input_specs().all(|spec| spec.reshape.is_none()) {
        return Ok(());
    }
    for (name, array) in inputs {
        let Some(spec @ Spec { shape: Some(outer), reshape: Some(inner), .. }) = signature.input(name) else {
            continue;
        };
        // Another shape with as many elements, such as the transposed one, would be misread.
        if array.shape.len() != outer.len() {
            is_as_handler_has_it = true;
        } else if !shape_fits(outer, &array.shape) || reshape(array, outer, inner).is_none() {
            return Err(Status::invalid_argument(format!(
                "input {name:?}: expected {spec}, got {}",
                array.described()
            )));
        }
    }
    if is_as_handler_has_it {
        call.skip_reshape();
    }
    Ok(())
}

pub fn for_caller(call: &Call, outputs: &mut Arrays) -> Result<()> {
    let signature = &call.inference().signature;
    if call.inference().skips_reshape || signature.output_specs().all(|spec| spec.reshape.is_none()) {
        return Ok(());
    }
    for (name, array) in outputs {
        let Some(spec @ Spec { shape: Some(outer), reshape: Some(inner), .. }) = signature.output(name) else {
            continue;
        };
        if reshape(array, inner, outer).is_none() {
            return Err(Status::internal(format!("output {name:?}: cannot reshape {} to {spec}", array.described())));
        }
    }
    Ok(())
}

/// The free dimensions of `to` take, in order, the array's sizes at those of `from`.
fn reshape(array: &mut Array, from: &[Option<usize>], to: &[Option<usize>]) -> Option<()> {
    let mut free = from.iter().zip(&array.shape).filter(|(dim, _)| dim.is_none()).map(|(_, size)| *size);
    let shape: Shape = to.iter().map(|dim| dim.or_else(|| free.next())).collect::<Option<_>>()?;
    let count = shape.iter().try_fold(1, |product: usize, size| product.checked_mul(*size))?;
    (count == array.count()).then(|| array.shape = shape)
}
