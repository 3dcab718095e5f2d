//! gzip and deflate, as gRPC and HTTP both name them.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;

use crate::transport::{Lease, Limit, Result, Status, unblocking};

/// Expanded data is paid for in steps of this size.
const STEP: usize = 256 << 10;

/// How much slower than a copy compression is, roughly.
pub const COST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    /// Reads a `grpc-encoding` or `content-encoding` header.
    pub fn named(name: Option<&HeaderValue>) -> Result<Option<Self>> {
        let Some(name) = name else { return Ok(None) };
        match &name.as_bytes().to_ascii_lowercase()[..] {
            b"identity" | b"" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"deflate" => Ok(Some(Self::Deflate)),
            _ => Err(Status::unimplemented(format!("the encoding {name:?} is not supported; gzip and deflate are"))),
        }
    }

    pub fn expand(self, compressed: &[u8], limit: Limit, lease: &mut Lease) -> Result<Bytes> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Deflate => Box::new(ZlibDecoder::new(compressed)),
        };
        let mut expanded = Vec::new();
        let mut step = || {
            let added = decoder.by_ref().take(STEP as u64).read_to_end(&mut expanded);
            let added =
                added.map_err(|error| Status::invalid_argument(format!("cannot decompress the body: {error}")))?;
            limit.check("the decompressed body", expanded.len())?;
            lease.grow(added).map(|()| added == STEP)
        };
        if step()? {
            unblocking(usize::MAX, || {
                while step()? {}
                Ok::<_, Status>(())
            })?;
        }
        Ok(expanded.into())
    }
}
