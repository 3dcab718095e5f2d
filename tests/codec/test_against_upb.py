"""The codec refuses the bytes that upb refuses, and reads the others as upb does."""

import random
import re

import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import package, sample
from codec.wire import upb_class
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError as UpbError
from google.protobuf.unknown_fields import UnknownFieldSet

MESSAGES = [
    ("tfserving", "tensor", "tensorflow.TensorProto"),
    ("tfserving", "request", "tensorflow.serving.PredictRequest"),
    ("tfserving", "response", "tensorflow.serving.PredictResponse"),
    ("onnx", "tensor", "onnx.TensorProto"),
    ("onnx", "request", "onnxruntime.server.PredictRequest"),
    ("kserve", "request", "inference.ModelInferRequest"),
    ("kserve", "response", "inference.ModelInferResponse"),
    ("mmdeploy", "tensor", "mmdeploy.Tensor"),
    ("mmdeploy", "response", "mmdeploy.Reply"),
    ("coreml", "tensor", "CoreML.Specification.MILSpec.Value"),
]
# Framing that upb refuses too. Any other refusal is about what the fields mean.
FRAMING = re.compile("ends inside|not protobuf data|longer than 10|deeper than")


def set_some_field(message, rng, depth=0):
    """Any field of the schema, at any depth, whether or not the codec has a use for it."""
    if not hasattr(message, "DESCRIPTOR") or not message.DESCRIPTOR.fields:
        return
    in_use = [field for field, _ in message.ListFields() if field.message_type]
    field = rng.choice(in_use if in_use and rng.random() < 0.6 else message.DESCRIPTOR.fields)
    target = getattr(message, field.name)
    if not field.message_type:
        scalars = {FieldDescriptor.TYPE_STRING: "text", FieldDescriptor.TYPE_BYTES: b"data"}
        value = scalars.get(field.type, 1)
        target.extend([value] * 3) if field.is_repeated else setattr(message, field.name, value)
    elif depth < 6:
        if field.message_type.GetOptions().map_entry:
            target = target[rng.choice([*target, "x"])]
        elif field.is_repeated:
            target = target[0] if target else target.add()
        set_some_field(target, rng, depth + 1)


def moved_a_map_entry(message):
    """upb makes an unknown field of an entry that has one. Protobuf for C++ keeps the entry, and so does the codec."""
    return any(field.field_number in message.DESCRIPTOR.fields_by_number for field in UnknownFieldSet(message))


def outcome(decode, data):
    try:
        decoded = decode(data, max_bytes=1 << 20)
    except tw.DecodeError as error:
        return error
    if isinstance(decoded, np.ndarray):
        return decoded.dtype, decoded.shape, repr(decoded.tolist())
    _, (_, (arrays,), fields) = decoded.__reduce__()
    fields = {name: value for name, value in fields.items() if not name.endswith("options")}
    return repr(fields), {name: (array.dtype, array.shape, repr(array.tolist())) for name, array in arrays.items()}


@pytest.mark.parametrize(("format", "kind", "name"), MESSAGES)
def test_damaged_messages(format, kind, name):
    encode, decode = (getattr(package(format), f"{verb}_{kind}") for verb in ("encode", "decode"))
    rng, message_class, refused, read = random.Random(name), upb_class(format, name), 0, 0
    arrays = [sample("float32", (1, 2)), sample("int64", (1, 2))]
    # mmdeploy has no strings, and Core ML's are read even if they are not UTF-8.
    arrays += [] if format in ("mmdeploy", "coreml") else [np.array(["ab", "c"])]
    for _ in range(3000):
        array = rng.choice(arrays)
        message = message_class.FromString(
            encode(array if kind == "tensor" else {"x": array}, typed=rng.random() < 0.5)
        )
        whole = message.SerializeToString()
        set_some_field(message, rng)
        data = bytearray(message.SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0x80, 0xFF, rng.randrange(256), rng.randrange(24)])
        # What follows may replace the damaged part, which must be refused all the same.
        data = bytes(data) + whole * (rng.random() < 0.25)
        ours = outcome(decode, data)
        try:
            parsed = message_class.FromString(data)
        except UpbError:
            refused += 1
            assert isinstance(ours, tw.DecodeError), data.hex()
            continue
        if isinstance(ours, tw.DecodeError):
            assert not FRAMING.search(str(ours)), data.hex()
        elif not moved_a_map_entry(parsed):
            read += 1
            assert outcome(decode, parsed.SerializeToString()) == ours, data.hex()
    assert refused > 300 and read > 100
