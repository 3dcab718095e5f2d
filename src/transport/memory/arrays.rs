//! Between messages and owned arrays, in reused buffers and within the budget.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::codec::{Decoded, Direction, Format, Header, Named, Outgoing, Plan, Stored, check_size};
use crate::tensor::{self, Array, Arrays, DType, Data, STRING_OVERHEAD, Strings, Tensor, total_size};
use crate::transport::{Buffer, Lease, Limit, Parts, Result, Status, unblocking};
use crate::wire::Fields;

/// A payload of this size is sent from where it lies. A smaller one is cheaper to copy.
pub const SENT_IN_PLACE_FROM: usize = 64 << 10;

impl Array {
    /// A view of `source`, in which `stored` lies, if that is aligned; otherwise a copy.
    fn from_stored(stored: &Stored, source: &Bytes) -> tensor::Result<Self> {
        let data = if let Some(view) = stored.usable_view(true) {
            stored.check_view()?;
            Data::Numbers(source.slice_ref(view))
        } else if stored.dtype == DType::String {
            let mut strings = Strings::default();
            stored.for_each_string(|string, times| {
                (0..times).for_each(|_| strings.push(string));
                Ok(())
            })?;
            Data::Strings(strings)
        } else {
            Data::Numbers(Buffer::filled(stored.decoded_size(), |out| stored.write(out))?)
        };
        Ok(Self { dtype: stored.dtype, shape: stored.shape.clone(), data })
    }

    pub fn copy_of(tensor: &Tensor) -> tensor::Result<Self> {
        let data = match tensor.dtype {
            DType::String => Data::Strings(tensor.strings().iter().copied().collect()),
            _ => Data::Numbers(Buffer::filled(tensor.size(), |out| {
                tensor.for_each_chunk(&mut |chunk| Ok(out.put(chunk)?))
            })?),
        };
        Ok(Self { dtype: tensor.dtype, shape: tensor.shape.clone(), data })
    }
}

/// A message that has been read and decoded.
pub struct Received {
    pub header: Header,
    pub arrays: Arrays,
    /// Whether any tensor came in a typed list.
    pub typed: bool,
}

pub fn decode_arrays(
    format: &dyn Format,
    direction: Direction,
    message: &Bytes,
    limit: Limit,
    lease: &mut Lease,
) -> Result<Received> {
    let mut decoded = Decoded::default();
    unblocking(message.len(), || format.read(direction, Fields::new(message), &mut decoded))?;
    let arrays = own_arrays(&decoded.tensors, message, direction, limit, lease)?;
    Ok(Received { arrays, typed: decoded.tensors.iter().any(|(_, stored)| stored.typed), header: decoded.header })
}

/// Turns `tensors`, which lie in `source`, into arrays, after paying for those that are not views.
pub fn own_arrays(
    tensors: &[(impl AsRef<str>, Stored)],
    source: &Bytes,
    direction: Direction,
    limit: Limit,
    lease: &mut Lease,
) -> Result<Arrays> {
    check_size(tensors.iter().map(|(_, stored)| stored), limit.bytes, limit.option)?;
    let copied = tensors.iter().map(|(_, stored)| match stored.dtype {
        DType::String => stored.decoded_size().saturating_add(stored.count.saturating_mul(STRING_OVERHEAD)),
        _ if stored.usable_view(true).is_some() => 0,
        _ => stored.decoded_size(),
    });
    let copied = copied.fold(0, usize::saturating_add);
    lease.grow(copied)?;
    let own = |(name, stored): (&str, &Stored)| match Array::from_stored(stored, source) {
        Ok(array) => Ok((name.to_owned(), array)),
        Err(error) => Err(Status::from(error.in_tensor(direction.role(), name))),
    };
    unblocking(copied, || tensors.iter().map(|(name, stored)| own((name.as_ref(), stored))).collect())
}

/// Serializes a message after the bytes that `prefix` gives for the message's size.
pub fn encode_arrays<Prefix: AsRef<[u8]>>(
    format: &'static dyn Format,
    direction: Direction,
    header: &Header,
    arrays: &[(String, Array)],
    typed: bool,
    prefix: impl FnOnce(usize) -> Prefix,
) -> tensor::Result<Parts> {
    unblocking(total_size(arrays), || {
        let tensors: SmallVec<[Named; 2]> = arrays.iter().map(|(name, array)| (&**name, array.tensor())).collect();
        let plan = format.plan(Outgoing { direction, header, tensors: &tensors, typed })?;
        let large = arrays.iter().filter_map(|(_, array)| match &array.data {
            Data::Numbers(bytes) if bytes.len() >= SENT_IN_PLACE_FROM => Some(bytes.clone()),
            _ => None,
        });
        serialize(&plan, prefix(plan.size()).as_ref(), &large.collect::<Vec<_>>())
    })
}

/// Writes `prefix` and the message. `large` is empty, or owns the elements of every tensor of at
/// least [`SENT_IN_PLACE_FROM`] bytes, which are then not copied.
pub fn serialize(plan: &Plan, prefix: &[u8], large: &[Bytes]) -> tensor::Result<Parts> {
    let threshold = if large.is_empty() { usize::MAX } else { SENT_IN_PLACE_FROM };
    let mut payloads = SmallVec::<[(usize, Bytes); 2]>::new();
    let mut frame = Buffer::filled(prefix.len() + plan.size() - plan.borrowable_size(threshold), |out| {
        out.put(prefix)?;
        plan.write_around(out, threshold, |at, payload| {
            let shared = large.iter().find(|bytes| bytes.as_ptr_range() == payload.as_ptr_range()).cloned();
            payloads.push((at, shared.unwrap_or_else(|| Bytes::copy_from_slice(payload))));
        })
    })?;
    let (mut parts, mut taken) = (Parts::new(), 0);
    for (at, payload) in payloads {
        parts.extend([frame.split_to(at - taken), payload]);
        taken = at;
    }
    parts.extend((!frame.is_empty()).then_some(frame));
    Ok(parts)
}
