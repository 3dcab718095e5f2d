//! Undoes what mmdeploy's own client does to tensors. It sends and reads everything as float32,
//! and moves the channels of a 4-D tensor last on the way in and first again on the way out.

use crate::json::Allowance;
use crate::scheduler::Signature;
use crate::tensor::DType;
use crate::transport::{Array, Arrays, Buffer, Data, Result, Status, total_size, unblocking};

/// The inputs as the client's caller had them, in the dtypes that the model declares.
pub fn to_model(inputs: Arrays, signature: &Signature, allowance: &mut Allowance) -> Result<Arrays> {
    // A float32 at most doubles, and may be copied once before.
    allowance.hold(3 * total_size(&inputs))?;
    let restore = |(name, array): (String, Array)| {
        let dtype = signature.input(&name).and_then(|spec| spec.dtype).unwrap_or(array.dtype);
        let array = match array.shape[..] {
            [images, height, width, channels] => transposed(&array, height * width, [images, channels, height, width])?,
            _ => array,
        };
        let inexact = || Status::invalid_argument(format!("input {name:?} holds a value that is not a {dtype}"));
        Ok((name.clone(), array.cast_exactly(dtype).ok_or_else(inexact)?))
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
        let floats = array.cast_exactly(DType::Float32).ok_or_else(|| misread("float32 cannot hold its values"))?;
        let floats = match floats.shape[..] {
            // It leaves a reply of the shape [1, 1, more, more] as it is.
            [1, (2..), 1, (2..)] => return Err(misread("it would take it for a segmentation mask")),
            [images, channels, height, width] => transposed(&floats, channels, [images, height, width, channels])?,
            _ => floats,
        };
        Ok((name, floats))
    };
    unblocking(8 * total_size(&outputs), || outputs.into_iter().map(prepare).collect())
}

/// Takes each image as a matrix of `rows` rows, and transposes it.
fn transposed(array: &Array, rows: usize, shape: [usize; 4]) -> Result<Array> {
    let (Data::Numbers(bytes), size) = (&array.data, array.dtype.size()) else { return Ok(array.clone()) };
    let image_bytes = shape[1..].iter().product::<usize>() * size;
    let data = Buffer::filled(bytes.len(), |out| {
        for image in bytes.chunks_exact(image_bytes.max(1)) {
            for column in (0..image_bytes / rows).step_by(size) {
                image.chunks_exact(image_bytes / rows).try_for_each(|row| out.put(&row[column..column + size]))?;
            }
        }
        Ok(())
    })?;
    Ok(Array { dtype: array.dtype, shape: shape[..].into(), data: Data::Numbers(data) })
}
