//! TCP and Unix sockets behind one type, the layers over them, and TLS.

mod layer;
mod lingering;
mod peek;
mod read_ahead;
pub mod tls;
#[cfg(unix)]
mod unix_authority;
mod write_timeout;

use std::net::{Shutdown, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub use self::layer::{Layer, Layered};
pub use self::lingering::Lingering;
pub use self::peek::peek;
use self::read_ahead::ReadAhead;
use self::write_timeout::WriteTimeout;

/// After this long in silence, the kernel asks whether a client's host is still there.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(120));

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The other end of a connection.
#[derive(Debug, Default)]
pub struct Peer {
    /// None on a Unix socket.
    pub address: Option<SocketAddr>,
    /// The address of ours that it has connected to.
    pub local_address: Option<SocketAddr>,
    pub is_secure: bool,
    /// Its own certificate, as DER.
    pub certificate: Option<Vec<u8>>,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => address.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener),
}

impl Listener {
    /// `socket` is listening already.
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        #[cfg(unix)]
        if socket.local_addr()?.is_unix() {
            return tokio::net::UnixListener::from_std(socket.into()).map(Self::Unix);
        }
        TcpListener::from_std(socket.into()).map(Self::Tcp)
    }

    /// The connection fails if its peer reads nothing of a reply for `stall_timeout`.
    pub async fn accept(&self, stall_timeout: Duration) -> io::Result<(Stream, Peer)> {
        let timed = |stream| Box::new(Layered::new(stream, WriteTimeout::new(stall_timeout))) as Stream;
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                let socket = SockRef::from(&stream);
                socket.set_tcp_keepalive(&KEEPALIVE.with_interval(Duration::from_secs(10)))?;
                // The kernel sees a slow reader's progress sooner than a blocked write does.
                #[cfg(target_os = "linux")]
                socket.set_tcp_user_timeout(Some(
                    stall_timeout.clamp(Duration::from_millis(1), Duration::from_millis(i32::MAX as u64)),
                ))?;
                let local_address = stream.local_addr().ok();
                let stream = without_delay(stream)?;
                let stream = if cfg!(target_os = "linux") { stream } else { timed(stream) };
                Ok((stream, Peer { address: Some(address), local_address, ..Peer::default() }))
            }
            #[cfg(unix)]
            Self::Unix(listener) => {
                let stream = Box::new(listener.accept().await?.0);
                Ok((timed(Box::new(Layered::new(stream, unix_authority::Scanner::START))), Peer::default()))
            }
        }
    }
}

impl Drop for Listener {
    /// Closing alone would leave the port open in any process that was forked meanwhile.
    fn drop(&mut self) {
        let _ = match self {
            Self::Tcp(listener) => SockRef::from(&*listener).shutdown(Shutdown::Both),
            #[cfg(unix)]
            Self::Unix(listener) => SockRef::from(&*listener).shutdown(Shutdown::Both),
        };
    }
}

/// Turns off Nagle's algorithm, which would hold back small messages.
pub fn without_delay(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(Layered::new(Box::new(stream), ReadAhead::default())))
}
