//! Triton's classification: an output's highest scores, as `score:index` or `score:index:label`.

use crate::tensor::{Array, DType, Data, STRING_OVERHEAD, Shape, Strings};
use crate::transport::{Limit, Number, Result, Status, unblocking};

/// With `has_rows`, each index of the first dimension has its own classes. Equal scores keep their order.
pub fn highest(scores: &Array, count: usize, has_rows: bool, labels: &[String], limit: Limit) -> Result<Array> {
    let not_numbers = || Status::invalid_argument(format!("classification needs numbers, not {}", scores.dtype));
    let mut numbers = scores.numbers().ok_or_else(not_numbers)?;
    let (rows, row) = scores.shape.split_at(usize::from(has_rows).min(scores.shape.len()));
    let classes: usize = row.iter().product();
    let count = count.min(classes);
    let shape: Shape = rows.iter().copied().chain([count]).collect();
    let total: usize = shape.iter().product();
    limit.check("the list of classes", total.saturating_mul(STRING_OVERHEAD))?;

    let by_rank = |own: &(usize, Number), other: &(usize, Number)| other.1.compare(own.1).then(own.0.cmp(&other.0));
    let (mut best, mut texts) = (Vec::new(), Strings::default());
    unblocking(scores.size().saturating_mul(8), || {
        for _ in 0..total / count.max(1) {
            for scored in numbers.by_ref().take(classes).enumerate() {
                if best.len() > count + count.max(256) {
                    best.select_nth_unstable_by(count, by_rank);
                    best.truncate(count);
                }
                best.push(scored);
            }
            best.sort_unstable_by(by_rank);
            for (index, score) in best.drain(..).take(count) {
                texts.push(text(score, index, labels.get(index)).as_bytes());
            }
        }
    });
    Ok(Array { dtype: DType::String, shape, data: Data::Strings(texts) })
}

/// Floats have six decimals, as in Triton.
fn text(score: Number, index: usize, label: Option<&String>) -> String {
    let (colon, label) = label.map_or(("", ""), |label| (":", label));
    match score {
        Number::Integer(score) => format!("{score}:{index}{colon}{label}"),
        Number::Float(score) if score.is_nan() => format!("nan:{index}{colon}{label}"),
        Number::Float(score) => format!("{score:.6}:{index}{colon}{label}"),
    }
}
