//! Resolves an address, and connects a socket to it.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::connection::HttpVersion;
use crate::transport::{Stream, without_delay};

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

    pub async fn connect(&self, version: HttpVersion) -> io::Result<Stream> {
        match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                watch_peer(&stream, version)?;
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
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn watch_peer(stream: &TcpStream, version: HttpVersion) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&probes.with_retries(3))?;
    // Probes start only once all that was sent has been acknowledged, and this timeout covers the time before. But it
    // also runs while the peer's window is zero, which is how an HTTP/1 server makes a large request wait.
    #[cfg(target_os = "linux")]
    if matches!(version, HttpVersion::Two { .. }) {
        SockRef::from(stream).set_tcp_user_timeout(Some(Duration::from_secs(60)))?;
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_http2_gives_up_on_a_peer_that_does_not_read() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let http2 = HttpVersion::Two { window: 1, ping_interval: Duration::MAX };
        for (version, gives_up) in [(HttpVersion::One, false), (http2, true)] {
            let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            watch_peer(&stream, version).unwrap();
            assert!(SockRef::from(&stream).keepalive().unwrap());
            assert_eq!(SockRef::from(&stream).tcp_user_timeout().unwrap().is_some(), gives_up);
        }
    }
}
