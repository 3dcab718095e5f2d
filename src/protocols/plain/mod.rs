//! The plain dialect: the user's own JSON, a file or a form in, and JSON out. It also describes the models, as
//! JSON, as OpenAPI and as a page.

mod body;
mod form;
pub mod json;
mod listing;
mod openapi;
mod page;
mod reply;
mod rows;
mod schemas;
mod text;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::CONTENT_TYPE;

pub use self::body::{Request, read_request};
pub use self::form::read_query;
pub use self::reply::write_reply;
use super::common::Access::{Control, Inference, Probe};
use super::common::http::{JSON, Response, Target, reading_cost, with_type, writing_cost};
use super::common::{Endpoints, Protocol, RequestContext, Route, events};
use crate::tensor::Arrays;
use crate::transport::{Result, offload};

pub static PROTOCOL: Protocol = Protocol::new("plain", endpoints);

fn endpoints() -> Endpoints {
    let routes = vec![
        Route::post("/models/{model}", Inference, |call, (target, body)| predict(call, target, body).boxed()),
        Route::get("/models/{model}", Control, listing::one_model),
        Route::get("/models", Control, listing::all_models),
        Route::get("/openapi.json", Control, openapi::document),
        Route::get("/docs", Probe, page::page),
        // Other callers get ONNX Runtime Server's probe, which is listed first.
        Route { claims: page::is_from_browser, ..Route::get("/", Probe, page::page) },
    ];
    Endpoints { methods: Vec::new(), routes }
}

async fn predict(context: &mut RequestContext, target: Target, body: Bytes) -> Result<Response> {
    let model = context.address(target.find(&context.host))?;
    let (header, query) = read_query(&target.query, &mut context.allowance())?;
    let (signature, origin) = (model.signature(&header.signature)?, context.origin.clone());
    let content_type = origin.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let Request { inputs, records } = offload(reading_cost(body.len()), || {
        read_request(body, content_type, query, signature, &mut context.allowance())
    })
    .await?;
    // Without a record, the inputs have no shapes to call the model with.
    let is_empty = records == Some(0);
    if model.is_streaming {
        let replies =
            if is_empty { stream::empty().boxed() } else { context.hand_over().into_replies(model, header, inputs) };
        return events::respond(replies, move |out, outputs| write_reply(out, outputs, records)).await;
    }
    let outputs = if is_empty { Arrays::new() } else { context.infer(&model, header, inputs).await? };
    let mut out = Vec::with_capacity(256);
    offload(writing_cost(&outputs), || write_reply(&mut out, &outputs, records)).await?;
    out.push(b'\n');
    Ok(with_type(out, JSON))
}
