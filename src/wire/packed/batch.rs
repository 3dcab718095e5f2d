//! What a kernel implements: conversions between varints and a small batch of integers.

use crate::wire::varint;

pub(super) const BATCH: usize = 512;
/// A batch as varints, with room for a kernel's last whole-register store.
pub(super) const BATCH_BYTES: usize = BATCH * varint::MAX_LEN + 64;
/// A short varint has at most four bytes, and so a value below this.
pub(super) const SHORT_LIMIT: u64 = 1 << 28;

pub(super) trait BatchKernel: Copy {
    /// Whether the kernel implements the two methods for short varints.
    const HAS_SHORT_PATH: bool = false;

    /// Runs `work` with the instructions that this kernel may use.
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T;

    /// Decodes values from the front of `input`, and returns their number. It may stop anywhere,
    /// and does stop before a malformed varint.
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize;

    /// Encodes at most [`BATCH`] values, and returns the number of bytes.
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize;

    /// Like [`Self::decode`], but it also stops before a varint that is not short.
    fn decode_short(self, _input: &mut &[u8], _values: &mut [u32; BATCH]) -> usize {
        0
    }

    /// Like [`Self::encode`], for values below [`SHORT_LIMIT`].
    fn encode_short(self, _groups: &[[u32; 8]], _bytes: &mut [u8; BATCH_BYTES]) -> usize {
        unreachable!("the kernel has no short path")
    }
}
