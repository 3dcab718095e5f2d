//! Names a model in headers, for the protocols whose messages cannot. Their upstream servers hold one model and
//! ignore the headers. Ours may hold several, and the wrong one must not answer.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode;

use super::escaped;
use crate::client::ClientCall;
use crate::codec::{Header, Version};
use crate::scheduler::{DEFAULT_NAME, Model, Models};
use crate::transport::Result;

const MODEL: HeaderName = HeaderName::from_static("tensorwire-model");
const VERSION: HeaderName = HeaderName::from_static("tensorwire-version");

/// For the client: the call, with the model and version of `header`.
pub fn naming_model<'a>(call: &'a ClientCall, header: &Header) -> Cow<'a, ClientCall> {
    let mut call = Cow::Borrowed(call);
    let model = Some(header.model.clone()).filter(|name| name != DEFAULT_NAME);
    for (name, text) in [(MODEL, model), (VERSION, header.version.as_ref().map(ToString::to_string))] {
        if let Some(text) = text {
            call.to_mut().headers.insert(name, HeaderValue::try_from(escaped(&text)).expect("it is escaped"));
        }
    }
    call
}

/// For the server: the model that a request names, if it names one.
pub fn named_model(headers: &HeaderMap, models: &Models) -> Option<Result<Arc<Model>>> {
    let text = |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned());
    let (model, version) = (text(MODEL), text(VERSION).map(Version::Text));
    (model.is_some() || version.is_some())
        .then(|| models.find(model.as_deref().unwrap_or(DEFAULT_NAME), version.as_ref(), None))
}
