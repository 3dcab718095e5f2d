"""Seeded random messages, wire data and operations, for comparisons with upb."""

import copy
import math
import operator
import os
import random
import struct
from collections.abc import Mapping, MutableSequence

import numpy as np
import pytest
import tensorwire as tw
from codec.wire import field as delimited
from codec.wire import varint
from google import protobuf
from google.protobuf import message
from google.protobuf.descriptor import FieldDescriptor as Field
from pb2_support import every_kind, googles
from tensorwire.coreml import MIL_pb2
from tensorwire.kserve import grpc_service_pb2
from tensorwire.mmdeploy import inference_pb2
from tensorwire.onnx import onnx_ml_pb2
from tensorwire.tfserving import prediction_log_pb2

# Before 7, a failed extend took back its messages, a merge could orphan unset children, an empty container
# could lose its identity, and a number that a packed closed enum refused was cut to 32 bits.
OLD_UPB = int(protobuf.__version__.partition(".")[0]) < 7
ROUNDS = int(os.environ.get("PB2_ROUNDS", 100))
CLASSES = [
    every_kind("proto2")[0],
    every_kind("proto3")[0],
    every_kind("editions")[0],
    tw.pb2.message_class(every_kind("editions")[0].DESCRIPTOR.file.message_types_by_name["Set"]),
    MIL_pb2.Operation,
    grpc_service_pb2.ModelInferRequest,
    inference_pb2.Reply,
    onnx_ml_pb2.GraphProto,
    prediction_log_pb2.PredictionLog,
]
for_each_class = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.DESCRIPTOR.full_name)

INTEGERS = [0, 1, -1, -2, 2, 127, 128, 1000, 2**31 - 1, -(2**31), 2**31, 2**32, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.0, -0.0, 1.5, 0.1, 1e-40, 1e20, 123456789.0, 1e300, math.inf, math.nan, 3]
STRINGS = ["", "a", "b", "ab", "é\n'\"\\\0\x7f", "ONE", "x" * 30, "🙂" * 600]
BYTES = [b"", b"a", b"\0\xff", bytes(range(256)) * 9]
ODD = [None, True, 1.5, "ONE", b"\xff", "\ud800", 2**70, [], {}, -1]
NUMPY_SCALARS = [np.int64(3), np.uint8(1), np.float32(0.25), np.str_("s")]


class Make:
    """An argument that is built for each runtime from that runtime's own class."""

    def __init__(self, descriptor, data):
        self.ours, self.data = tw.pb2.message_class(descriptor), data

    def __repr__(self):
        return f"{self.ours.__name__}.FromString({self.data[:200]})"


def realize(value, ours):
    if isinstance(value, Make):
        return (value.ours if ours else googles(value.ours)).FromString(value.data)
    if isinstance(value, dict):
        return {key: realize(item, ours) for key, item in value.items()}
    return [realize(item, ours) for item in value] if isinstance(value, list) else value


def is_message(value):
    return isinstance(value, tw.pb2.Message | message.Message)


def is_container(value):
    return isinstance(value, Mapping | MutableSequence) and not isinstance(value, dict | list)


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def extensions_of(descriptor):
    return sorted(descriptor.file.pool.FindAllExtensions(descriptor), key=lambda field: field.number)


def printed(value):
    """upb prints extensions in the order in which they were set."""
    return sorted(str(value).splitlines()) if value.DESCRIPTOR.file.package == "editions" else str(value)


def unknown(fields):
    return [(f.field_number, f.wire_type, unknown(f.data) if f.wire_type == 3 else f.data) for f in fields]


def serialized(value):
    try:
        return value.SerializePartialToString(deterministic=True)
    except message.EncodeError:
        # upb checks the required fields of an unset child even here.
        assert not isinstance(value, tw.pb2.Message)
        return b""


def through_stored_order(ours):
    return serialized(googles(type(ours)).FromString(ours.SerializePartialToString()))


def plain(value):
    """What a value means, in a form that does not depend on its runtime."""
    if is_message(value):
        # upb lists a repeated extension that was emptied.
        fields = [(f.name, plain(v)) for f, v in value.ListFields() if not f.is_repeated or len(v)]
        return serialized(value), fields, unknown(tw.pb2.UnknownFieldSet(value))
    if isinstance(value, Mapping):
        return {key: plain(value[key]) for key in value if not isinstance(key, bytes)}
    if isinstance(value, MutableSequence | tuple):
        return [plain(item) for item in value]
    return repr(value)


def outcome(action, *arguments, **keywords):
    try:
        result = action(*arguments, **keywords)
    except Exception as error:
        return None, type(error).__name__
    return result, plain(result)


