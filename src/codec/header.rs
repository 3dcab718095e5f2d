//! What a request or a response says beside its tensors.

use std::collections::BTreeMap;
use std::fmt;

use super::limits::check_entries;
use crate::tensor::{Result, invalid};

/// The union over all formats. An empty field is one that was not sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub model: String,
    pub version: Option<Version>,
    pub label: Option<String>,
    pub signature: String,
    /// The outputs that a request asks for; none means all.
    pub outputs: Vec<String>,
    pub id: String,
    pub parameters: Parameters,
    pub input_parameters: BTreeMap<String, Parameters>,
    pub output_parameters: BTreeMap<String, Parameters>,
    pub status: i32,
    pub info: String,
    /// Boxed, because it is rarely sent.
    pub serving: Option<Box<ServingOptions>>,
}

/// What a TensorFlow Serving request may say to servers that stream or keep state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServingOptions {
    pub client_id: Option<Vec<u8>>,
    /// A serialized `PredictRequest.RequestOptions`.
    pub request_options: Option<Vec<u8>>,
    /// A serialized `PredictStreamedOptions`.
    pub predict_streamed_options: Option<Vec<u8>>,
}

/// TensorFlow Serving numbers its versions; KServe names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Number(i64),
    Text(String),
}

pub type Parameters = BTreeMap<String, Parameter>;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Unset,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f64),
    Text(String),
}

impl Header {
    pub const EMPTY: &Self = &Self {
        model: String::new(),
        version: None,
        label: None,
        signature: String::new(),
        outputs: Vec::new(),
        id: String::new(),
        parameters: BTreeMap::new(),
        input_parameters: BTreeMap::new(),
        output_parameters: BTreeMap::new(),
        status: 0,
        info: String::new(),
        serving: None,
    };

    pub fn is_empty(&self) -> bool {
        self.serving.is_none() && self.stray_field(&[]).is_none()
    }

    pub fn serving_options(&self) -> &ServingOptions {
        const NONE: &ServingOptions =
            &ServingOptions { client_id: None, request_options: None, predict_streamed_options: None };
        self.serving.as_deref().unwrap_or(NONE)
    }

    /// The first field in use that is not among `carried`.
    #[inline(always)]
    pub(super) fn stray_field(&self, carried: &[&str]) -> Option<&'static str> {
        let serving = self.serving_options();
        let stray = |name, is_used: bool| (is_used && !carried.contains(&name)).then_some(name);
        stray("model", !self.model.is_empty())
            .or(stray("version", self.version.is_some()))
            .or(stray("label", self.label.is_some()))
            .or(stray("signature", !self.signature.is_empty()))
            .or(stray("outputs", !self.outputs.is_empty()))
            .or(stray("id", !self.id.is_empty()))
            .or(stray("parameters", !self.parameters.is_empty()))
            .or(stray("input_parameters", !self.input_parameters.is_empty()))
            .or(stray("output_parameters", !self.output_parameters.is_empty()))
            .or(stray("status", self.status != 0))
            .or(stray("info", !self.info.is_empty()))
            .or(stray("client_id", serving.client_id.is_some()))
            .or(stray("request_options", serving.request_options.is_some()))
            .or(stray("predict_streamed_options", serving.predict_streamed_options.is_some()))
    }

    pub(super) fn push_output(&mut self, name: String) -> Result<()> {
        self.outputs.push(name);
        check_entries("output names", self.outputs.len())
    }
}

impl Version {
    pub fn number(&self) -> Result<i64> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Text(text) => text.parse().map_err(|_| invalid!("version {text:?} is not an integer")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
