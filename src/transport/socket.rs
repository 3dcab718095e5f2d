//! TCP and Unix sockets behind one type.

use std::io;
use std::net::{Shutdown, SocketAddr};

use socket2::{SockRef, Socket};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

#[cfg(unix)]
use super::unix_authority::AuthorityFixer;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The other end of a connection.
#[derive(Debug, Default)]
pub struct Peer {
    /// None on a Unix socket.
    pub address: Option<SocketAddr>,
    pub is_secure: bool,
    /// The first of the chain that it showed, as DER.
    pub certificate: Option<Vec<u8>>,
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

    pub async fn accept(&self) -> io::Result<(Stream, Peer)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                Ok((without_delay(stream)?, Peer { address: Some(address), ..Peer::default() }))
            }
            #[cfg(unix)]
            Self::Unix(listener) => Ok((Box::new(AuthorityFixer::new(listener.accept().await?.0)), Peer::default())),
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

/// `address` is `host:port` or `unix:path`.
pub async fn connect(address: &str) -> io::Result<Stream> {
    #[cfg(unix)]
    if let Some(path) = address.strip_prefix("unix:") {
        return Ok(Box::new(tokio::net::UnixStream::connect(path).await?));
    }
    without_delay(TcpStream::connect(address).await?)
}

fn without_delay(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
