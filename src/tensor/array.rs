//! Arrays that own their elements, so that they can pass between threads.

use std::ops::Range;

use bytes::Bytes;

use super::{DType, Described, Elements, Shape, Tensor};

/// What a `bytes` object takes beside its contents.
pub const STRING_OVERHEAD: usize = 48;

#[derive(Clone, Debug)]
pub struct Array {
    pub dtype: DType,
    pub shape: Shape,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Row-major and aligned.
    Numbers(Bytes),
    Strings(Strings),
}

pub type Arrays = Vec<(String, Array)>;

#[derive(Clone, Debug, Default)]
pub struct Strings {
    contents: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, string: &[u8]) {
        self.contents.extend_from_slice(string);
        self.ends.push(self.contents.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.range(0..self.ends.len())
    }

    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        range.map(|index| &self.contents[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]])
    }
}

impl<'a> FromIterator<&'a [u8]> for Strings {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(items: I) -> Self {
        let mut strings = Self::default();
        items.into_iter().for_each(|string| strings.push(string));
        strings
    }
}

impl Array {
    pub fn tensor(&self) -> Tensor<'_> {
        let elements = match &self.data {
            Data::Numbers(bytes) => Elements::Dense(bytes),
            Data::Strings(strings) => Elements::Strings(strings.iter().collect()),
        };
        Tensor { dtype: self.dtype, shape: self.shape.clone(), elements }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// About the bytes that the array takes in Python.
    pub fn size(&self) -> usize {
        match &self.data {
            Data::Numbers(bytes) => bytes.len(),
            Data::Strings(strings) => strings.contents.len() + strings.ends.len() * STRING_OVERHEAD,
        }
    }

    pub fn described(&self) -> Described<'_> {
        Described(self.dtype, &self.shape)
    }
}

pub fn total_size(arrays: &[(String, Array)]) -> usize {
    arrays.iter().map(|(_, array)| array.size()).sum()
}
