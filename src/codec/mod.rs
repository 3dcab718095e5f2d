//! Tensors, requests and responses in each format.
//!
//! Decoding reads a message into [`Stored`] tensors, which say where the elements lie. Encoding
//! builds a [`Plan`], which knows its size. Neither touches the elements until the caller has
//! found memory for them.

pub mod coreml;
pub mod examples;
mod external;
mod format;
mod header;
pub mod kserve;
mod limits;
pub mod mmdeploy;
pub mod onnx;
mod plan;
mod stored;
mod text;
pub mod tfserving;
pub(crate) mod typed_field;
mod unread;

pub use external::{External, FileRegion, Located};
pub use format::{Decoded, Direction, Envelope, Format, Named, Outgoing};
pub use header::{Header, Parameter, Parameters, ServingOptions, Version};
pub use limits::{MAX_ENTRIES, check_entries};
pub use plan::{MAP_KEY, MAP_VALUE, Plan};
pub use stored::{ListRule, Stored, check_size};
pub use text::last_string;

pub const FORMATS: [&dyn Format; 5] =
    [&tfserving::TfServing, &onnx::Onnx, &mmdeploy::MmDeploy, &coreml::CoreMl, &kserve::KServe];

impl dyn Format {
    pub fn by_name(name: &str) -> Option<&'static dyn Format> {
        FORMATS.into_iter().find(|format| format.name() == name)
    }
}
