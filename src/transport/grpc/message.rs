//! One gRPC message, on its way in or out.

use bytes::Bytes;

use crate::transport::{Lease, Parts, Result, SENT_IN_PLACE_FROM, Status};

pub const PREFIX_BYTES: usize = 5;

/// What comes before an uncompressed message of `len` bytes.
pub fn prefix(len: usize) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = (len as u32).to_be_bytes();
    [0, a, b, c, d]
}

/// A message that has arrived, and the lease that pays for it.
pub struct Message {
    pub bytes: Bytes,
    pub lease: Lease,
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Message {
    pub fn parse<M: prost::Message + Default>(bytes: Bytes) -> Result<M> {
        M::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

/// A message to be sent, whose first part starts with its [`prefix`]. Where a servicer has set the
/// prefix's flag, the message is yet to be compressed.
#[derive(Clone)]
pub struct Framed(pub Parts);

impl Framed {
    pub fn of(message: &impl prost::Message) -> Self {
        let len = message.encoded_len();
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + len);
        bytes.extend(prefix(len));
        message.encode(&mut bytes).expect("a Vec takes any bytes");
        Self(Parts::from_iter([bytes.into()]))
    }

    /// Keeps `lease` until a large message has gone to the socket. A small one is about to be copied.
    pub fn holding(mut self, lease: Lease) -> Self {
        if let Some(last) = self.0.last_mut().filter(|last| last.len() >= SENT_IN_PLACE_FROM) {
            *last = Bytes::from_owner(Message { bytes: std::mem::take(last), lease });
        }
        self
    }

    /// Whether a servicer has asked for it to be compressed.
    pub fn is_flagged(&self) -> bool {
        self.0.first().is_some_and(|part| part[0] == 1)
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}
