//! What the targets check of a format's decoder: it never panics, what it accepts survives being
//! written and read again, and prost's reading of the same bytes leads to the same tensors.

#[cfg(feature = "server")]
pub mod plain;

use prost::Message;
use tensorwire::codec::{Decoded, Direction, Format, Header, Named, Outgoing, Plan, Stored};
use tensorwire::tensor::{DType, Elements, Shape, Tensor};
use tensorwire::wire::{Fields, Output};

/// Stands in for `max_bytes`.
const MAX_BYTES: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub struct Array {
    dtype: DType,
    shape: Shape,
    numbers: Vec<u8>,
    strings: Vec<Vec<u8>>,
}

impl Array {
    /// `None` if the elements are refused, or too many.
    pub fn read(stored: &Stored) -> Option<Self> {
        let size = Some(stored.decoded_size()).filter(|&size| size <= MAX_BYTES)?;
        let (dtype, mut numbers, mut strings) = (stored.dtype, Vec::new(), Vec::new());
        if dtype == DType::String {
            let visit = |string: &[u8], times| {
                strings.extend(std::iter::repeat_n(string.to_vec(), times));
                Ok(())
            };
            stored.for_each_string(visit).ok()?;
            assert_eq!(strings.len(), stored.count);
            // Strings that fill a shape take more room once each is written out, and must fit then too.
            if strings.iter().map(|string| 64 + string.len()).sum::<usize>() > MAX_BYTES {
                return None;
            }
        } else {
            let mut stored_numbers = Vec::new();
            Output::append_to(&mut stored_numbers, size, |out| stored.write(out)).ok()?;
            assert_eq!(stored_numbers.len(), stored.count * dtype.size());
            // Bits that no value needs are not compared.
            let tensor = Tensor { dtype, shape: stored.shape.clone(), elements: Elements::Dense(&stored_numbers) };
            let mut visit = |chunk: &[u8]| {
                numbers.extend(chunk);
                Ok(())
            };
            tensor.for_each_chunk(&mut visit).unwrap();
        }
        Some(Self { dtype, shape: stored.shape.clone(), numbers, strings })
    }

    fn tensor(&self) -> Tensor<'_> {
        let elements = match self.dtype {
            DType::String => Elements::Strings(self.strings.iter().map(Vec::as_slice).collect()),
            _ => Elements::Dense(&self.numbers),
        };
        Tensor { dtype: self.dtype, shape: self.shape.clone(), elements }
    }
}

fn serialize(plan: &Plan) -> Vec<u8> {
    let mut bytes = Vec::new();
    Output::append_to(&mut bytes, plan.size(), |out| plan.write(out)).unwrap();
    bytes
}

/// Merged, packed and with one value for each singular field.
fn normalize<M: Message + Default>(bytes: &[u8]) -> Option<Vec<u8>> {
    M::decode(bytes).ok().map(|message| message.encode_to_vec())
}

pub fn check_tensor<M: Message + Default>(format: &'static dyn Format, bytes: &[u8]) {
    let read = |bytes: &[u8]| Array::read(&format.read_tensor(Fields::new(bytes).into()).ok()?);
    let Some(array) = read(bytes) else { return };
    if let Some(normalized) = normalize::<M>(bytes) {
        assert_eq!(read(&normalized).as_ref(), Some(&array));
    }
    for typed in [false, true] {
        // Some forms cannot hold all that can be read, such as MIL strings that are not UTF-8.
        if let Ok(plan) = format.plan_tensor("", &array.tensor(), typed) {
            assert_eq!(read(&normalize::<M>(&serialize(&plan)).unwrap()).as_ref(), Some(&array));
        }
    }
}

type Contents = (Header, Vec<(String, Array)>);

fn read_envelope(format: &dyn Format, direction: Direction, bytes: &[u8]) -> Option<Contents> {
    let mut decoded = Decoded::default();
    format.read(direction, Fields::new(bytes), &mut decoded).ok()?;
    decoded.tensors.sort_by_key(|(name, _)| name.to_string());
    let arrays = decoded.tensors.iter().map(|(name, stored)| Some((name.to_string(), Array::read(stored)?)));
    let arrays = arrays.collect::<Option<_>>()?;
    Some((decoded.header, arrays))
}

pub fn check_envelope<M: Message + Default>(format: &'static dyn Format, direction: Direction, bytes: &[u8]) {
    let read = |bytes: &[u8]| read_envelope(format, direction, bytes);
    let Some((header, arrays)) = read(bytes) else { return };
    let check = |bytes: &[u8]| {
        let (found, found_arrays) = read(bytes).unwrap();
        assert_eq!(found_arrays, arrays);
        assert_eq!((&found.model, &found.version, &found.label), (&header.model, &header.version, &header.label));
        assert_eq!((&found.outputs, &found.id, found.status), (&header.outputs, &header.id, header.status));
        assert!(found.parameters.keys().eq(header.parameters.keys()));
    };
    if let Some(normalized) = normalize::<M>(bytes) {
        check(&normalized);
    }
    let tensors: Vec<Named> = arrays.iter().map(|(name, array)| (name.as_str(), array.tensor())).collect();
    for typed in [false, true] {
        if let Ok(plan) = format.plan(Outgoing { direction, header: &header, tensors: &tensors, typed }) {
            check(&serialize(&plan));
        }
    }
}
