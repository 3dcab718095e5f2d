//! Core ML's blob files: a header, then each tensor's metadata followed by its data.

use super::raw::{number, range};
use crate::codec::Stored;
use crate::tensor::{DType, Dims, Result, invalid};

const RECORD: usize = 64;
const VERSION: usize = 2;
const SENTINEL: usize = 0xdead_beef;

/// In the order of their codes, which start at 1.
const TYPES: [DType; 17] = [
    DType::Float16,
    DType::Float32,
    DType::UInt8,
    DType::Int8,
    DType::BFloat16,
    DType::Int16,
    DType::UInt16,
    DType::Int4,
    DType::UInt1,
    DType::UInt2,
    DType::UInt4,
    DType::UInt3,
    DType::UInt6,
    DType::Int32,
    DType::UInt32,
    DType::Float8E4M3Fn,
    DType::Float8E5M2,
];

pub(super) fn read(file: &[u8], offset: usize, dtype: DType, dims: Dims) -> Result<Stored<'_>> {
    let version = number(&range(file, 0, RECORD, "the header")?[4..8]);
    if version != VERSION {
        return Err(invalid!("not a Core ML blob file: its header has version {version}, not {VERSION}"));
    }
    let metadata = range(file, offset, RECORD, "the blob's metadata")?;
    let [sentinel, code, size, start, padding] = [0..4, 4..8, 8..16, 16..24, 24..32].map(|at| number(&metadata[at]));
    if sentinel != SENTINEL {
        return Err(invalid!("no blob starts at offset {offset}: the sentinel 0xDEADBEEF is not there"));
    }
    match TYPES.get(code.wrapping_sub(1)) {
        Some(&found) if found == dtype => {}
        Some(found) => {
            return Err(invalid!("the value has dtype {dtype}, but the blob at offset {offset} has {found}"));
        }
        None => return Err(invalid!("the blob at offset {offset} has the unknown dtype {code}")),
    }
    if start < offset + RECORD {
        return Err(invalid!(
            "the blob at offset {offset} gives the offset {start} for its data, which must follow it"
        ));
    }
    let stored = Stored::packed(dtype, dims, "blob", range(file, start, size, "the blob's data")?)?;
    // Files from before the sub-byte types may hold anything in this field.
    if dtype.is_sub_byte() {
        let spare = size * 8 - stored.count * dtype.bits() as usize;
        if padding != spare {
            return Err(invalid!("{} leaves {spare} bits of padding, but its blob has {padding}", stored.described()));
        }
    }
    Ok(stored)
}
