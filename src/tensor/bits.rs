//! Elements narrower than a byte: one to a byte in arrays, one bit stream on the wire.
//!
//! The stream has its first element in the lowest bits, and zeros after the last. Eight elements
//! always fill whole bytes, so both directions work in groups of eight.

use super::dtype::DType;
use super::elements::Tensor;
use super::error::Result;
use crate::wire::{Full, Output};

pub fn packed_len(dtype: DType, count: usize) -> usize {
    let bits = dtype.bits() as usize;
    count / 8 * bits + (count % 8 * bits).div_ceil(8)
}

/// Gives the bit stream of `tensor` in pieces.
pub fn pack(tensor: &Tensor, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let bits = tensor.dtype.bits() as usize;
    let pack_group = |group: &[u8]| group.iter().rev().fold(0, |word, &code| word << bits | u64::from(code));
    let (mut pending, mut packed) = (Vec::new(), Vec::new());
    tensor.for_each_chunk(&mut |chunk| {
        pending.extend_from_slice(chunk);
        let (groups, rest) = pending.as_chunks::<8>();
        packed.resize(groups.len() * bits + 8, 0);
        for (index, group) in groups.iter().enumerate() {
            packed[index * bits..][..8].copy_from_slice(&pack_group(group).to_le_bytes());
        }
        visit(&packed[..groups.len() * bits])?;
        pending.drain(..pending.len() - rest.len());
        Ok(())
    })?;
    visit(&pack_group(&pending).to_le_bytes()[..packed_len(tensor.dtype, pending.len())])
}

/// Fills `out` from a stream that holds that many elements.
pub fn unpack(dtype: DType, stream: &[u8], out: &mut Output) -> std::result::Result<(), Full> {
    match dtype.bits() {
        1 => unpack_groups::<1>(stream, out),
        2 => unpack_groups::<2>(stream, out),
        3 => unpack_groups::<3>(stream, out),
        4 => unpack_groups::<4>(stream, out),
        6 => unpack_groups::<6>(stream, out),
        _ => unreachable!("{dtype} is never packed"),
    }
}

fn unpack_groups<const BITS: usize>(stream: &[u8], out: &mut Output) -> std::result::Result<(), Full> {
    let unpack_group = |group: &[u8]| {
        let mut word = [0; 8];
        word[..group.len()].copy_from_slice(group);
        let low_bits = |bits: usize, lanes: u64| ((1 << bits) - 1) * lanes;
        // Halves move apart three times: into 32-bit, 16-bit and 8-bit lanes.
        let mut word = u64::from_le_bytes(word);
        for (bits, lane, lanes) in [(4 * BITS, 32, 1), (2 * BITS, 16, 0x1_0000_0001), (BITS, 8, 0x1_0001_0001_0001)] {
            word = word & low_bits(bits, lanes) | (word >> bits & low_bits(bits, lanes)) << lane;
        }
        word.to_le_bytes()
    };
    let (whole, rest) = stream.split_at_checked(out.remaining() / 8 * BITS).ok_or(Full)?;
    out.put_each(whole.as_chunks::<BITS>().0, |group| unpack_group(&group))?;
    out.put(&unpack_group(&rest[..rest.len().min(BITS)])[..out.remaining()])
}
