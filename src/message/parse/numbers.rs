//! Packed runs to and from the arrays that hold repeated numbers. Long runs go through the vector kernels.

use smallvec::SmallVec;

use crate::message::memory::{reserve, reserve_vec, with_capacity};
use crate::message::schema::{Field, FieldType, wire_type};
use crate::wire::packed::{self, Kernel, Narrowing, VarintType, Widening};
use crate::wire::{Output, WireType, varint};

/// A little-endian array, of the field's width.
pub type Numbers = SmallVec<[u8; 32]>;

/// Below this size, a plain loop is faster than a vector kernel.
const MANY_BYTES: usize = 256;

pub(crate) fn append_array(numbers: &mut Numbers, array: &[u8]) {
    reserve(numbers, array.len());
    numbers.extend_from_slice(array);
}

pub(crate) fn append_number(numbers: &mut Numbers, field: &Field, bits: u64) {
    reserve(numbers, field.width());
    match field.width() {
        8 => numbers.extend(bits.to_le_bytes()),
        4 => numbers.extend((bits as u32).to_le_bytes()),
        _ => numbers.push(bits as u8),
    }
}

/// The bits of one element.
pub(crate) fn load(field: &Field, element: &[u8]) -> u64 {
    match *element {
        [a, b, c, d] => field.narrow(u32::from_le_bytes([a, b, c, d]).into()),
        [byte] => byte.into(),
        _ => u64::from_le_bytes(element.try_into().expect("a number has one, four or eight bytes")),
    }
}

/// Appends a valid run. The numbers that a closed enum refuses go to `unknown`.
pub(crate) fn append_packed(numbers: &mut Numbers, field: &Field, mut run: &[u8], unknown: &mut Vec<u8>) {
    if wire_type(field.kind) != WireType::Varint {
        return append_array(numbers, run);
    }
    match decode_many(field, run) {
        Some(array) if numbers.is_empty() => *numbers = Numbers::from_vec(array),
        Some(array) => append_array(numbers, &array),
        None => {
            reserve(numbers, packed::count(run) * field.width());
            while let Ok(wire) = varint::read(&mut run) {
                if field.admits(wire) {
                    append_number(numbers, field, field.decode(wire));
                } else {
                    reserve_vec(unknown, 2 * varint::MAX_LEN);
                    varint::write(u64::from(field.number) << 3, unknown);
                    varint::write(wire, unknown);
                }
            }
        }
    }
}

/// `None` if the run is short, or if a number in it is out of range or may be refused by a closed enum.
fn decode_many(field: &Field, run: &[u8]) -> Option<Vec<u8>> {
    if run.len() < MANY_BYTES || field.enumeration.is_some_and(|enumeration| enumeration.closed) {
        return None;
    }
    let source = if field.kind == FieldType::Bool { VarintType::Bool } else { VarintType::Wide };
    let rule = Narrowing { size: field.width(), source, min: i32::MIN.into(), max: u32::MAX.into(), mask: u64::MAX };
    let len = packed::count(run) * field.width();
    let mut array = with_capacity(len);
    Output::append_to(&mut array, len, |out| Kernel::best().decode(run, &rule, out)).ok()?;
    if matches!(field.kind, FieldType::Sint32 | FieldType::Sint64) {
        for element in array.chunks_exact_mut(field.width()) {
            let bits = field.decode(load(field, element));
            element.copy_from_slice(&bits.to_le_bytes()[..field.width()]);
        }
    }
    Some(array)
}

/// A long array of plain varints as a run. `None` for any other array.
pub(crate) fn encode_many(field: &Field, array: &[u8]) -> Option<Vec<u8>> {
    let sign_bits = match field.kind {
        _ if array.len() < MANY_BYTES => return None,
        FieldType::Int32 | FieldType::Enum => 32,
        FieldType::Int64 | FieldType::Uint32 | FieldType::Uint64 | FieldType::Bool => 64,
        _ => return None,
    };
    let (kernel, rule) = (Kernel::best(), Widening { size: field.width(), sign_bits });
    let len = kernel.encoded_len(array, rule);
    let mut run = with_capacity(len);
    Output::append_to(&mut run, len, |out| kernel.encode(array, rule, out)).expect("the run was measured");
    Some(run)
}
