//! Runs of varints to and from arrays of integers.
//!
//! A kernel converts between varints and a small batch of integers. The loops here narrow or
//! widen that batch while it is in the first-level cache, and are compiled once for each kernel's CPU.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod batch;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod shuffle;

use std::ops::BitOr;
use std::sync::LazyLock;

use batch::{BATCH, BATCH_BYTES, BatchKernel, SHORT_LIMIT};
use portable::Portable;

use super::{Full, Output, WireError, varint};

/// Below this many bytes a plain loop beats setting up a batch.
const FEW_BYTES: usize = 32;

/// An implementation that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable,
}

macro_rules! dispatch {
    ($kernel:expr, $function:ident($($argument:expr),*)) => {
        match $kernel {
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx512(kernel) => kernel.enabled(#[inline(always)] || $function(kernel, $($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Kernel::Avx2(kernel) => kernel.enabled(#[inline(always)] || $function(kernel, $($argument),*)),
            #[cfg(target_arch = "aarch64")]
            Kernel::Neon(kernel) => kernel.enabled(#[inline(always)] || $function(kernel, $($argument),*)),
            Kernel::Portable => Portable.enabled(|| $function(Portable, $($argument),*)),
        }
    };
}

/// How varints become elements.
#[derive(Clone, Copy, Debug)]
pub struct Narrowing {
    /// Bytes per element: 1, 2, 4 or 8. With 8, every value is taken as it is.
    pub size: usize,
    pub source: VarintType,
    pub min: i64,
    pub max: i64,
    /// The bits of a value that are stored.
    pub mask: u64,
}

/// The declared type of a field of varints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VarintType {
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
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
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
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable => "portable",
        }
    }

    /// Runs `work`, which is compiled for this kernel's CPU if it is inlined.
    #[inline(always)]
    pub fn vectorize(self, work: impl FnOnce()) {
        #[inline(always)]
        fn run(_: impl BatchKernel, work: impl FnOnce()) {
            work();
        }
        dispatch!(self, run(work))
    }

    /// Appends every value of `run` to `out` as a little-endian element.
    #[inline]
    pub fn decode(self, mut run: &[u8], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
        if run.len() >= FEW_BYTES {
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
    // Sums of one byte fill the vector registers.
    run.chunks(128).map(|chunk| usize::from(chunk.iter().map(|&byte| u8::from(byte < 0x80)).sum::<u8>())).sum()
}

#[inline(always)]
fn decode_batches(
    kernel: impl BatchKernel,
    mut run: &[u8],
    rule: &Narrowing,
    out: &mut Output,
) -> Result<(), PackedError> {
    let (mut short, mut values) = ([0; BATCH], [0; BATCH]);
    while !run.is_empty() {
        if let len @ 1.. = kernel.decode_short(&mut run, &mut short) {
            narrow(&short[..len], rule, out)?;
            continue;
        }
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

/// What a batch holds.
trait Value: Copy + Default + BitOr<Output = Self> + Into<u64> {}
impl Value for u32 {}
impl Value for u64 {}

#[inline(always)]
fn narrow(values: &[impl Value], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
    match (rule.source, rule.size) {
        (VarintType::Bool, _) => {
            out.put_each(values, |value| [u8::from(value.into() != 0)]).map_err(|Full| PackedError::TooMany)
        }
        (_, 1) => narrow_to::<1, _>(values, rule, out),
        (_, 2) => narrow_to::<2, _>(values, rule, out),
        (_, 4) => narrow_to::<4, _>(values, rule, out),
        _ => out.put_each(values, |value| value.into().to_le_bytes()).map_err(|Full| PackedError::TooMany),
    }
}

#[inline(always)]
fn narrow_to<const N: usize, V: Value>(values: &[V], rule: &Narrowing, out: &mut Output) -> Result<(), PackedError> {
    let &Narrowing { source, min, max, mask, .. } = rule;
    let mut all_bits = V::default();
    out.put_each(values, |value| {
        all_bits = all_bits | value;
        *(value.into() & mask).to_le_bytes().first_chunk::<N>().unwrap()
    })
    .map_err(|Full| PackedError::TooMany)?;
    if all_bits.into() <= max as u64 {
        return Ok(());
    }
    let signed = |value: V| match value.into() {
        value if source == VarintType::Int32 && value >> 32 == 0 => i64::from(value as i32),
        value => value as i64,
    };
    let misfit = |value: V| signed(value).wrapping_sub(min) as u64 > (max - min) as u64;
    // The fold has no early exit, so it vectorizes; the search runs only on failure.
    if !values.iter().fold(false, |found, &value| found | misfit(value)) {
        return Ok(());
    }
    values.iter().find(|&&value| misfit(value)).map_or(Ok(()), |&value| Err(PackedError::OutOfRange(signed(value))))
}

/// Calls `$function` with the elements as arrays of their size.
macro_rules! by_size {
    ($function:ident($kernel:expr, $elements:expr, $rule:expr $(, $rest:expr)*)) => {
        match $rule.size {
            1 => $function::<1, _>($kernel, $elements.as_chunks().0, $rule.sign_bits $(, $rest)*),
            2 => $function::<2, _>($kernel, $elements.as_chunks().0, $rule.sign_bits $(, $rest)*),
            4 => $function::<4, _>($kernel, $elements.as_chunks().0, $rule.sign_bits $(, $rest)*),
            8 => $function::<8, _>($kernel, $elements.as_chunks().0, $rule.sign_bits $(, $rest)*),
            size => unreachable!("no integer has {size} bytes"),
        }
    };
}

#[inline(always)]
fn unsigned<const N: usize>(element: &[u8; N]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(element);
    u64::from_le_bytes(bytes)
}

#[inline(always)]
fn widened<const N: usize>(element: &[u8; N], sign_bits: u32) -> u64 {
    ((unsigned(element) << (64 - sign_bits)) as i64 >> (64 - sign_bits)) as u64
}

/// Copies a batch into `short`, and says whether every value is short, which no negative one is.
#[inline(always)]
fn shorten<const N: usize>(batch: &[[u8; N]], sign_bits: u32, short: &mut [u32; BATCH]) -> bool {
    let (mut low_bits, mut high_bits) = (0, 0);
    for (slot, element) in short.iter_mut().zip(batch) {
        *slot = unsigned(element) as u32;
        // Bits are gathered at the elements' own width, which fills the vector registers.
        if N == 8 { high_bits |= unsigned(element) } else { low_bits |= *slot }
    }
    high_bits | u64::from(low_bits) < SHORT_LIMIT.min(1 << (sign_bits - 1))
}

#[inline(always)]
fn measure(kernel: impl BatchKernel, elements: &[u8], rule: Widening) -> usize {
    by_size!(measure_sized(kernel, elements, rule))
}

#[inline(always)]
fn measure_sized<const N: usize, K>(_: K, elements: &[[u8; N]], sign_bits: u32) -> usize {
    let (mut short, mut total) = ([0; BATCH], 0);
    for batch in elements.chunks(BATCH) {
        if shorten(batch, sign_bits, &mut short) {
            let mut len = batch.len() as u32;
            for &value in &short[..batch.len()] {
                let is_over = |bits: u32| u32::from(value as i32 >= 1 << bits);
                len += is_over(7) + is_over(14) + is_over(21);
            }
            total += len as usize;
        } else {
            for element in batch {
                total += varint::len(widened(element, sign_bits));
            }
        }
    }
    total
}

#[inline(always)]
fn encode_batches(kernel: impl BatchKernel, elements: &[u8], rule: Widening, out: &mut Output) -> Result<(), Full> {
    by_size!(encode_sized(kernel, elements, rule, out))
}

#[inline(always)]
fn encode_sized<const N: usize, K: BatchKernel>(
    kernel: K,
    elements: &[[u8; N]],
    sign_bits: u32,
    out: &mut Output,
) -> Result<(), Full> {
    let (mut short, mut values, mut bytes) = ([0; BATCH], [0; BATCH], [0; BATCH_BYTES]);
    for mut batch in elements.chunks(BATCH) {
        if K::HAS_SHORT_PATH && shorten(batch, sign_bits, &mut short) {
            let (groups, _) = short[..batch.len()].as_chunks();
            let len = kernel.encode_short(groups, &mut bytes);
            out.put(&bytes[..len])?;
            batch = &batch[groups.len() * 8..];
        }
        for (slot, element) in values.iter_mut().zip(batch) {
            *slot = widened(element, sign_bits);
        }
        let len = kernel.encode(&values[..batch.len()], &mut bytes);
        out.put(&bytes[..len])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
