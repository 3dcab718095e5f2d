//! Undoes what mmdeploy's own client does to tensors. It sends and reads everything as float32,
//! and moves the channels of a 4-D tensor last on the way in and first again on the way out.

use crate::json::Allowance;
use crate::scheduler::Signature;
use crate::tensor::{Array, Arrays, DType, Data, Strided, total_size};
use crate::transport::{Buffer, Result, Status, unblocking};

/// The inputs as the client's caller had them, in the dtypes that the model declares.
pub fn to_model(inputs: Arrays, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    // A float32 at most doubles, and may be copied once before.
    allowance.hold(3 * total_size(&inputs))?;
    let restore = |(name, array): (String, Array)| {
        let dtype = signature.input(&name).and_then(|spec| spec.dtype).unwrap_or(array.dtype);
        let array = if array.shape.len() == 4 { transposed(&array, [0, 3, 1, 2])? } else { array };
        let inexact = || Status::invalid_argument(format!("input {name:?} holds a value that is not a {dtype}"));
        Ok((name.clone(), array.cast(dtype).ok_or_else(inexact)?))
    };
    unblocking(8 * total_size(&inputs), || inputs.into_iter().map(restore).collect())
}

/// The outputs in the form that the client turns back into these.
pub fn from_model(outputs: Arrays) -> Result<Arrays> {
    let prepare = |(name, array): (String, Array)| {
        let misread = |why| {
            Status::failed_precondition(format!(
                "mmdeploy's client would misread output {name:?}, {}: {why}",
                array.described()
            ))
        };
        let floats = array.cast(DType::Float32).ok_or_else(|| misread("float32 cannot hold its values"))?;
        let floats = match floats.shape[..] {
            // It leaves a reply of the shape [1, 1, more, more] as it is.
            [1, (2..), 1, (2..)] => return Err(misread("it would take it for a segmentation mask")),
            [_, _, _, _] => transposed(&floats, [0, 2, 3, 1])?,
            _ => floats,
        };
        Ok((name, floats))
    };
    unblocking(8 * total_size(&outputs), || outputs.into_iter().map(prepare).collect())
}

/// As numpy's `transpose(axes)`.
fn transposed(array: &Array, axes: [usize; 4]) -> Result<Array> {
    let Data::Numbers(bytes) = &array.data else { return Ok(array.clone()) };
    let shape = axes.map(|axis| array.shape[axis]);
    let data = Buffer::filled(bytes.len(), |out| {
        if bytes.is_empty() {
            return Ok(());
        }
        let strides =
            axes.map(|axis| (array.shape[axis + 1..].iter().product::<usize>() * array.dtype.size()) as isize);
        Strided::new(bytes, &shape, &strides, false).for_each_chunk(array.dtype, &mut |chunk| Ok(out.put(chunk)?))
    })?;
    Ok(Array { dtype: array.dtype, shape: shape[..].into(), data: Data::Numbers(data) })
}
