"""Legal messages in forms that other writers choose."""

import random
import struct

import numpy as np
import pytest
from codec.arrays import DTYPES, Form, assert_same, dtype_named, sample
from codec.wire import LISTS, Fixed, field, tensor, varint, varints
from tensorwire import onnx, tfserving


def decode(format, *arguments, **lists):
    return Form(format).decode(tensor(format, *arguments, **lists))


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


@pytest.mark.parametrize("format", LISTS)
def test_runs_may_be_split_unpacked_or_empty(format):
    rng = random.Random(0)
    for seed in range(150):
        name, kind = rng.choice([("float32", "float"), ("int16", "int"), ("int64", "int64"), ("bool", "bool")])
        array, runs, start = sample(name, (rng.randrange(300),), seed), [], 0
        while start < array.size:
            part = array[start : start + rng.choice([0, 1, 1, 2, 100])]
            unpacked = part.size == 1 and rng.random() < 0.7
            if kind == "float":
                runs.append(Fixed(part.tobytes()) if unpacked else part.tobytes())
            else:
                runs.append(int(part[0]) if unpacked else varints(*map(int, part)))
            start += part.size
        assert_same(decode(format, name, array.shape, **{kind: runs}), array)


@pytest.mark.parametrize("format", ["tfserving", "onnx"])
def test_a_complex_number_may_straddle_two_runs(format):
    assert_same(decode(format, "complex64", [2], complex=[floats(1), floats(2, 3, 4)]), np.complex64([1 + 2j, 3 + 4j]))


@pytest.mark.parametrize("format", DTYPES)
def test_unknown_fields_are_skipped(format):
    group = varint(900 << 3 | 3) + field(1, 5) + varint(900 << 3 | 4)
    unknown = field(900, 1) + field(901, b"\xff") + field(902, Fixed(bytes(4))) + field(903, Fixed(bytes(8))) + group
    array = sample("float32", (2, 3))
    assert_same(Form(format).decode(unknown + Form(format).encode(array) + unknown), array)


@pytest.mark.parametrize(("format", "number"), [("tfserving", 4), ("onnx", 9), ("mmdeploy", 3)])
def test_the_last_raw_field_wins(format, number):
    data = tensor(format, "float32", [1], floats(5, 6)) + field(number, floats(7))
    assert_same(Form(format).decode(data), np.float32([7]))


@pytest.mark.parametrize("format", ["tfserving", "onnx"])
def test_raw_bytes_win_over_a_list(format):
    assert_same(decode(format, "float32", [1], floats(3), float=[floats(4)]), np.float32([3]))


def test_fields_may_come_in_any_order_and_shapes_merge():
    data = field(7, varints(1, 2, 3)) + field(2, field(2, field(1, 3))) + field(1, 3) + field(2, field(2, field(1, 1)))
    assert_same(tfserving.decode_tensor(data), np.int32([[1], [2], [3]]))


def test_onnx_dims_may_be_packed_or_mixed():
    data = field(1, varints(1, 2)) + field(1, 1) + field(2, 2) + field(9, b"\x05\x06")
    assert_same(onnx.decode_tensor(data), np.uint8([[[5], [6]]]))


def test_the_last_member_of_a_mil_oneof_wins():
    replaced = tensor("coreml", "float32", [2], float=[floats(8, 9)], int=[varints(1)])
    data = replaced + b"".join(field(3, field(1, field(1, field(1, floats(value))))) for value in (1, 2))
    assert_same(Form("coreml").decode(data), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("name", "lists", "expected"),
    [
        ("float32", {"float": [floats(7, 8)]}, [7, 8, 8, 8, 8]),
        ("complex64", {"complex": [floats(1, 2)]}, [1 + 2j] * 5),
        ("int8", {"int": [varints(3), -4]}, [3, -4, -4, -4, -4]),
        ("int64", {"int64": [varints(2**62)]}, [2**62] * 5),
        ("float16", {"half": [0x3C00]}, [1] * 5),
        ("float8_e5m2", {"float8": [b"\x00", b"\x3c\x40"]}, [1, 2, 2, 2, 2]),
        ("bool", {"bool": [0, 1]}, [0, 1, 1, 1, 1]),
        ("object", {"string": [b"a", b""]}, [b"a", b"", b"", b"", b""]),
        ("object", {"string": [b"", b"b"]}, [b"", b"b", b"b", b"b", b"b"]),
        ("object", {}, [b""] * 5),
        ("float32", {}, [0] * 5),
        ("int32", {"int": [b""]}, [0] * 5),
    ],
)
def test_tensorflow_fills_a_short_list(name, lists, expected):
    assert_same(decode("tfserving", name, [5], **lists), np.array(expected, dtype_named(name)))


