"""The schemas that tensorwire has modules for."""

from functools import cache
from importlib import import_module
from pathlib import Path

from ..protobuf.descriptor_pb2 import FileDescriptorProto
from .schema import File

_OTHER_PATHS = {
    "grpc_predict_v2.proto": "grpc_service.proto",
    "mlmodel/format/MIL.proto": "MIL.proto",
    "onnx.proto": "onnx-ml.proto",
    "onnx/onnx-ml.proto": "onnx-ml.proto",
    "onnx/onnx.proto": "onnx-ml.proto",
    "open_inference_grpc.proto": "grpc_service.proto",
}


def find(path: str) -> File | None:
    """Return the bundled file that upstream keeps at `path`."""
    return _files().get(_OTHER_PATHS.get(path, path))


def is_well_known(path: str) -> bool:
    return path.startswith("google/protobuf/") and path in _files()


@cache
def _files() -> dict[str, File]:
    paths = Path(__file__).parents[1].glob("*/*_pb2.py")
    modules = (import_module(f"tensorwire.{path.parent.name}.{path.stem}") for path in paths)
    files = (File(FileDescriptorProto.FromString(module.__schema__.serialized), module.__name__) for module in modules)
    return {file.name: file for file in files}
