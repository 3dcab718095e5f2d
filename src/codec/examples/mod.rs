//! `tensorflow.Example`, by columns: a batch of messages to and from one [`Column`] for each feature.

mod column;
mod read;
mod write;

pub use column::{Column, FeatureType};
pub use read::read_examples;
pub use write::ExampleWriter;
