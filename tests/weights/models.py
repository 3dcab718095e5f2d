"""Small model files, with each part under the test's control."""

import struct

import numpy as np
from codec.wire import field, tensor
from onnx import TensorProto, helper

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"
VALUES = np.float32([1, 2, 3])


def graph(initializers=(), nodes=(), name="g", **options):
    return helper.make_graph(nodes, name, [], [], initializers, **options)


def save(path, graph, **options):
    path.write_bytes(helper.make_model(graph, **options).SerializeToString())
    return path


def external(location, name="w", dims=(3,), **entries):
    pairs = [{"key": key, "value": str(value)} for key, value in {"location": location, **entries}.items()]
    return TensorProto(name=name, dims=dims, data_type=1, data_location=TensorProto.EXTERNAL, external_data=pairs)


def blob_file(data=None, *, version=2, code=2, size=None, start=128, padding=0):
    data = VALUES.tobytes() if data is None else data
    return struct.pack("<II56xIIQQQ32x", 1, version, 0xDEADBEEF, code, size or len(data), start, padding) + data


def blob_value(name="@model_path/weights/weight.bin", offset=64, dtype="float32"):
    return tensor("coreml", dtype, [3]) + field(5, field(1, name) + field(2, offset))


def const(name, value):
    """One operation of a MIL block."""
    return field(3, field(1, "const") + field(3, field(1, name)) + field(5, field(1, "val") + field(2, value)))


def program(**blocks):
    """A Core ML model with a function for each block."""
    specialized = {name: field(3, field(1, "CoreML8") + field(2, block)) for name, block in blocks.items()}
    return field(502, b"".join(field(2, field(1, name) + field(2, body)) for name, body in specialized.items()))


def mlmodel(folder, value, blob):
    (folder / "weights").mkdir()
    (folder / "weights/weight.bin").write_bytes(blob)
    (folder / "model.mlmodel").write_bytes(program(main=const("w", value)))
    return folder / "model.mlmodel"


def record(payload):
    """A TFRecord frame."""

    def with_checksum(part):
        crc = 0xFFFFFFFF
        for byte in part:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
        crc ^= 0xFFFFFFFF
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return with_checksum(struct.pack("<Q", len(payload))) + with_checksum(payload)
