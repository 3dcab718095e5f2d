//! Serves an HTTP/2 connection, with h2. hyper would hide the flow control, and with it the means to
//! count what a peer has sent ahead, or to reset a stream whose reader grants no window.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Buf;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, Method, Request, Response};
use http_body::Body as _;

use super::connection::{Connection, MAX_HEADER_BYTES};
use crate::transport::{
    Body, BodySource, Chunk, FRAME_BYTES, Lease, Pace, Reader, Status, Stream, WINDOW_BYTES, busy_poll,
};

const MAX_STREAMS: u32 = 1024;
/// Where streams may go unread, each has a window to itself, or a few could stop their whole connection.
const SEPARATE_WINDOW_BYTES: u32 = 1 << 20;
/// What a call costs beside its headers and its messages, roughly.
const CALL_BYTES: usize = 4 << 10;
/// This many calls of a connection are not counted toward its buffers, so that a probe always gets in.
const UNCOUNTED_CALLS: usize = 4;
/// A stream whose reader rests may keep a smaller piece of a reply, while the budget has room.
const LARGE_PIECE: usize = 4 << 20;

pub async fn serve(stream: Stream, connection: &Connection) -> io::Result<()> {
    accept_calls(stream, connection).await.map_err(|error| match error.is_io() {
        true => error.into_io().expect("it is an I/O error"),
        false if error.is_remote() => io::Error::new(io::ErrorKind::ConnectionAborted, error),
        false => io::Error::other(error),
    })
}

async fn accept_calls(stream: Stream, connection: &Connection) -> Result<(), h2::Error> {
    let (stream_window, connection_window) = match connection.state.router.may_leave_requests_unread() {
        true => (SEPARATE_WINDOW_BYTES, SEPARATE_WINDOW_BYTES * MAX_STREAMS),
        false => (WINDOW_BYTES, WINDOW_BYTES),
    };
    let mut h2 = Builder::new()
        .initial_window_size(stream_window)
        .initial_connection_window_size(connection_window)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        // A burst of cancellations is ordinary when many deadlines pass together.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .handshake(stream)
        .await?;
    loop {
        let accepted = poll_fn(|context| {
            if connection.is_closing() {
                h2.graceful_shutdown();
            }
            h2.poll_accept(context)
        });
        let Some((request, mut responder)) = accepted.await.transpose()? else { return Ok(()) };
        match pay_for_call(request.headers(), connection) {
            // Boxed, or tokio would copy the whole future several times.
            Ok(lease) => drop(tokio::spawn(Box::pin(serve_call(request, responder, connection.clone(), lease)))),
            Err(refusal) => {
                log::warn!("refused a call from {}: {}", connection.peer, refusal.message());
                responder.send_reset(Reason::REFUSED_STREAM);
            }
        }
    }
}

fn pay_for_call(headers: &HeaderMap, connection: &Connection) -> crate::transport::Result<Lease> {
    if connection.calls() < UNCOUNTED_CALLS {
        return Ok(Lease::default());
    }
    let mut lease = connection.state.router.buffers.lease();
    let entry_bytes = size_of::<(HeaderName, http::HeaderValue)>();
    let header_bytes: usize = headers.iter().map(|(name, value)| entry_bytes + name.as_str().len() + value.len()).sum();
    lease.grow(CALL_BYTES + header_bytes).map(|()| lease)
}

