//! Lets stock gRPC clients in over a Unix socket.
//!
//! They send the percent-encoded path as `:authority`, and h2 resets a stream whose authority has
//! a `%`. This overwrites those bytes as they arrive. No length changes, so HPACK's tables stay in step.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use super::{Layer, Stream};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
/// gRPC's C core spells the name out, after its length, and does not Huffman-code the value.
const NAME: &[u8] = b"\x0a:authority";

pub enum Scanner {
    /// With the number of its bytes seen so far.
    Preface(usize),
    FrameHeader([u8; FRAME_HEADER_BYTES], usize),
    /// The bytes that are left, and how far the search has come if this frame holds headers.
    Payload(usize, Option<Search>),
    NotHttp2,
}

#[derive(Clone, Copy)]
pub enum Search {
    Name(usize),
    Length,
    LongLength,
    Value(usize),
}

impl Scanner {
    pub const START: Self = Self::Preface(0);
    const NEXT_FRAME: Self = Self::FrameHeader([0; FRAME_HEADER_BYTES], 0);

    fn scan(&mut self, mut bytes: &mut [u8]) {
        while let [first, ..] = *bytes {
            let mut used = 1;
            match self {
                Self::NotHttp2 => return,
                Self::Preface(seen) if PREFACE[*seen] != first => *self = Self::NotHttp2,
                Self::Preface(seen) if *seen + 1 < PREFACE.len() => *seen += 1,
                Self::Preface(_) => *self = Self::NEXT_FRAME,
                Self::FrameHeader(header, seen) => {
                    header[*seen] = first;
                    *seen += 1;
                    if *seen == FRAME_HEADER_BYTES {
                        let len = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
                        *self = Self::Payload(len, (header[3] == HEADERS_FRAME).then_some(Search::Name(0)));
                    }
                }
                Self::Payload(left, search) => {
                    used = bytes.len().min(*left);
                    *search = search.map(|search| bytes[..used].iter_mut().fold(search, Search::step));
                    *left -= used;
                    if *left == 0 {
                        *self = Self::NEXT_FRAME;
                    }
                }
            }
            bytes = &mut bytes[used..];
        }
    }
}

impl Search {
    fn step(self, byte: &mut u8) -> Self {
        match (self, *byte) {
            (Self::Name(seen), byte) if NAME[seen] != byte => Self::Name(usize::from(byte == NAME[0])),
            (Self::Name(seen), _) if seen + 1 < NAME.len() => Self::Name(seen + 1),
            (Self::Name(_), _) => Self::Length,
            (Self::Length, len @ 1..0x7f) => Self::Value(len.into()),
            (Self::Length, 0x7f) => Self::LongLength,
            (Self::LongLength, more @ ..0x80) => Self::Value(0x7f + usize::from(more)),
            (Self::Length | Self::LongLength, _) => Self::Name(0),
            (Self::Value(left), found) => {
                *byte = if found == b'%' { b'_' } else { found };
                if left > 1 { Self::Value(left - 1) } else { Self::Name(0) }
            }
        }
    }
}

impl Layer for Scanner {
    fn poll_read(&mut self, stream: &mut Stream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(stream).poll_read(context, buffer))?;
        self.scan(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        let connection = |authority: &[u8]| {
            let frame = |kind, payload: &[u8]| [&[0, 0, payload.len() as u8, kind, 0, 0, 0, 0, 1], payload].concat();
            let block = |value| [b"\x40", NAME, b"\x05", value, b"\x40\x01a\x01%"].concat();
            [PREFACE, &frame(4, b""), &frame(0, &block(b"a%2Fb")), &frame(HEADERS_FRAME, &block(authority))].concat()
        };
        for piece in 1..100 {
            let (mut bytes, mut scanner) = (connection(b"a%2Fb"), Scanner::START);
            bytes.chunks_mut(piece).for_each(|chunk| scanner.scan(chunk));
            assert_eq!(bytes, connection(b"a_2Fb"));
        }
    }
}
