//! The client's end of a socket.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use crate::transport::{Stream, without_delay};

/// Where a client connects.
#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    /// `unix:PATH` or `unix-abstract:NAME`.
    Unix(String),
}

impl Address {
    /// `address` is `HOST:PORT`, or that of a Unix socket. The list is never empty.
    pub async fn look_up(address: &str) -> io::Result<Vec<Self>> {
        if unix_path(address).is_some() {
            return Ok(vec![Self::Unix(address.to_owned())]);
        }
        let found: Vec<_> = tokio::net::lookup_host(address).await?.map(Self::Tcp).collect();
        if found.is_empty() { Err(io::Error::other("the name has no address")) } else { Ok(found) }
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                watch_peer(&stream)?;
                without_delay(stream)
            }
            #[cfg(unix)]
            Self::Unix(address) => {
                Ok(Box::new(tokio::net::UnixStream::connect(unix_path(address).unwrap_or_default()).await?))
            }
            #[cfg(not(unix))]
            Self::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(address) => address.fmt(f),
        }
    }
}

fn unix_path(address: &str) -> Option<String> {
    let hidden = address.strip_prefix("unix-abstract:").map(|name| format!("\0{name}"));
    hidden.or_else(|| address.strip_prefix("unix:").map(str::to_owned))
}

/// Has the kernel find a host that has vanished. Unlike HTTP/2's pings, no server objects to its probes.
fn watch_peer(stream: &TcpStream) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&probes.with_retries(3))?;
    // Probes start only once all that was sent has been acknowledged.
    #[cfg(target_os = "linux")]
    SockRef::from(stream).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
    Ok(())
}
