//! What both transports make of the examples, their results and the signatures.

use crate::codec::tfserving::type_of;
use crate::protocols::common::client::Request;
use crate::protocols::tfserving::metadata::METHOD_PREFIX;
use crate::schema::tfserving::tensorflow::DataType;
use crate::tensor::{Array, Arrays, DType, Data, Shape};
use crate::transport::{Buffer, Result, Status};

pub fn examples_of(request: &Request) -> impl Iterator<Item = &[u8]> {
    let strings = request.inputs.iter().filter_map(|(_, array)| match &array.data {
        Data::Strings(strings) => Some(strings),
        Data::Numbers(_) => None,
    });
    strings.flat_map(|strings| strings.iter())
}

/// From the labels and scores of each example.
pub fn classes(rows: Vec<Vec<(String, f32)>>) -> Result<Arrays> {
    let width = rows.first().map_or(0, Vec::len);
    if let Some(uneven) = rows.iter().position(|row| row.len() != width) {
        return Err(Status::internal(format!("example {uneven} has {} classes, not {width}", rows[uneven].len())));
    }
    let (shape, all) = (Shape::from_slice(&[rows.len(), width]), rows.concat());
    let labels = Data::Strings(all.iter().map(|(label, _)| label.as_bytes()).collect());
    let scores = floats(shape.clone(), all.iter().map(|&(_, score)| score))?;
    Ok(vec![("classes".into(), Array { dtype: DType::String, shape, data: labels }), ("scores".into(), scores)])
}

pub fn regressions(values: Vec<f32>) -> Result<Arrays> {
    Ok(vec![("outputs".into(), floats(Shape::from_slice(&[values.len()]), values.into_iter())?)])
}

fn floats(shape: Shape, values: impl ExactSizeIterator<Item = f32>) -> Result<Array> {
    let mut buffer = Buffer::new(values.len() * size_of::<f32>())?;
    values.for_each(|value| buffer.extend(&value.to_le_bytes()));
    Ok(Array { dtype: DType::Float32, shape, data: Data::Numbers(buffer.freeze()) })
}

pub fn dtype_of(code: DataType) -> Option<DType> {
    DType::ALL.iter().copied().find(|&dtype| type_of(dtype).is_ok_and(|entry| entry.code == code))
}

/// TensorFlow lists the operation that initializes a model among its signatures.
pub fn is_callable(signature: &str) -> bool {
    !signature.starts_with("__saved_model")
}

pub fn method_of(method_name: &str) -> String {
    method_name.trim_start_matches(METHOD_PREFIX).to_owned()
}
