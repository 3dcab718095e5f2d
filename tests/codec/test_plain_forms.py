"""The short cuts for tensors and features in their usual form agree with the general readers."""

import random

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import package, sample
from codec.wire import field, upb_class
from tensorwire.protobuf.empty_pb2 import Empty
from tensorwire.tfserving import decode_examples, encode_examples

# No short cut takes an entry that starts with this.
UNKNOWN = field(99, 1)


def damaged(entry, rng):
    data, at = bytearray(entry), rng.randrange(len(entry))
    data[at : at + rng.randint(0, 2)] = bytes(rng.choices([0, 1, 2, 8, 10, 18, 0x80, 0xFF], k=rng.randint(0, 2)))
    return bytes(data)


def outcome(decode, data):
    try:
        return {name: (array.dtype, array.shape, repr(array.tolist())) for name, array in decode(data).items()}
    except tw.DecodeError as error:
        return str(error)


@pytest.mark.parametrize(("format", "number"), [("tfserving", 2), ("onnx", 2), ("mmdeploy", 1), ("kserve", 5)])
def test_tensors(format, number):
    codec, rng, read = package(format), random.Random(format), 0
    for _ in range(4000):
        shape = rng.choices([0, 1, 1, 1, 1, 2, 2, 3], k=rng.randint(0, 5))
        array = sample(rng.choice(["float32", "uint8", "bool", "int64"]), tuple(shape))
        message = codec.encode_request({"n" * rng.choice([0, 1, 8, 20, 31, 32]): array})
        fields = tw.pb2.UnknownFieldSet(Empty.FromString(message))
        entry, rest = damaged(fields[0].data, rng), message.removeprefix(field(number, fields[0].data))
        short, general = (
            outcome(lambda data: codec.decode_request(data, max_bytes=1 << 20).inputs, field(number, each) + rest)
            for each in (entry, UNKNOWN + entry)
        )
        assert short == general, entry.hex()
        read += isinstance(short, dict)
    assert 400 < read < 3600


def test_features():
    rng, example = random.Random(0), upb_class("tfserving", "tensorflow.Example")
    for _ in range(3000):
        values = rng.choice([[1], [300, -1], [0.5], [0.5, 2], [b""], [b"a", b"b"], [bytes(rng.randint(110, 130))]])
        features = example.FromString(encode_examples({"x": [values]})[0]).features.SerializeToString()
        entry = damaged(features[2 if features[1] < 0x80 else 3 :], rng)
        short, general = (outcome(decode_examples, [field(1, field(1, each))]) for each in (entry, UNKNOWN + entry))
        assert short == general, entry.hex()


def test_examples_are_the_bytes_of_upb_at_every_length_and_across_blocks():
    rng, example = random.Random(0), upb_class("tfserving", "tensorflow.Example")
    makers = {
        "int64_list": lambda: rng.choice([2 ** rng.randrange(63) - rng.randint(0, 1), -rng.getrandbits(9)]),
        "float_list": lambda: rng.getrandbits(20) / 4,
        "bytes_list": lambda: rng.randbytes(rng.randint(0, longest)),
    }
    for length in range(130):
        rows, longest = rng.choice([1, 3, 200]), rng.choice([9, 140])
        columns, expected = {}, [example() for _ in range(rows)]
        for kind, make in makers.items():
            name, width, even = kind[0] + "n" * length, rng.choice([1, 1, 3]), rng.choice([rows, rng.randint(0, rows)])
            counts = [width] * even + rng.choices([None, 1, 2, 30], k=rows - even)
            column = [count and [make() for _ in range(count)] for count in counts]
            for message, values in zip(expected, column, strict=True):
                if values:
                    getattr(message.features.feature[name], kind).value.extend(values)
            columns[name] = np.array(column, object if kind == "bytes_list" else None) if even == rows else column
        encoded = encode_examples(columns)
        for row, message in zip(encoded, expected, strict=True):
            message.features.SetInParent()
            assert row == message.SerializeToString(deterministic=True)
        for name, found in decode_examples(encoded).items():
            given = [[] if row is None else list(row) for row in columns[name]]
            assert [np.ravel(np.array(row, object)).tolist() for row in found] == given
