"""Messages that our encoder would never write: built field by field, or by upb."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorwire import _native

CODES = {
    "tfserving": {"float32": 1, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "object": 7, "complex64": 8}
    | {"int64": 9, "bool": 10, "uint16": 17, "float16": 19, "uint32": 22, "float8_e5m2": 24, "int4": 29},
    "onnx": {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "object": 8}
    | {"bool": 9, "float16": 10, "uint32": 12, "complex64": 14, "int4": 22},
    "coreml": {"bool": 1, "object": 2, "float16": 10, "float32": 11, "int8": 21, "int16": 22, "int32": 23}
    | {"int64": 24, "int4": 25, "uint8": 31, "uint16": 32, "uint1": 37, "uint3": 39},
    "kserve": {"float32": "FP32", "int32": "INT32", "uint8": "UINT8", "int16": "INT16", "int8": "INT8"}
    | {"object": "BYTES", "int64": "INT64", "bool": "BOOL", "uint16": "UINT16", "uint32": "UINT32", "float16": "FP16"},
    "mmdeploy": {},
}
# The number of each typed list. In Core ML it is that of the variant, and in KServe that within the contents.
LISTS = {
    "tfserving": {"float": 5, "int": 7, "uint": 7, "string": 8, "complex": 9, "int64": 10, "bool": 11, "half": 13}
    | {"uint32": 16, "float8": 18},
    "onnx": {
        "float": 4,
        "complex": 4,
        "int": 5,
        "uint": 5,
        "half": 5,
        "bool": 5,
        "string": 6,
        "int64": 7,
        "uint32": 11,
    },
    "coreml": {"float": 1, "int": 2, "uint": 2, "bool": 3, "string": 4, "int64": 5, "bytes": 7},
    "kserve": {"bool": 1, "int": 2, "int64": 3, "uint": 4, "uint32": 4, "float": 6, "string": 8},
}


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def varints(*values):
    return b"".join(map(varint, values))


class Fixed(bytes):
    """An unpacked float or double."""


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, Fixed):
        return varint(number << 3 | (5 if len(value) == 4 else 1)) + value
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def tensor(format, dtype, shape, raw=None, **lists):
    """Each of `lists` gives the occurrences of a typed field. An unknown dtype is written as it is."""
    code = CODES[format].get(dtype, dtype)
    if format == "coreml" and raw is not None:
        lists = {"bytes": [raw], **lists}
    runs = [(LISTS[format][kind], run) for kind, occurrences in lists.items() for run in occurrences]
    if format == "coreml":
        dims = b"".join(field(3, field(1, field(1, dim))) for dim in shape)
        values = b"".join(field(3, field(1, field(number, field(1, run)))) for number, run in runs)
        return field(2, field(1, field(1, code) + field(2, len(shape)) + dims)) + values
    values = b"".join(field(*run) for run in runs)
    raw = b"" if raw is None else field({"tfserving": 4, "onnx": 9, "mmdeploy": 3, "kserve": 7}[format], raw)
    if format == "tfserving":
        return field(1, code) + field(2, b"".join(field(2, field(1, dim)) for dim in shape)) + values + raw
    if format == "onnx":
        return b"".join(field(1, dim) for dim in shape) + field(2, code) + values + raw
    if format == "mmdeploy":
        return field(2, code) + field(4, varints(*shape)) + raw
    return field(5, field(1, "x") + field(2, code) + field(3, varints(*shape)) + field(5, values)) + raw


def bundled_files(format):
    return descriptor_pb2.FileDescriptorSet.FromString(_native.descriptors(format)).file


@cache
def bundled_pool(format):
    pool = descriptor_pool.DescriptorPool()
    for file in bundled_files(format):
        pool.Add(file)
    return pool


def upb_class(format, name):
    return message_factory.GetMessageClass(bundled_pool(format).FindMessageTypeByName(name))
