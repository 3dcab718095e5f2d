//! Each kernel that this CPU can run, against the portable one and a plain loop.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::wire::packed::{Kernel, Narrowing, PackedError, VarintType, Widening};
use tensorwire::wire::{Output, varint};

fn decode(kernel: Kernel, run: &[u8], rule: &Narrowing, room: usize) -> Result<Vec<u8>, PackedError> {
    let mut elements = Vec::new();
    Output::append_to(&mut elements, room * rule.size, |out| kernel.decode(run, rule, out)).map(|()| elements)
}

fuzz_target!(|input: (u8, bool, u8, &[u8])| {
    let (size, signed, source, bytes) = input;
    let (size, source) =
        (1 << (size % 4), [VarintType::Int32, VarintType::Wide, VarintType::Bool][usize::from(source % 3)]);
    let bits = (8 * size as u32).min(62);
    let (min, max) = if signed { (-1 << (bits - 1), !(-1 << (bits - 1))) } else { (0, !(-1 << bits)) };
    let narrowing = Narrowing { size, source, min, max, mask: !(u64::MAX << bits) };
    let wide = Narrowing { size: 8, source: VarintType::Wide, ..narrowing };

    let mut rest = bytes;
    let values = std::iter::from_fn(|| (!rest.is_empty()).then(|| varint::read(&mut rest).map(u64::to_le_bytes)));
    let values = values.collect::<Result<Vec<_>, _>>().map(Vec::into_flattened).map_err(PackedError::Wire);
    let narrowed = decode(Kernel::Portable, bytes, &narrowing, bytes.len()).ok();

    let elements = &bytes[..bytes.len() / size * size];
    let widening = Widening { size, sign_bits: if signed { 8 * size as u32 } else { 64 } };
    let mut run = Vec::new();
    for element in elements.chunks(size) {
        let extension = if signed && element[size - 1] >= 0x80 { 0xff } else { 0 };
        let word = std::array::from_fn(|index| element.get(index).copied().unwrap_or(extension));
        prost::encoding::encode_varint(u64::from_le_bytes(word), &mut run);
    }

    for kernel in Kernel::available() {
        assert_eq!(decode(kernel, bytes, &wide, bytes.len()), values);
        assert_eq!(decode(kernel, bytes, &narrowing, bytes.len()).ok(), narrowed);
        assert_eq!(kernel.encoded_len(elements, widening), run.len());
        let mut written = Vec::new();
        Output::append_to(&mut written, run.len(), |out| kernel.encode(elements, widening, out)).unwrap();
        assert_eq!(written, run);
    }
});
