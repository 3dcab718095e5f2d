//! Transposes a square of elements that fills one 16-byte register for each row.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

pub const REGISTER: usize = 16;
pub type Row = [u8; REGISTER];

/// Transposes the first `REGISTER / SIZE` rows. Each round of interleaving moves one bit of an
/// element's index from its column to its row.
#[inline(always)]
pub fn transpose<const SIZE: usize>(mut rows: [Row; REGISTER]) -> [Row; REGISTER] {
    let side = REGISTER / SIZE;
    for _ in 0..side.ilog2() {
        let before = rows;
        for index in 0..side / 2 {
            [rows[2 * index], rows[2 * index + 1]] = interleave::<SIZE>(before[index], before[index + side / 2]);
        }
    }
    rows
}

/// Takes elements from `first` and `second` in turn.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn interleave<const SIZE: usize>(first: Row, second: Row) -> [Row; 2] {
    // SAFETY: every x86-64 CPU has SSE2, and any bits are a valid row or register.
    unsafe {
        let [a, b] = std::mem::transmute::<[Row; 2], [__m128i; 2]>([first, second]);
        std::mem::transmute::<[__m128i; 2], [Row; 2]>(match SIZE {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        })
    }
}

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code, clippy::missing_transmute_annotations)]
#[inline(always)]
fn interleave<const SIZE: usize>(first: Row, second: Row) -> [Row; 2] {
    use std::mem::transmute as cast;
    // SAFETY: the target has NEON, and any bits are a valid row or register.
    unsafe {
        match SIZE {
            1 => cast(vzipq_u8(cast(first), cast(second))),
            2 => cast(vzipq_u16(cast(first), cast(second))),
            4 => cast(vzipq_u32(cast(first), cast(second))),
            _ => cast([vzip1q_u64(cast(first), cast(second)), vzip2q_u64(cast(first), cast(second))]),
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn interleave<const SIZE: usize>(first: Row, second: Row) -> [Row; 2] {
    let byte = |at: usize| [first, second][at / SIZE % 2][at / SIZE / 2 * SIZE + at % SIZE];
    [0, REGISTER].map(|start| std::array::from_fn(|at| byte(start + at)))
}

/// Starts to load the cache line of `byte`, where the CPU has a stable way to ask for that.
#[allow(unsafe_code, unused_variables)]
#[inline(always)]
pub fn prefetch(byte: &u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and the address is valid.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(byte).cast());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const SIZE: usize>() {
        let rows: [Row; REGISTER] = std::array::from_fn(|row| std::array::from_fn(|at| (row * REGISTER + at) as u8));
        let (found, side) = (transpose::<SIZE>(rows), REGISTER / SIZE);
        for (row, column) in (0..side * side).map(|index| (index / side, index % side)) {
            assert_eq!(found[row][column * SIZE..][..SIZE], rows[column][row * SIZE..][..SIZE]);
        }
    }

    #[test]
    fn squares_of_every_element_size() {
        [check::<1>, check::<2>, check::<4>, check::<8>, check::<16>].iter().for_each(|check| check());
    }
}
