//! Serves an HTTP/1.1 connection, with hyper. When the peer hangs up, hyper drops the call under way.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, ErrorKind};

use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::connection::{Connection, IDLE_TIMEOUT, MAX_HEADER_BYTES};
use crate::transport::{Reader, Status, Stream};

/// As many as HTTP/2 allows, which counts 32 bytes for each.
const MAX_HEADERS: usize = MAX_HEADER_BYTES / 32;

pub async fn serve(stream: Stream, connection: &Connection) -> io::Result<()> {
    let stall_timeout = connection.state.router.host.config.stall_timeout;
    let service = service_fn(|request: http::Request<Incoming>| {
        let (connection, request) = (connection.clone(), request.map(|body| Reader::new(body, Some(stall_timeout))));
        // Boxed, or hyper would copy the whole future several times.
        Box::pin(async move { Ok::<_, Infallible>(connection.answer(request).await) })
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.max_header_size(MAX_HEADER_BYTES).max_headers(MAX_HEADERS);
    let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await else { return Ok(()) };
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => Err(io::Error::new(cause.kind(), cause.to_string())),
        None if error.is_timeout() => Ok(()),
        // HTTP/1 has no other way to break off a reply. Its call has been counted, and a handler's fault logged.
        None if error.source().is_some_and(|cause| cause.is::<Status>()) => Ok(()),
        None if error.is_incomplete_message() => Err(io::Error::new(ErrorKind::UnexpectedEof, error)),
        None => Err(io::Error::other(error)),
    }
}
