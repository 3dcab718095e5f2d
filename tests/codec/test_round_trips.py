"""What is encoded decodes to the same bits, whatever its dtype, shape and memory layout."""

import random

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import DTYPES, FORMS, SHAPES, Form, assert_same, sample


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_dtype_at_every_size(form):
    for name in form.dtypes:
        for seed, shape in enumerate([*SHAPES, (20_001,) if name != "object" else (9,)]):
            array = sample(name, shape, seed)
            data = form.encode(array)
            assert_same(form.decode(data), array)
            assert_same(form.decode(data, copy=True), array)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_other_dtypes_are_refused_by_name(form):
    for name in {name for names in DTYPES.values() for name in names} - set(form.dtypes):
        with pytest.raises(tw.EncodeError, match="string" if name == "object" else name):
            form.encode(sample(name, (2,)))


def rearranged(array, rng):
    """A random view of `array`: sliced, reversed, transposed or broadcast."""
    array = array[(*(slice(rng.randrange(2), None, rng.choice([1, 1, 2, 3])) for _ in array.shape), ...)]
    array = array[(*(slice(None, None, rng.choice([1, 1, -1])) for _ in array.shape), ...)]
    array = array.transpose(rng.sample(range(array.ndim), array.ndim))
    if rng.random() < 0.3:
        axis = rng.randint(0, array.ndim)
        array = np.broadcast_to(np.expand_dims(array, axis), (*array.shape[:axis], 3, *array.shape[axis:]))
    return array


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_memory_layout_does_not_change_the_bytes(form):
    rng = random.Random(1)
    for seed in range(400):
        name = rng.choice(form.dtypes)
        shape = [rng.choice([1, 2, 3, 5, 9]) for _ in range(rng.randrange(4))]
        if name != "object" and rng.random() < 0.4:
            shape.insert(rng.randint(0, len(shape)), rng.choice([70, 300, 1100]))
        array = sample(name, shape, seed)
        stored = array
        if array.dtype.kind in "iufc" and array.dtype.isbuiltin == 1 and rng.random() < 0.3:
            stored = array.byteswap().view(array.dtype.newbyteorder(">"))
        elif name != "object" and rng.random() < 0.3:
            stored = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(shape)
        plain = rearranged(array, random.Random(seed)).copy()
        data = form.encode(rearranged(stored, random.Random(seed)))
        assert data == form.encode(plain), (name, shape, seed)
        assert_same(form.decode(data), plain)


@pytest.mark.parametrize("shape", [(3, 5000), (2100, 90), (9000, 3), (40_000, 2)])
def test_large_transposed_arrays(shape):
    for name in ("uint8", "float32", "complex128"):
        array = sample(name, shape).T
        assert Form("onnx").encode(array).endswith(array.tobytes())


@pytest.mark.parametrize("name", ["int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_values_at_each_varint_boundary(name):
    limits = np.iinfo(name)
    edges = [sign * 2**bits + step for bits in range(65) for sign in (1, -1) for step in (-1, 0)]
    for edge in (edge for edge in edges if limits.min <= edge <= limits.max):
        array = np.full(603, 5, name)
        array[::50] = edge
        assert_same(Form("onnx").decode(Form("onnx", typed=True).encode(array)), array)


@pytest.mark.parametrize("form", [form for form in FORMS if "object" in form.dtypes], ids=str)
def test_strings_keep_nuls_and_every_length(form):
    array = np.array([b"", b"\0", b"a\0\0", b"\0b", *(b"x" * size for size in (127, 128, 16_383, 16_384))], object)
    assert_same(form.decode(form.encode(array)), array)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_any_true_byte_is_written_as_one(form):
    odd = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert_same(form.decode(form.encode(odd)), np.array([False, True, True, True]))


@pytest.mark.parametrize("form", [form for form in FORMS if "int4" in form.dtypes], ids=str)
def test_spare_bits_do_not_leak_into_neighbours(form):
    odd = np.array([0xFF, 0x01, 0xF8], np.uint8).view(sample("int4", ()).dtype)
    assert form.decode(form.encode(odd)).astype(int).tolist() == [-1, 1, -8]


@pytest.mark.parametrize("bits", [3, 6])
def test_types_without_a_dtype_are_named_when_written(bits):
    for count in range(20):
        array = sample("uint8", (count,), count) % 2**bits
        stream = sum(int(code) << bits * index for index, code in enumerate(array))
        data = tw.coreml.encode_tensor(array.astype(np.int64), dtype=f"uint{bits}")
        assert data.endswith(stream.to_bytes(-(-count * bits // 8), "little"))
        assert_same(tw.coreml.decode_tensor(data), array)
    for misfit in (-1, 2**bits):
        with pytest.raises(tw.EncodeError, match=f"{misfit} does not fit uint{bits}"):
            tw.coreml.encode_tensor([1, misfit], dtype=f"uint{bits}")
    with pytest.raises(tw.EncodeError, match="only integers"):
        tw.coreml.encode_tensor([1.5], dtype=f"uint{bits}")


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_images_with_their_channels_moved_first(channels):
    rng = np.random.default_rng(0)
    for size in [(1, 8), (3, 11), (32, 32), (91, 90), (224, 224)]:
        image = rng.integers(0, 256, (*size, channels), np.uint8)
        for view in (image, image[..., ::-1], image[::-1, 1:], image[..., -1:]):
            assert tw.onnx.encode_tensor(view.transpose(2, 0, 1)).endswith(view.transpose(2, 0, 1).tobytes())


def test_strings_of_every_short_length():
    strings = [bytes(range(length)) for length in (*range(20), 127, 128)]
    for last in strings:
        data = tw.tfserving.encode_tensor(np.array([*strings, last], object))
        assert tw.tfserving.decode_tensor(data).tolist() == [*strings, last]


@pytest.mark.parametrize("name", ["uint8", "float16", "float32", ">i4", "int64", "complex128"])
def test_transposed_arrays_of_every_size_around_a_tile(name):
    rng = np.random.default_rng(0)
    shapes = [(2, 2), (16, 16), (17, 33), (100, 7), (67, 1000), (37, 8192), (5, 8193), (3, 35, 21), (70, 3, 19)]
    for shape in shapes:
        array = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(name).itemsize), name).reshape(shape)
        swapped = np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)
        for view in (np.asfortranarray(array), swapped, swapped[..., 1:, ::-2]):
            assert tw.onnx.encode_tensor(view).endswith(view.astype(view.dtype.newbyteorder("<")).tobytes())
