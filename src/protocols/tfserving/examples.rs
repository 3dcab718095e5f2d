//! Classify and Regress: a model takes serialized tf.Examples as its input `inputs`, and gives
//! `classes` and `scores`, or `outputs`.

use crate::codec::Header;
use crate::protocols::common::RequestContext;
use crate::scheduler::{Method, Model};
use crate::tensor::{self, Array, Arrays, DType, Data, STRING_OVERHEAD, Strings};
use crate::transport::{Result, Status};

const INPUT: &str = "inputs";
/// An empty one takes two bytes of a request, and far more in memory.
const MAX_EXAMPLES: usize = 1_000_000;

/// Serialized, with the features that they share set apart.
#[derive(Default)]
pub struct Examples<'a> {
    pub context: &'a [u8],
    pub each: Vec<&'a [u8]>,
}

impl<'a> Examples<'a> {
    pub fn push(&mut self, example: &'a [u8]) -> tensor::Result<()> {
        if self.each.len() == MAX_EXAMPLES {
            let cause = format_args!("a request holds at most {MAX_EXAMPLES} examples");
            return Err(tensor::Error::new(tensor::ErrorKind::TooLarge, cause));
        }
        self.each.push(example);
        Ok(())
    }
}

/// What a model said of the examples.
pub enum Verdicts {
    /// Each example has `classes` labels and scores. Either may be missing.
    Classes {
        classes: usize,
        labels: Option<Strings>,
        scores: Option<Vec<f32>>,
    },
    Values(Vec<f32>),
}

impl Verdicts {
    /// The labels and scores of one example.
    pub fn classes_of(&self, example: usize) -> Vec<(&[u8], f32)> {
        let Self::Classes { classes, labels, scores } = self else { return Vec::new() };
        let class = |at: usize| {
            let label = labels.as_ref().and_then(|labels| labels.range(at..at + 1).next());
            (label.unwrap_or_default(), scores.as_ref().map_or(0.0, |scores| scores[at]))
        };
        (example * classes..(example + 1) * classes).map(class).collect()
    }
}

pub async fn run(
    context: &mut RequestContext,
    model: &Model,
    method: Method,
    header: Header,
    examples: &Examples<'_>,
) -> Result<Verdicts> {
    let count = examples.each.len();
    if count == 0 {
        return Err(Status::invalid_argument("the request holds no example"));
    }
    let declared = model.signature(&header.signature)?;
    // A Python handler has one signature for all methods.
    if declared.method != method
        && (declared.method != Method::Predict || declared.inputs.is_some() && declared.input(INPUT).is_none())
    {
        let (name, has, wanted) = (&declared.name, declared.method.name(), method.name());
        return Err(Status::invalid_argument(format!("signature {name:?} is for {has}, not for {wanted}")));
    }
    let sizes = examples.each.iter().map(|example| examples.context.len() + example.len() + STRING_OVERHEAD);
    context.allowance().spend(sizes.fold(0, usize::saturating_add))?;
    let mut strings = Strings::default();
    // Messages merge when they are joined, and an example's own feature then replaces the context's.
    examples.each.iter().for_each(|example| strings.push(&[examples.context, example].concat()));
    let inputs =
        vec![(INPUT.into(), Array { dtype: DType::String, shape: [count][..].into(), data: Data::Strings(strings) })];
    let outputs = context.infer_by(method, model, header, inputs).await?;
    if method == Method::Classify { classes(&outputs, count) } else { values(&outputs, count) }
}

fn output<'a>(outputs: &'a Arrays, name: &str) -> Option<&'a Array> {
    outputs.iter().find(|(found, _)| found == name).map(|(_, array)| array)
}

fn misfit(name: &str, wanted: &str, array: &Array) -> Status {
    Status::invalid_argument(format!("output {name:?} must be {wanted}, but it is {}", array.described()))
}

fn floats(array: &Array) -> Option<Vec<f32>> {
    match &array.data {
        Data::Numbers(bytes) if array.dtype == DType::Float32 => {
            Some(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
        }
        _ => None,
    }
}

fn classes(outputs: &Arrays, count: usize) -> Result<Verdicts> {
    let (labels, scores) = (output(outputs, "classes"), output(outputs, "scores"));
    let neither = || Status::invalid_argument("to classify, a model needs the output \"classes\" or \"scores\"");
    let classes = labels.or(scores).ok_or_else(neither)?.shape.get(1).copied().unwrap_or(0);
    let labels = labels.map(|array| match &array.data {
        Data::Strings(strings) if array.shape[..] == [count, classes] => Ok(strings.clone()),
        _ => Err(misfit("classes", &format!("string[{count},classes]"), array)),
    });
    let scores = scores.map(|array| {
        let scores = floats(array).filter(|_| array.shape[..] == [count, classes]);
        scores.ok_or_else(|| misfit("scores", &format!("float32[{count},classes]"), array))
    });
    Ok(Verdicts::Classes { classes, labels: labels.transpose()?, scores: scores.transpose()? })
}

fn values(outputs: &Arrays, count: usize) -> Result<Verdicts> {
    let missing = || Status::invalid_argument("to regress, a model needs the output \"outputs\"");
    let array = output(outputs, "outputs").ok_or_else(missing)?;
    let values = floats(array).filter(|_| array.shape[..] == [count] || array.shape[..] == [count, 1]);
    values
        .map(Verdicts::Values)
        .ok_or_else(|| misfit("outputs", &format!("float32[{count}] or float32[{count},1]"), array))
}