def is_other_case(message, name):
    """Clearing such a field makes upb lose the value of the oneof, if the unset child is held."""
    field = message.DESCRIPTOR.fields_by_name.get(name)
    return field and field.message_type and field.containing_oneof and not message.HasField(name)


class Generator(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def value(self, field, depth=2):
        """Mostly one that the field takes."""
        if self.chance(0.08):
            odd = self.choice(ODD + NUMPY_SCALARS)
            # upb crashes on a lone surrogate as the name of an enum value.
            return None if field.enum_type and odd == "\ud800" else odd
        if field.message_type:
            return self.message(field.message_type) if self.chance(0.7) else self.keywords(field.message_type, depth)
        if field.enum_type and self.chance(0.8):
            return self.choice(field.enum_type.values).number
        by_type = {Field.TYPE_FLOAT: FLOATS, Field.TYPE_DOUBLE: FLOATS, Field.TYPE_STRING: STRINGS}
        by_type |= {Field.TYPE_BYTES: BYTES, Field.TYPE_BOOL: [True, False, 0, 2]}
        return self.choice(by_type.get(field.type, INTEGERS[:8] if self.chance(0.7) else INTEGERS))

    def values(self, field, depth=2):
        if is_map(field):
            key, value = field.message_type.fields
            keys = [self.value(key) for _ in range(self.choice([0, 1, 2, 12]))]
            return {key: self.value(value, depth) for key in keys if not isinstance(key, list | dict)}
        return [self.value(field, depth) for _ in range(self.randrange(5))]

    def keywords(self, descriptor, depth=2):
        fields = self.sample(list(descriptor.fields), min(len(descriptor.fields), self.randrange(depth + 1)))
        return {f.name: (self.values if f.is_repeated else self.value)(f, depth - 1) for f in fields}

    def message(self, descriptor):
        while True:
            made = Make(descriptor, self.wire(descriptor, 2))
            if outcome(realize, made, False)[0] is not None:
                return made

    def wire(self, descriptor, depth=3, odd=0.0):
        """Wire data. With `odd`, it has what no writer makes: repeats, disorder, padding and unknown fields."""
        fields = [*descriptor.fields, *extensions_of(descriptor)]
        if not descriptor.GetOptions().map_entry or self.chance(odd):
            fields = sorted(
                self.sample(fields, min(len(fields), self.randrange(6))),
                key=lambda field: (field.is_extension, field.number),
            )
        if not self.chance(odd):
            fields = list({field.containing_oneof or field: field for field in fields}.values())
        parts = []
        for field in fields:
            for _ in range(self.choice([1, 2, 3]) if field.is_repeated or self.chance(odd) else 1):
                parts.append(self.wire_field(field, depth, odd))
        # An entry with unknown fields is serialized again on the spot, and any map in it in no fixed order.
        if self.chance(odd) and not (descriptor.GetOptions().map_entry and descriptor.fields[1].message_type):
            unknown = [b"\xc0\x3e\x05", delimited(999, b"\xff"), b"\xc3\x3e\x08\x01\xc4\x3e", b"\x0d1234"]
            parts.append(self.choice(unknown))
        if self.chance(odd):
            self.shuffle(parts)
        return b"".join(parts)

    def wire_field(self, field, depth, odd):
        def key(wire_type):
            return varint(field.number << 3 | wire_type)

        if field.message_type:
            contents = self.wire(field.message_type, depth - 1, odd) if depth > 0 else b""
            if field.containing_type.GetOptions().message_set_wire_format:
                parts = [delimited(2, field.number + self.chance(odd)), delimited(3, contents), delimited(4, 1)]
                return b"\x0b" + b"".join(self.choices(parts, k=3) if self.chance(odd) else parts[:2]) + b"\x0c"
            return key(3) + contents + key(4) if field.type == Field.TYPE_GROUP else delimited(field.number, contents)
        if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
            return delimited(
                field.number, self.choice(BYTES) if self.chance(odd / 4) else self.choice(STRINGS).encode()
            )
        if field.is_repeated and field.is_packed != self.chance(odd):
            numbers = [self.wire_number(field, odd)[1] for _ in range(self.choice([0, 1, 3, 40]))]
            return delimited(field.number, b"".join(numbers))
        wire_type, number = self.wire_number(field, odd)
        return key(wire_type) + number

    def wire_number(self, field, odd):
        if field.type in (Field.TYPE_FLOAT, Field.TYPE_FIXED32, Field.TYPE_SFIXED32):
            return 5, self.choice([bytes(4), struct.pack("<f", -0.0), self.randbytes(4)])
        if field.type in (Field.TYPE_DOUBLE, Field.TYPE_FIXED64, Field.TYPE_SFIXED64):
            return 1, self.choice([bytes(8), struct.pack("<d", 0.1), self.randbytes(8)])
        wide = INTEGERS if not (OLD_UPB and field.enum_type) else [2, 128, 1000]
        data = varint(self.choice(wide if self.chance(odd) else [0, 1]) % 2**64)
        return 0, bytes([*data[:-1], data[-1] | 0x80, 0]) if self.chance(odd) and len(data) < 10 else data

    def damage(self, data):
        at = self.randrange(len(data) + 1)
        new = self.choice([b"", b"\0", b"\x80", b"\xff" * 10, self.randbytes(1)])
        return data[:at] if self.chance(0.2) else data[:at] + new + data[at + self.randrange(2) :]

    def index(self, length):
        if self.chance(0.7):
            return self.randrange(-3, 4)
        # upb hangs on a slice that stops before it starts, and crashes on deleting an empty one with a step.
        stepped = [np.s_[::2], np.s_[::-1]] if length else []
        return self.choice([np.s_[:], np.s_[1:], np.s_[:2], np.s_[-2:], np.s_[1:3], np.s_[1:1], *stepped])

    def extension_step(self, field):
        steps = [(field, lambda this: this.Extensions[field])] * 4
        steps += [(None, lambda this, value: operator.setitem(this.Extensions, field, value), self.value(field))] * 3
        steps += [(None, method, field) for method in ("HasExtension", "ClearExtension")]
        return self.choice([*steps, (None, lambda this: field in this.Extensions)])

    def message_step(self, descriptor):
        if (extensions := extensions_of(descriptor)) and self.chance(0.3 if descriptor.fields else 0.9):
            return self.extension_step(extensions[(self.focus + self.randrange(6)) % len(extensions)])
        if not descriptor.fields:
            return None, "SetInParent"
        # A few fields, so that steps meet.
        fields = [
            field for field in descriptor.fields if (field.number + self.focus) % 12 == 0 or field.containing_oneof
        ]
        field = self.choice(fields if len(descriptor.fields) > 30 and fields else list(descriptor.fields))
        name = self.choice([field.name, field.name, "missing", *descriptor.oneofs_by_name][:5])
        roll = self.random()
        if roll < 0.35:
            return field, getattr, field.name
        if roll < 0.55:
            return None, setattr, field.name, self.value(field)
        if roll < 0.65:
            return None, self.choice(["HasField", "ClearField", "ClearField", "WhichOneof", operator.contains]), name
        if roll < 0.75:
            return None, self.choice(["CopyFrom", "MergeFrom", operator.eq]), self.message(descriptor)
        if roll < 0.82:
            return None, self.choice(["ParseFromString", "MergeFromString"]), self.message(descriptor).data
        if roll < 0.93:
            return None, self.choice(["Clear", "SetInParent", "IsInitialized", "ByteSize", printed, copy.deepcopy])
        return None, lambda this, keywords: type(this)(**keywords), self.keywords(descriptor, 3)

    def list_step(self, field, length):
        index, value, values = self.index(length), self.value(field), self.values(field)
        steps = [(None, "append", value), (None, "extend", values), (None, "insert", self.randrange(-3, 4), value)] * 2
        steps += [(field, operator.getitem, index)] * 3
        steps += [(None, method, value) for method in ("remove", operator.contains)]
        steps += [(None, method) for method in (len, list, repr, "reverse", "clear", copy.deepcopy)]
        steps += [(field, "pop"), (field, "pop", self.randrange(-3, 4)), (None, operator.delitem, index)]
        steps += [
            (None, operator.eq, values),
            (None, lambda this: this.sort(key=printed if field.message_type else str, reverse=True)),
        ]
        if field.message_type:
            steps += [(field, lambda this, keywords: this.add(**keywords), self.keywords(field.message_type))] * 4
        else:
            steps += [(None, operator.setitem, index, values if isinstance(index, slice) else value)] * 3
        return self.choice(steps)

    def map_step(self, field):
        key_field, value_field = field.message_type.fields
        key, value = self.value(key_field), self.value(value_field)
        steps = [(value_field, operator.getitem, key), (None, operator.setitem, key, value)] * 4
        steps += [(None, method, key) for method in ("get", "pop", operator.contains, operator.delitem)]
        steps += [(None, "setdefault", key, value), (None, len), (None, dict), (None, "clear")]
        steps += [(None, method, self.values(field)) for method in ("update", operator.eq)]
        return self.choice(steps)
