//! Core ML's blob files, and TFRecord files with their logs.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::{External, FileRegion};
use tensorwire::tensor::{DType, Dims};
use tensorwire::weights::{read_external, records};
use tensorwire_fuzz::Array;

fn read_blob(file: &[u8], offset: u8, dtype: u8, count: u8) {
    let (dtype, mut dims) = (DType::ALL[usize::from(dtype) % DType::ALL.len()], Dims::default());
    dims.push(count.into()).unwrap();
    if let Ok(stored) = read_external(
        External { dtype, dims, file: String::new(), region: FileRegion::Blob { offset: offset.into() } },
        file,
    ) {
        assert!(Array::read(&stored).is_some());
    }
}

/// No fuzzer guesses a checksum, so the input is also framed as a record, with any length.
fn read_records(bytes: &[u8], length: u64) {
    let framed = |region: &[u8]| [region, &records::masked_checksum(region).to_le_bytes()].concat();
    let file = [framed(&length.to_le_bytes()), framed(bytes)].concat();
    let first = records::read(&mut &file[..]);
    assert!(length != bytes.len() as u64 || first == Ok(bytes));
    let mut rest = bytes;
    while records::read(&mut rest).is_ok() {}
    drop(records::predict_request(bytes));
}

fuzz_target!(|input: (u8, u8, u8, u64, &[u8])| {
    let (offset, dtype, count, length, bytes) = input;
    read_blob(bytes, offset, dtype, count);
    read_records(bytes, length);
});
