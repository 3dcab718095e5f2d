//! The client's side. Upstream holds one model, so the messages name none. An id travels in a header.

use std::mem;

use http::HeaderValue;
use http::header::ACCEPT;

use super::{CLIENT_REQUEST_ID, PREDICT};
use crate::client::{ClientCall, HttpRequest, Transport};
use crate::codec::Header;
use crate::protocols::common::client::{
    Answer, NO_SHARED_MEMORY, Remote, RemoteFuture, RemoteOptions, Request, model_path, naming_model, unsendable,
};
use crate::protocols::kserve::client::check_model_if_offered;
use crate::protocols::standard::client::check_health;
use crate::tensor::invalid;

const PROTOBUF: HeaderValue = HeaderValue::from_static("application/x-protobuf");

pub fn remote(options: RemoteOptions) -> Result<Box<dyn Remote>, &'static str> {
    if options.shared_memory { Err(NO_SHARED_MEMORY) } else { Ok(Box::new(Over(options.transport))) }
}

struct Over(Transport);

impl Remote for Over {
    fn predict<'a>(&'a self, call: &'a ClientCall, mut request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            let (mut call, header) = (call.clone(), &mut request.header);
            let model =
                Header { model: mem::take(&mut header.model), version: header.version.take(), ..Header::default() };
            if let Some(id) = Some(mem::take(&mut header.id)).filter(|id| !id.is_empty()) {
                let value = HeaderValue::try_from(&id).ok().filter(|_| id.is_ascii());
                let value = value.ok_or_else(|| unsendable(invalid!("id must be printable ASCII, not {id:?}")))?;
                call.headers.insert(CLIENT_REQUEST_ID, value);
            }
            let reply = match self.0 {
                Transport::Grpc => PREDICT.exchange(&naming_model(&call, &model), &request).await?,
                Transport::Http => {
                    let body = request.encode(PREDICT.format, |_| [])?;
                    let mut post = HttpRequest::post(model_path("/v1/models", &model, ":predict"), PROTOBUF, body);
                    post.headers.insert(ACCEPT, PROTOBUF);
                    call.fetch(post).await?
                }
            };
            let mut answer = Answer::decode(PREDICT.format, reply, &call)?;
            let id = answer.metadata.get(CLIENT_REQUEST_ID).and_then(|id| id.to_str().ok());
            answer.header.id = id.unwrap_or_default().to_owned();
            Ok(answer)
        })
    }

    /// Upstream listens only once its one model is loaded.
    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        Box::pin(async {
            match self.0 {
                Transport::Grpc => check_health(call).await?,
                Transport::Http => drop(call.fetch(HttpRequest::get("/")).await?),
            }
            check_model_if_offered(call, model).await
        })
    }
}
