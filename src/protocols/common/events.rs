//! A stream of replies as server-sent events.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;

use super::http::{Response, with_headers, writing_cost};
use crate::tensor::Arrays;
use crate::transport::{Body, Result, Status, offload, status};

/// nginx would otherwise hold events back until its buffer is full.
const PROXY_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// `write` appends a reply as one line of JSON. A failure before the first reply has its HTTP status, and a
/// later one is the last event.
pub async fn respond(
    replies: BoxStream<'static, (Result<Arrays>, bool)>,
    write: impl Fn(&mut Vec<u8>, &Arrays) -> Result<()> + Send + Sync + 'static,
) -> Result<Response> {
    let mut replies = replies.map(|(reply, _)| reply);
    let first = replies.next().await.transpose()?;
    let replies = stream::iter(first.map(Ok)).chain(replies);
    let events = stream::unfold(Some((replies, write)), |state| async move {
        let (mut replies, write) = state?;
        let mut event = b"data: ".to_vec();
        let written = match replies.next().await? {
            Ok(outputs) => offload(writing_cost(&outputs), || write(&mut event, &outputs)).await,
            Err(failure) => Err(failure),
        };
        if let Err(failure) = &written {
            event = format!("data: {}", json!({ "error": status::text(failure) })).into();
        }
        event.extend(b"\n\n");
        Some((Ok::<_, Status>(Frame::data(Bytes::from(event))), written.ok().map(|()| (replies, write))))
    });
    let headers =
        [(CONTENT_TYPE, "text/event-stream; charset=utf-8"), (CACHE_CONTROL, "no-cache"), (PROXY_BUFFERING, "no")];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(with_headers(Body::stream(StreamBody::new(events), 0), headers))
}
