//! Every kernel against prost's varints.

use prost::encoding::encode_varint;

use super::*;

const WIDE: Narrowing = Narrowing { size: 8, source: VarintType::Wide, min: 0, max: 0, mask: u64::MAX };

/// ARM is mostly tested under an emulator.
const ROUNDS: usize = if cfg!(target_arch = "aarch64") { 250 } else { 1000 };

fn decode(kernel: Kernel, run: &[u8], rule: &Narrowing, room: usize) -> Result<Vec<u8>, PackedError> {
    let mut elements = Vec::new();
    Output::append_to(&mut elements, room * rule.size, |out| kernel.decode(run, rule, out)).map(|()| elements)
}

fn run_of(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut run = Vec::new();
    values.into_iter().for_each(|value| encode_varint(value, &mut run));
    run
}

#[test]
fn kernels_agree_with_prost_at_every_width() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..ROUNDS {
        let (size, signed) = (1 << random.usize(..4), random.bool());
        let (bits, least_shift) = (8 * size as u32, random.u32(..8 * size as u32));
        let values: Vec<u64> = (0..random.usize(..1500))
            .map(|_| {
                let (noise, shift) = (random.u64(..), 64 - bits + random.u32(least_shift..bits));
                if signed { (noise as i64 >> shift) as u64 } else { noise >> shift }
            })
            .collect();
        let elements: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
        let run = run_of(values.iter().copied());
        let (min, max) = if signed { (-1 << (bits - 1), !(-1 << (bits - 1))) } else { (0, !(-1 << bits.min(63))) };
        let widening = Widening { size, sign_bits: if signed { bits } else { 64 } };
        assert_eq!(count(&run), values.len());
        for kernel in Kernel::available() {
            assert_eq!(decode(kernel, &run, &Narrowing { size, min, max, ..WIDE }, values.len()).unwrap(), elements);
            assert_eq!(kernel.encoded_len(&elements, widening), run.len());
            let mut written = Vec::new();
            Output::append_to(&mut written, run.len(), |out| kernel.encode(&elements, widening, out)).unwrap();
            assert_eq!(written, run, "{}", kernel.name());
        }
    }
}

#[test]
fn kernels_agree_with_a_plain_loop_on_noise() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3 * ROUNDS {
        let odds = random.u8(..200);
        let run: Vec<u8> =
            (0..random.usize(..400)).map(|_| random.u8(..128) | u8::from(random.u8(..) < odds) << 7).collect();
        let mut rest = &run[..];
        let expected = std::iter::from_fn(|| (!rest.is_empty()).then(|| varint::read(&mut rest).map(u64::to_le_bytes)))
            .collect::<Result<Vec<_>, _>>()
            .map(Vec::into_flattened)
            .map_err(PackedError::Wire);
        for kernel in Kernel::available() {
            assert_eq!(decode(kernel, &run, &WIDE, run.len()), expected, "{}", kernel.name());
        }
    }
}

#[test]
fn misfits_and_surplus_values_are_reported() {
    let int8 = Narrowing { size: 1, source: VarintType::Int32, min: -128, max: 127, mask: 0xff };
    for kernel in Kernel::available() {
        let among_ones = |value| run_of((0..1000).map(|index| if index == 700 { value } else { 1 }));
        assert_eq!(decode(kernel, &among_ones(300), &int8, 1000), Err(PackedError::OutOfRange(300)));
        assert_eq!(decode(kernel, &among_ones(1 << 32), &int8, 1000), Err(PackedError::OutOfRange(1 << 32)));
        assert_eq!(decode(kernel, &among_ones(0xffff_ff80), &int8, 1000).unwrap()[700], 0x80);
        assert_eq!(decode(kernel, &among_ones(1), &int8, 999), Err(PackedError::TooMany));
    }
}

#[cfg(target_arch = "aarch64")]
#[test]
fn the_tests_above_cover_neon() {
    assert_eq!(Kernel::best().name(), "neon");
}
