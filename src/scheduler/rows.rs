//! Joins arrays along their first dimension, padding them if need be, and cuts them apart.

use std::ops::Range;

use bytes::Bytes;

use super::waiting::Batching;
use crate::tensor::{self, Array, Arrays, DType, Data, Shape, Strings};
use crate::transport::{Buffer, Result, Status};

/// For each input that may be padded, the model's value for that in each dtype that can hold it.
#[derive(Default)]
pub struct Padding(pub foldhash::HashMap<String, Vec<(DType, Vec<u8>)>>);

impl Padding {
    pub(super) fn value(&self, input: &str, dtype: DType) -> Option<&[u8]> {
        self.0.get(input)?.iter().find(|(held_by, _)| *held_by == dtype).map(|(_, value)| &value[..])
    }
}

/// A call's rows. Outputs that are never cut apart need not have rows, so such a call cannot run in pieces.
pub fn count_for(inputs: &Arrays, batching: &Batching) -> Result<usize> {
    match count(inputs)? {
        rows if rows > batching.max_rows && batching.unjoined.is_some() => Err(Status::invalid_argument(format!(
            "the call has {rows} rows, and max_batch_size is {}",
            batching.max_rows
        ))),
        rows => Ok(rows),
    }
}

/// The first dimension, which all inputs of a batched call must share.
pub fn count(inputs: &Arrays) -> Result<usize> {
    let refuse = |reason| Err(Status::invalid_argument(format!("the model batches its calls, so {reason}")));
    let Some((first_name, first)) = inputs.first() else { return refuse("a call needs an input".into()) };
    for (name, array) in inputs {
        match array.shape.first() {
            None => return refuse(format!("input {name:?} cannot be a scalar")),
            Some(&rows) if rows != first.shape[0] => {
                let (first, other) = (first.described(), array.described());
                return refuse(format!(
                    "inputs need equal first dimensions: {first_name:?} is {first}, {name:?} {other}"
                ));
            }
            Some(_) => {}
        }
    }
    Ok(first.shape[0])
}

/// The rows of all `parts`, with each later dimension at its largest. They have one dtype and rank.
pub fn joined_shape(parts: &[&Array]) -> Shape {
    let mut shape = parts[0].shape.clone();
    for part in &parts[1..] {
        shape[0] += part.shape[0];
        shape.iter_mut().zip(&part.shape).skip(1).for_each(|(largest, &size)| *largest = size.max(*largest));
    }
    shape
}

/// Takes a part, a run of its elements, and the size of the gap after that.
type VisitPiece<'a> = dyn FnMut(&Array, Range<usize>, usize) -> tensor::Result<()> + 'a;

/// Where a part is smaller than the others, `padding` fills it up at the end of each dimension.
pub fn join(parts: &[&Array], padding: &[u8]) -> tensor::Result<Array> {
    let (dtype, shape) = (parts[0].dtype, joined_shape(parts));
    let count = tensor::element_count(dtype, &shape)?;
    let pieces = |visit: &mut VisitPiece| {
        parts.iter().try_for_each(|part| {
            let room: Shape = part.shape[..1].iter().chain(&shape[1..]).copied().collect();
            for_each_run(&part.shape, &room, 0, &mut |run, gap| visit(part, run, gap))
        })
    };
    let data = if dtype == DType::String {
        let mut strings = Strings::default();
        pieces(&mut |part, run, gap| {
            if let Data::Strings(own) = &part.data {
                own.range(run).chain(std::iter::repeat_n(padding, gap)).for_each(|string| strings.push(string));
            }
            Ok(())
        })?;
        Data::Strings(strings)
    } else {
        Data::Numbers(Buffer::filled(count * dtype.size(), |out| {
            pieces(&mut |part, run, gap| {
                out.put(&numbers(part, run))?;
                Ok((0..gap).try_for_each(|_| out.put(padding))?)
            })
        })?)
    };
    Ok(Array { dtype, shape, data })
}

/// The rows `rows` of an array, as a view.
pub fn cut(array: &Array, rows: Range<usize>) -> Array {
    let per_row: usize = array.shape[1..].iter().product();
    let run = rows.start * per_row..rows.end * per_row;
    let data = match &array.data {
        Data::Numbers(_) => Data::Numbers(numbers(array, run)),
        Data::Strings(strings) => Data::Strings(strings.range(run).collect()),
    };
    let mut shape = array.shape.clone();
    shape[0] = rows.len();
    Array { dtype: array.dtype, shape, data }
}

/// The start of each dimension, up to `shape`: the reverse of padding.
pub fn trim(array: Array, shape: Shape) -> tensor::Result<Array> {
    if shape == array.shape {
        return Ok(array);
    }
    let (mut runs, mut at) = (Vec::new(), 0);
    for_each_run(&shape, &array.shape, 0, &mut |run, gap| {
        runs.push(at..at + run.len());
        at += run.len() + gap;
        Ok(())
    })?;
    let data = match &array.data {
        Data::Strings(strings) => Data::Strings(runs.into_iter().flat_map(|run| strings.range(run)).collect()),
        Data::Numbers(_) => {
            Data::Numbers(Buffer::filled(shape.iter().product::<usize>() * array.dtype.size(), |out| {
                Ok(runs.into_iter().try_for_each(|run| out.put(&numbers(&array, run)))?)
            })?)
        }
    };
    Ok(Array { dtype: array.dtype, shape, data })
}

fn numbers(array: &Array, elements: Range<usize>) -> Bytes {
    match &array.data {
        Data::Numbers(bytes) => bytes.slice(elements.start * array.dtype.size()..elements.end * array.dtype.size()),
        Data::Strings(_) => Bytes::new(),
    }
}

/// Lays an array of shape `inner`, from its element `start` on, into the larger shape `outer`.
/// `visit` gets each run of its elements, and the size of the gap after it.
fn for_each_run(
    inner: &[usize],
    outer: &[usize],
    start: usize,
    visit: &mut dyn FnMut(Range<usize>, usize) -> tensor::Result<()>,
) -> tensor::Result<()> {
    let [step, outer_step] = [inner, outer].map(|shape| shape[1..].iter().product::<usize>());
    let gap = (outer[0] - inner[0]) * outer_step;
    if inner[1..] == outer[1..] || outer_step == 0 {
        return visit(start..start + inner[0] * step, gap);
    }
    (0..inner[0]).try_for_each(|index| for_each_run(&inner[1..], &outer[1..], start + index * step, visit))?;
    visit(start..start, gap)
}
