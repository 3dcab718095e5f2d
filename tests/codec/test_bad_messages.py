"""A message that does not say exactly one array gets a `DecodeError` that names the cause."""

import contextlib
import random

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import DTYPES, FORMS, Form, package, sample
from codec.wire import LISTS, field, tensor, varint, varints


def refuse(format, data, cause):
    for copy in (None, True):
        with pytest.raises(tw.DecodeError, match=cause):
            Form(format).decode(data, copy=copy)


@pytest.mark.parametrize("format", DTYPES)
@pytest.mark.parametrize(("shape", "found"), [([3], 4), ([3], 5), ([3], 8), ([], 4), ([0], 2), ([2, 0], 2)])
def test_raw_bytes_of_the_wrong_length(format, shape, found):
    refuse(
        format, tensor(format, "float16", shape, bytes(found)), f"needs {2 * int(np.prod(shape))} bytes.*got {found}"
    )


@pytest.mark.parametrize("format", ["onnx", "coreml"])
@pytest.mark.parametrize("found", [2, 4, 5])
def test_a_bit_stream_of_the_wrong_length(format, found):
    refuse(format, tensor(format, "int4", [5], bytes(found)), f"needs 3 bytes.*got {found}")


def lists_of(count):
    yield "float32", {"float": [bytes(4 * count)]}
    yield "int32", {"int": [varints(300) * count]}
    yield "int64", {"int64": [1] * count}
    yield "bool", {"bool": [bytes(count)]}
    yield "object", {"string": [b"a"] * count}


@pytest.mark.parametrize("format", LISTS)
@pytest.mark.parametrize(("wanted", "found"), [(0, 1), (2, 3), (700, 701), (3, 2), (701, 700), (2, 0)])
def test_a_list_of_the_wrong_length(format, wanted, found):
    for name, lists in lists_of(found):
        data = tensor(format, name, [wanted], **lists)
        if format == "tfserving" and found < wanted:
            assert Form(format).decode(data).shape == (wanted,)
        else:
            refuse(format, data, f"needs {wanted} values.*got {found}")


@pytest.mark.parametrize("format", LISTS)
def test_values_in_the_list_of_another_dtype(format):
    refuse(format, tensor(format, "float32", [2], int64=[varints(1, 2)]), "float32 data is in .*, but belongs in")
    refuse(format, tensor(format, "int64", [1], string=[b""]), "int64 data is in .*, but belongs in")
    refuse(format, tensor(format, "int64", [1], int64=[1], float=[bytes(4)]), "int64 data is in .*, but belongs in")


@pytest.mark.parametrize("format", LISTS)
@pytest.mark.parametrize(
    ("name", "kind", "misfit"),
    [
        ("int16", "int", 32_768),
        ("int16", "int", -32_769),
        ("uint16", "uint", 65_536),
        ("uint16", "uint", -1),
        ("int32", "int", 2**32),
        ("int32", "int", -(2**31) - 1),
    ],
)
def test_a_value_outside_its_dtype(format, name, kind, misfit):
    for before, after in ((0, 0), (300, 300), (1000, 0)):
        data = tensor(format, name, [before + 1 + after], **{kind: [b"\1" * before + varint(misfit) + b"\1" * after]})
        refuse(format, data, f"{misfit} in .* does not fit {name}")


@pytest.mark.parametrize(
    ("format", "name", "kind", "misfit"),
    [
        ("tfserving", "int8", "int", 128),
        ("tfserving", "int4", "int", 8),
        ("tfserving", "float16", "half", 65_536),
        ("tfserving", "uint32", "uint32", 2**32),
        ("onnx", "uint8", "int", 256),
        ("onnx", "int4", "int", 256),
        ("onnx", "bool", "int", 2),
        ("onnx", "float16", "half", -32_769),
        ("onnx", "uint32", "uint32", 2**32),
        ("kserve", "int8", "int", -129),
        ("kserve", "uint8", "uint", 256),
    ],
)
def test_a_value_outside_a_narrow_dtype(format, name, kind, misfit):
    refuse(format, tensor(format, name, [1], **{kind: [misfit]}), f"{misfit} in .* does not fit {name}")


@pytest.mark.parametrize("format", ["tfserving", "onnx", "mmdeploy", "kserve"])
def test_a_bool_byte_that_is_neither_0_nor_1(format):
    refuse(format, tensor(format, "bool", [501], bytes(500) + b"\x80"), "is 128, which is neither 0 nor 1")


@pytest.mark.parametrize("format", ["tfserving", "onnx"])
def test_half_a_complex_number(format):
    refuse(format, tensor(format, "complex64", [3], complex=[bytes(20)]), "odd count: 5")


@pytest.mark.parametrize("format", LISTS)
def test_a_run_that_ends_inside_a_number(format):
    refuse(format, tensor(format, "float32", [2], float=[bytes(6), bytes(2)]), "ends inside a number")
    refuse(format, tensor(format, "int64", [2], int64=[b"\1\x80", b"\1"]), "ends inside")
    refuse(format, tensor(format, "int64", [1], int64=[b"\x80" * 10 + b"\1"]), "longer than 10 bytes")


@pytest.mark.parametrize("format", DTYPES)
@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([2, -1], "dimension 1 is negative: -1"),
        ([-2, -2], "dimension 0 is negative: -2"),
        ([2**30, 2**30, 16], "too large"),
        ([0, 2**30, 2**30, 2**30], "too large"),
        ([1] * 65, "rank 65 is above numpy's limit of 64"),
    ],
)
def test_an_impossible_shape(format, shape, cause):
    refuse(format, tensor(format, "uint8", shape, bytes(4)), cause)


