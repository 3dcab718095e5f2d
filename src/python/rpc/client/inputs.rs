//! The inputs of a call.

use pyo3::prelude::*;

use crate::codec::Direction;
use crate::python::array::Borrowed;
use crate::python::errors::{Failure, encode_error};
use crate::python::gil::detach_if_large;
use crate::python::rpc::arrays::keep_alive;
use crate::tensor::{self, Array, Arrays, Data, Tensor, invalid};
use crate::transport::SENT_IN_PLACE_FROM;
use crate::wire::MAX_MESSAGE_BYTES;

/// The inputs as arrays, and whether any of those lies in the caller's memory. The others are copies.
#[allow(unsafe_code)]
pub fn take(inputs: &Bound<'_, PyAny>, may_borrow: bool) -> PyResult<(Arrays, bool)> {
    let mut borrowed = Borrowed::default();
    borrowed.fill(inputs, Direction::Request).map_err(Failure::while_encoding)?;
    let tensors = borrowed.tensors();
    let size = tensors.iter().fold(0, |size: usize, (_, tensor)| size.saturating_add(tensor.size()));
    if size > MAX_MESSAGE_BYTES {
        return Err(encode_error(invalid!("the inputs take {size} bytes, above protobuf's limit of 2 GiB")));
    }
    let mut lent = Vec::new();
    if may_borrow && size >= SENT_IN_PLACE_FROM {
        let lend = |(array, (_, tensor)): (&Bound<PyAny>, &(&str, Tensor))| {
            let bytes = tensor.canonical_bytes().filter(|bytes| bytes.len() >= SENT_IN_PLACE_FROM)?;
            // SAFETY: `borrowed` lists each tensor beside the array that holds its elements.
            unsafe { keep_alive(array, bytes) }.ok()
        };
        lent = borrowed.arrays().zip(tensors).map(lend).collect();
    }
    let lent_size: usize = lent.iter().flatten().map(|bytes| bytes.len()).sum();
    let mut lent = lent.into_iter();
    let own = |(name, tensor): &(&str, Tensor)| {
        let array = match lent.next().flatten() {
            Some(bytes) => Array { dtype: tensor.dtype, shape: tensor.shape.clone(), data: Data::Numbers(bytes) },
            None => Array::copy_of(tensor).map_err(|error| error.in_tensor("input", name))?,
        };
        Ok(((*name).to_owned(), array))
    };
    let arrays =
        detach_if_large(inputs.py(), size - lent_size, || tensors.iter().map(own).collect::<tensor::Result<_>>());
    Ok((arrays.map_err(encode_error)?, lent_size > 0))
}
