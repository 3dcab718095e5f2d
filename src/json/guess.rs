//! The dtype of a tensor that is not declared.

use super::Value;
use crate::tensor::DType;

/// int64 if all its numbers are written as integers, and otherwise float64. There is no answer for a
/// tensor without elements.
pub fn guess_dtype(value: Value) -> Option<DType> {
    guess_from(value.json())
}

fn guess_from(text: &[u8]) -> Option<DType> {
    match text.iter().find(|byte| !byte.is_ascii_whitespace() && !b"[],".contains(byte))? {
        b'"' | b'{' => Some(DType::String),
        b't' | b'f' => Some(DType::Bool),
        _ if text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E' | b'N' | b'I')) => Some(DType::Float64),
        _ => Some(DType::Int64),
    }
}

/// As [`guess_dtype`], for a tensor whose rows come one by one.
#[derive(Clone, Copy, Default)]
pub struct Guess {
    dtype: Option<DType>,
    has_null: bool,
}

impl Guess {
    pub fn of(value: Value) -> Self {
        let mut guess = Self::default();
        guess.add(value);
        guess
    }

    pub fn add(&mut self, value: Value) {
        // A later row may hold the first number that is not an integer.
        if matches!(self.dtype, None | Some(DType::Int64)) {
            let text = value.json();
            let start = text.iter().position(|byte| !byte.is_ascii_whitespace() && !b"[],nul".contains(byte));
            let found = start.and_then(|start| guess_from(&text[start..]));
            self.dtype = found.filter(|&found| self.dtype.is_none() || found == DType::Float64).or(self.dtype);
            self.has_null |= self.dtype != Some(DType::String) && text.contains(&b'n');
        }
    }

    pub fn dtype(self) -> Option<DType> {
        self.dtype
    }

    /// Where `null` is NaN, it makes floats of integers, as it does in pandas.
    pub fn dtype_with_nan(self) -> Option<DType> {
        self.dtype.map(|dtype| if dtype == DType::Int64 && self.has_null { DType::Float64 } else { dtype })
    }
}