@pytest.mark.parametrize(
    ("format", "code", "cause"),
    [
        ("tfserving", 0, "not set"),
        ("tfserving", 20, "resource"),
        ("tfserving", 21, "variant"),
        ("tfserving", 101, "DT_FLOAT_REF"),
        ("tfserving", 77, "dtype 77"),
        ("onnx", 0, "not set"),
        ("onnx", -3, "dtype -3"),
        ("coreml", 77, "dtype 77"),
        ("mmdeploy", "O", 'dtype "O"'),
        ("mmdeploy", "object", 'dtype "object"'),
        ("mmdeploy", "string", "cannot carry string"),
        ("mmdeploy", "\x1b[2J", r'dtype "\\u\{1b\}\[2J"'),
        ("kserve", "fp32", 'dtype "fp32"'),
    ],
)
def test_a_dtype_with_no_array_form(format, code, cause):
    refuse(format, tensor(format, code, [1], bytes(8)), cause)


@pytest.mark.parametrize(
    ("format", "data", "cause"),
    [
        ("tfserving", tensor("tfserving", "object", [2], b"\1\5abc"), "ends before the last string"),
        ("tfserving", tensor("tfserving", "object", [1], b"\1abc"), "2 bytes left over"),
        ("kserve", tensor("kserve", "object", [1], b"\xff\xff\xff\xffa"), "ends before the last string"),
        ("kserve", tensor("kserve", "object", [1], b"\1\0\0\0ab"), "1 bytes left over"),
        ("kserve", tensor("kserve", "int32", [1], bytes(4), int=[1]), "cannot be used together"),
        ("kserve", tensor("kserve", "int32", [1], bytes(4)) + field(7, b""), "each of the 1 inputs, got 2"),
        ("kserve", tensor("kserve", "int32", [1], bytes(4)) * 2, 'input "x" occurs twice'),
        ("onnx", tensor("onnx", "object", [1], b"abc"), "belongs in string_data"),
        ("onnx", tensor("onnx", "uint8", [1], b"a") + field(3, field(2, 1)), "segment"),
        ("onnx", tensor("onnx", "uint8", [1], b"a") + field(14, 1), "external"),
        ("onnx", tensor("onnx", "uint8", [1], b"a") + field(14, 2**32 + 1), "unknown data_location"),
        ("mmdeploy", tensor("mmdeploy", "uint8", [0, 2**32 + 1]), "4294967297 does not fit the int32"),
        ("mmdeploy", tensor("mmdeploy", "uint8", [0, 2**32 - 1]), "negative: -1"),
        ("coreml", tensor("coreml", "uint8", [1]) + field(5, field(1, "w.bin")), "external.*w.bin.*folder="),
        ("coreml", tensor("coreml", "uint8", [1], b"a") + field(2, field(1, field(2, 2))), "rank is 2"),
        ("coreml", tensor("coreml", "uint8", []) + field(2, field(1, field(3, field(2, b"")))), "0 is unknown"),
        ("coreml", field(2, field(2, b"")), "no tensorType"),
    ],
)
def test_faults_of_one_format(format, data, cause):
    refuse(format, data, cause)


@pytest.mark.parametrize("format", DTYPES)
@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (b"\0\0", "field number"),
        (b"\xff\x07", "wire type 7"),
        (varint(99 << 3 | 4), "group"),
        (varint(99 << 3 | 3) * 100_000, "deeper than 100"),
        (varint(99 << 3 | 2) + varint(2**64 - 1), "ends inside a field"),
        (varint(2 << 3 | 5) + bytes(4), "field 2 has wire type"),
    ],
    ids=range(6),
)
def test_bytes_that_are_not_protobuf(format, tail, cause):
    refuse(format, Form(format).encode(np.float32(1)) + tail, cause)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_message_cut_inside_its_data(form):
    data = form.encode(np.full(9, 1.5, np.float32))
    for end in range(data.index(b"\xc0\x3f") - 2, data.rindex(b"\xc0\x3f") + 2):
        refuse(form.format, data[:end], "ends inside a field")


@pytest.mark.parametrize("format", ["tfserving", "onnx", "mmdeploy", "kserve"])
def test_errors_name_the_tensor(format):
    codec, arrays = package(format), {"fine": np.int8([1]), "flags": np.ones(7, bool)}
    for role, data, decode in (
        ("input", codec.encode_request(arrays), codec.decode_request),
        ("output", codec.encode_response(arrays, typed=False), codec.decode_response),
    ):
        with pytest.raises(tw.DecodeError, match=f'^{role} "flags": a bool byte'):
            decode(data.replace(b"\1" * 7, b"\2" * 7))
        with pytest.raises(tw.DecodeError, match="not valid UTF-8"):
            decode(data.replace(b"flags", b"fl\xffgs"))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_mutated_messages_give_a_stable_array_or_a_decode_error(form):
    rng, accepted = random.Random(2), 0
    for seed in range(1500):
        data = bytearray(form.encode(sample(rng.choice(form.dtypes), (rng.randrange(4), 2), seed)))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 1])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
        # A mutation may also rename KServe's input, or make a MIL string that cannot be written.
        with contextlib.suppress(tw.DecodeError, tw.EncodeError, KeyError):
            again = form.encode(form.decode(data, max_bytes=1 << 20))
            assert form.encode(form.decode(again)) == again
            accepted += 1
    assert accepted > 20