/// A reset, or the end of the connection, drops the call.
async fn serve_call(
    request: Request<RecvStream>,
    mut responder: SendResponse<Chunk>,
    connection: Connection,
    _lease: Lease,
) {
    let stall_timeout = connection.state.router.host.config.stall_timeout;
    let stated_len = request.headers().get(CONTENT_LENGTH).and_then(|len| len.to_str().ok()?.parse().ok());
    let wants_body = request.method() != Method::HEAD;
    let mut request = request.map(|body| Reader::new(BodySource::H2(body), Some(stall_timeout)));
    request.body_mut().stated_len = stated_len;
    let response = {
        let mut answer = pin!(connection.answer(request));
        let unless_reset = poll_fn(|context| {
            busy_poll::note_work();
            match responder.poll_reset(context) {
                Poll::Ready(_) => Poll::Ready(None),
                Poll::Pending => answer.as_mut().poll(context).map(Some),
            }
        });
        unless_reset.await
    };
    let Some((mut head, body)) = response.map(Response::into_parts) else { return };
    remove_connection_headers(&mut head.headers);
    let has_body = wants_body && !body.is_end_stream();
    if let Some(len) = body.size_hint().exact().filter(|&len| len > 0) {
        head.headers.entry(CONTENT_LENGTH).or_insert(len.into());
    }
    if let Ok(mut stream) = responder.send_response(Response::from_parts(head, ()), !has_body)
        && has_body
        && let Err(error) = send_body(body, &mut stream, &connection).await
    {
        stream.send_reset(error.reason().unwrap_or(Reason::INTERNAL_ERROR));
    }
}

/// HTTP/2 forbids these, and a handler may have set one.
fn remove_connection_headers(headers: &mut HeaderMap) {
    if headers.keys().any(|name| name != CONTENT_TYPE && name != Status::GRPC_STATUS) {
        let unofficial = ["keep-alive", "proxy-connection"].map(HeaderName::from_static);
        [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE]
            .iter()
            .chain(&unofficial)
            .for_each(|name| _ = headers.remove(name));
    }
}

async fn send_body(mut body: Body, stream: &mut SendStream<Chunk>, connection: &Connection) -> Result<(), h2::Error> {
    loop {
        let next = poll_fn(|context| {
            busy_poll::note_work();
            match Pin::new(&mut body).poll_frame(context) {
                Poll::Ready(frame) => Poll::Ready(frame.transpose().map_err(|_| Reason::INTERNAL_ERROR.into())),
                Poll::Pending => stream.poll_reset(context).map(|reason| Err::<_, h2::Error>(reason?.into())),
            }
        });
        match next.await?.map(|frame| frame.into_data().map_err(|frame| frame.into_trailers())) {
            Some(Ok(mut chunk)) => {
                let may_rest = body.is_stream && chunk.remaining().max(body.size()) < LARGE_PIECE;
                send_all_but_the_last_piece(&mut chunk, may_rest, stream, connection).await?;
                stream.send_data(chunk, body.is_end_stream())?;
                if body.is_end_stream() {
                    return Ok(());
                }
            }
            Some(Err(trailers)) => {
                let mut trailers = trailers.unwrap_or_default();
                remove_connection_headers(&mut trailers);
                return stream.send_trailers(trailers);
            }
            None => return stream.send_data(Chunk::default(), true),
        }
    }
}

/// Ends once the peer has granted a window for what is left of `chunk`. h2 is given nothing that it cannot
/// send, since the task must still be there to reset the stream.
async fn send_all_but_the_last_piece(
    chunk: &mut Chunk,
    may_rest: bool,
    stream: &mut SendStream<Chunk>,
    Connection { state, peer, .. }: &Connection,
) -> Result<(), h2::Error> {
    let host = &state.router.host;
    let mut pace = Pace::new(host.config.stall_timeout);
    stream.reserve_capacity(chunk.remaining());
    loop {
        match stream.capacity() {
            room if room >= chunk.remaining() => return Ok(()),
            0 => match Box::pin(pace.wait(poll_fn(|context| stream.poll_capacity(context)))).await {
                Some(room) => _ = room.ok_or(Reason::STREAM_CLOSED)??,
                // A client that reads small replies slowly grants a window only once in many minutes.
                None if may_rest && host.budget.lease().has_ample_room(0) => pace.restart(),
                None => {
                    log::warn!("dropped a reply of which {peer} read too little within stall_timeout");
                    return Err(Reason::CANCEL.into());
                }
            },
            room => {
                stream.send_data(chunk.split_to(room), false)?;
                pace.note(room);
            }
        }
    }
}
