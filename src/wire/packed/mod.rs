//! Runs of varints to and from arrays of integers.
//!
//! A kernel converts between varints and a small batch of `u64`. The loops here narrow or widen
//! that batch while it is in the first-level cache, and are compiled once for each kernel's CPU.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use portable::Portable;

use super::{Full, Output, WireError, varint};

const BATCH: usize = 512;
/// A batch as varints, with room for a kernel's last whole-register store.
const BATCH_BYTES: usize = BATCH * varint::MAX_LEN + 64;
/// Below this many bytes a plain loop beats setting up a batch.
const SHORT: usize = 32;

trait Batches: Copy {
    /// Runs `work` with the instructions that this kernel may use.
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T;

    /// Decodes values from the front of `input`, and returns their number. It may stop anywhere,
    /// and does stop before a malformed varint.
    fn decode(self, input: &mut &[u8], values: &mut [u64; BATCH]) -> usize;

    /// Encodes at most [`BATCH`] values, and returns the number of bytes.
    fn encode(self, values: &[u64], bytes: &mut [u8; BATCH_BYTES]) -> usize;
}

/// An implementation that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    Portable,
}

macro_rules! dispatch {
    ($kernel:expr, $function:ident($($argument:expr),*)) => {
        match $kernel {
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx512(kernel) => kernel.enabled(#[inline(always)] || $function(kernel, $($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2(kernel) => kernel.enabled(#[inline(always)] || $function(kernel, $($argument),*)),
            Kernel::Portable => Portable.enabled(|| $function(Portable, $($argument),*)),
        }
    };
}

/// How varints become elements.
#[derive(Clone, Copy, Debug)]
pub struct Narrowing {
    /// Bytes per element: 1, 2, 4 or 8. With 8, every value is taken as it is.
    pub size: usize,
    pub source: Source,
    pub min: i64,
    pub max: i64,
    /// The bits of a value that are stored.
    pub mask: u64,
}

/// The declared type of a field of varints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Negative values come in ten bytes, or from some writers in five.
    Int32,
    /// Any value but zero is 1.
    Bool,
    Wide,
}

/// How elements become varints.
#[derive(Clone, Copy, Debug)]
pub struct Widening {
    /// Bytes per element: 1, 2, 4 or 8.
    pub size: usize,
    /// The width from which to extend the sign: 64 for unsigned elements.
    pub sign_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackedError {
    Wire(WireError),
    OutOfRange(i64),
    TooMany,
}

impl Kernel {
    /// Fastest first.
    pub fn available() -> Vec<Self> {
        let kernels = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2),
            Some(Self::Portable),
        ];
        kernels.into_iter().flatten().collect()
    }

    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| Kernel::available()[0]);
        *BEST
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            Self::Portable => "portable",
        }
    }

    /// Appends every value of `run` to `out` as a little-endian element.
    #[inline]
    pub fn decode(self, mut run: &[u8], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
        if run.len() >= SHORT {
            return dispatch!(self, decode_batches(run, rule, out));
        }
        while !run.is_empty() {
            narrow(&[varint::read(&mut run).map_err(PackedError::Wire)?], rule, out)?;
        }
        Ok(())
    }

    /// The number of bytes that [`Self::encode`] writes.
    pub fn encoded_len(self, elements: &[u8], rule: Widening) -> usize {
        dispatch!(self, measure(elements, rule))
    }

    /// Appends each little-endian element to `out` as a varint.
    pub fn encode(self, elements: &[u8], rule: Widening, out: &mut Output) -> Result<(), Full> {
        dispatch!(self, encode_batches(elements, rule, out))
    }
}

/// The number of varints that end in `run`.
pub fn count(run: &[u8]) -> usize {
    run.iter().filter(|&&byte| byte < 0x80).count()
}

#[inline(always)]
fn decode_batches(kernel: impl Batches, mut run: &[u8], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
    let mut values = [0; BATCH];
    while !run.is_empty() {
        let mut len = kernel.decode(&mut run, &mut values);
        if len == 0 {
            while len < BATCH && !run.is_empty() {
                values[len] = varint::read(&mut run).map_err(PackedError::Wire)?;
                len += 1;
            }
        }
        narrow(&values[..len], rule, out)?;
    }
    Ok(())
}

#[inline(always)]
fn narrow(values: &[u64], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
    match (rule.source, rule.size) {
        (Source::Bool, _) => out.put_each(values, |value| [u8::from(value != 0)]).map_err(|Full| PackedError::TooMany),
        (_, 1) => narrow_to::<1>(values, rule, out),
        (_, 2) => narrow_to::<2>(values, rule, out),
        (_, 4) => narrow_to::<4>(values, rule, out),
        _ => out.put_each(values, u64::to_le_bytes).map_err(|Full| PackedError::TooMany),
    }
}

#[inline(always)]
fn narrow_to<const N: usize>(values: &[u64], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
    let &Narrowing { source, min, max, mask, .. } = rule;
    let mut all_bits = 0;
    out.put_each(values, |value| {
        all_bits |= value;
        std::array::from_fn::<u8, N, _>(|index| (value & mask).to_le_bytes()[index])
    })
    .map_err(|Full| PackedError::TooMany)?;
    if all_bits <= max as u64 {
        return Ok(());
    }
    let signed = |value: u64| match source {
        Source::Int32 if value >> 32 == 0 => i64::from(value as i32),
        _ => value as i64,
    };
    let misfit = |value: u64| signed(value).wrapping_sub(min) as u64 > (max - min) as u64;
    // The fold has no early exit, so it vectorizes; the search runs only on failure.
    if !values.iter().fold(false, |found, &value| found | misfit(value)) {
        return Ok(());
    }
    values.iter().find(|&&value| misfit(value)).map_or(Ok(()), |&value| Err(PackedError::OutOfRange(signed(value))))
}

#[inline(always)]
fn widened<const N: usize>(elements: &[u8], sign_bits: u32) -> impl Iterator<Item = u64> {
    let shift = 64 - sign_bits;
    elements.as_chunks::<N>().0.iter().map(move |element| {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(element);
        (i64::from_le_bytes(bytes) << shift >> shift) as u64
    })
}

/// Evaluates `$body` with `$values` bound to an iterator that is specialized for the element size.
macro_rules! with_widened {
    ($elements:expr, $rule:expr, |$values:ident| $body:expr) => {
        with_widened!(@sizes $elements, $rule, $values, $body, 1 2 4 8)
    };
    (@sizes $elements:expr, $rule:expr, $values:ident, $body:expr, $($size:literal)*) => {
        match $rule.size {
            $($size => {
                let $values = widened::<$size>($elements, $rule.sign_bits);
                $body
            })*
            size => unreachable!("no integer has {size} bytes"),
        }
    };
}

#[inline(always)]
fn measure(_: impl Batches, elements: &[u8], rule: Widening) -> usize {
    let mut total = 0;
    with_widened!(elements, rule, |values| for value in values {
        total += varint::len(value);
    });
    total
}

#[inline(always)]
fn encode_batches(kernel: impl Batches, elements: &[u8], rule: Widening, out: &mut Output) -> Result<(), Full> {
    let (mut batch, mut bytes) = ([0; BATCH], [0; BATCH_BYTES]);
    for elements in elements.chunks(BATCH * rule.size) {
        with_widened!(elements, rule, |values| for (slot, value) in batch.iter_mut().zip(values) {
            *slot = value;
        });
        let len = kernel.encode(&batch[..elements.len() / rule.size], &mut bytes);
        out.put(&bytes[..len])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
