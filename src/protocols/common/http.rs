//! What HTTP routes take and give.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use super::host::Host;
use crate::codec::Version;
use crate::scheduler::Model;
use crate::tensor::Array;
use crate::transport::{Body, Result};

pub type Response = http::Response<Body>;

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// What a path names: most often a model.
#[derive(Default)]
pub struct Target {
    pub name: String,
    pub version: Option<Version>,
    pub label: Option<String>,
    /// What follows `?`, still percent-encoded.
    pub query: String,
}

impl Target {
    pub fn find(&self, host: &Host) -> Result<Arc<Model>> {
        host.models.find(&self.name, self.version.as_ref(), self.label.as_deref())
    }
}

/// Writing the arrays as JSON takes as long as copying so many bytes.
pub fn writing_cost<'a>(arrays: impl IntoIterator<Item = &'a (String, Array)>) -> usize {
    arrays.into_iter().map(|(_, array)| array.size() * 64).sum()
}

/// Reading the numbers in this much JSON takes as long as copying so many bytes.
pub fn reading_cost(json_bytes: usize) -> usize {
    json_bytes.saturating_mul(8)
}

pub fn with_type(body: impl Into<Bytes>, content_type: HeaderValue) -> Response {
    with_headers(Body::new([body.into()]), HeaderMap::from_iter([(CONTENT_TYPE, content_type)]))
}

pub fn with_headers(body: Body, headers: HeaderMap) -> Response {
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

pub fn json_reply(body: serde_json::Value) -> Response {
    with_type(format!("{body}\n"), JSON)
}

pub fn plain_error_body(_: StatusCode, text: &str) -> serde_json::Value {
    json!({ "error": text })
}