@pytest.mark.parametrize("format", ["tfserving", "onnx"])
def test_half_bits_may_be_sign_extended(format):
    assert_same(decode(format, "float16", [2], half=[varints(0xC400 - 2**16, 0xC400)]), np.float16([-4, -4]))


@pytest.mark.parametrize("format", LISTS)
def test_negative_int32_may_take_five_bytes_or_ten(format):
    assert_same(decode(format, "int16", [80], int=[varints(2**32 - 7, -7) * 40]), np.full(80, -7, np.int16))


@pytest.mark.parametrize("format", LISTS)
def test_varints_may_be_padded(format):
    assert_same(decode(format, "int32", [60], int=[b"\x85\x80\x00" * 60]), np.full(60, 5, np.int32))


@pytest.mark.parametrize("format", ["tfserving", "coreml", "kserve"])
def test_any_varint_but_zero_is_true(format):
    assert_same(decode(format, "bool", [90], bool=[varints(256, 0, 2**40) * 30]), np.array([True, False, True] * 30))


@pytest.mark.parametrize("format", LISTS)
def test_strings_need_not_be_text(format):
    assert decode(format, "object", [2], string=[b"\xfe\0", b""]).tolist() == [b"\xfe\0", b""]


@pytest.mark.parametrize("format", LISTS)
def test_short_and_long_strings_alternate(format):
    strings = [b"s" * length for length in (0, 1, 127, 128, 2, 0, 20_000, 127, 3)]
    assert decode(format, "object", [len(strings)], string=strings).tolist() == strings


def test_other_fields_may_lie_between_strings():
    data = field(6, "a") + field(6, "b") + field(8, "name") + field(6, "c") + field(22, "unknown") + field(6, "d")
    assert onnx.decode_tensor(data + tensor("onnx", "object", [4])).tolist() == [b"a", b"b", b"c", b"d"]


def test_tensorflow_strings_may_be_raw():
    assert decode("tfserving", "object", [3], varints(2, 0, 200) + b"hi" + bytes(200)).tolist() == [
        b"hi",
        b"",
        bytes(200),
    ]


def test_int4_is_packed_except_in_tensorflow():
    for found in (
        decode("tfserving", "int4", [3], b"\x07\x08\xfd"),
        decode("onnx", "int4", [3], b"\x87\x0d"),
        decode("onnx", "int4", [3], int=[varints(0x87, 0x0D)]),
        decode("onnx", "int4", [3], int=[varints(0x87 - 256, 0x0D)]),
        decode("coreml", "int4", [3], b"\x87\x0d"),
    ):
        assert (found.dtype.name, found.astype(int).tolist()) == ("int4", [7, -8, -3])


def test_mmdeploy_is_float32_unless_it_says_otherwise():
    assert_same(decode("mmdeploy", "", [2], floats(3, 4)), np.float32([3, 4]))


@pytest.mark.parametrize("package", [tfserving, onnx])
def test_the_last_map_entry_with_a_name_wins(package):
    first = package.encode_request({"a": np.int8(1), "b": np.int8(2)})
    assert package.decode_request(first + package.encode_request({"a": np.int8(3)})).inputs == {"a": 3, "b": 2}
