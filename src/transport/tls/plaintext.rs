//! Answers a peer that came to a TLS port without TLS.

use std::convert::Infallible;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::sync::Notify;

use crate::transport::{Lingering, Status, Stream, grpc};

const TEXT: &str = "this port speaks TLS, but the request came without it; use https:// or the client's TLS settings";
/// Such a peer has shown no token, so it gets little memory.
const MAX_BYTES: u32 = 16 << 10;

/// Refuses the first requests, and hangs up.
pub async fn refuse(stream: Stream) -> io::Error {
    let has_answered = Notify::new();
    let service = service_fn(|request| {
        has_answered.notify_one();
        std::future::ready(Ok::<_, Infallible>(refusal(&request)))
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_BYTES as usize);
    builder.http2().max_concurrent_streams(1).initial_stream_window_size(MAX_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Lingering::new(stream)), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        () = has_answered.notified() => {
            connection.as_mut().graceful_shutdown();
            drop(connection.await);
        }
    }
    io::Error::new(io::ErrorKind::InvalidData, TEXT)
}

fn refusal(request: &Request<Incoming>) -> Response<Full<Bytes>> {
    if request.headers().get(CONTENT_TYPE).is_some_and(grpc::is_content_type) {
        return Status::unavailable(TEXT).into_http();
    }
    let response = Response::builder().status(StatusCode::BAD_REQUEST).header(CONTENT_TYPE, "application/json");
    response.body(format!("{{\"error\":\"{TEXT}\"}}\n").into()).expect("the head is valid")
}
