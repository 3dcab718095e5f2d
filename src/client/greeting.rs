//! Checks a server's first bytes, which show whether it speaks HTTP/2. A proxy that accepts connections for a server
//! that is not up, or a server that refuses our certificate, shows only there.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::transport::{Layer, Layered, Stream};

const TLS_ALERT: u8 = 21;
const HUNG_UP: &str = "the server hung up before it spoke HTTP/2; if it uses TLS, the client needs tls= and perhaps a \
    certificate, and if it is a proxy, nothing may be up behind it";

pub type LastRead = Arc<Mutex<Instant>>;

struct Greeting {
    checked: Option<oneshot::Sender<io::Result<()>>>,
    last_read: LastRead,
}

/// The future ends once the stream has been read for the first time, or dropped.
pub fn watch(stream: Stream) -> (Stream, LastRead, impl Future<Output = io::Result<()>>) {
    let (checked, greeted) = oneshot::channel();
    let last_read = Arc::new(Mutex::new(Instant::now()));
    let stream = Layered::new(stream, Greeting { checked: Some(checked), last_read: last_read.clone() });
    (Box::new(stream), last_read, async { greeted.await.unwrap_or_else(|_| Err(io::Error::other(HUNG_UP))) })
}

fn check(first_bytes: &[u8]) -> io::Result<()> {
    Err(io::Error::other(match first_bytes {
        // The length of a SETTINGS frame.
        [0, ..] => return Ok(()),
        [] => HUNG_UP,
        [TLS_ALERT, ..] => "the server speaks TLS, so the client needs tls= or an https:// address",
        [b'H' | b'<', ..] => {
            "the server answered in HTTP/1, not gRPC; use its gRPC port or transport=\"http\", and tls= if it uses TLS"
        }
        _ => "the server does not speak HTTP/2",
    }))
}

impl Layer for Greeting {
    fn poll_read(
        &mut self,
        stream: &mut Stream,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(stream).poll_read(context, buffer));
        *self.last_read.lock() = Instant::now();
        let Some(checked) = self.checked.take() else { return Poll::Ready(read) };
        let outcome = match read {
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof) => {
                check(&[])
            }
            read => read.and_then(|()| check(buffer.filled())),
        };
        let read = outcome.as_ref().copied().map_err(|error| error.kind().into());
        let _ = checked.send(outcome);
        Poll::Ready(read)
    }
}
