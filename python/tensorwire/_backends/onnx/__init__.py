"""ONNX files, run by onnxruntime."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..backend import Backend, RuntimeOptions
from ..folders import subfolders, visible

if TYPE_CHECKING:
    from ..loaded_model import LoadedModel

# A ModelProto starts with a small `ir_version` and the key of another of its fields. The second is the .ort format.
_MAGIC = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]|....ORTM", re.DOTALL)


class OnnxBackend(Backend):
    description = "an ONNX file"

    def find(self, path: Path) -> list[Path]:
        if not path.is_dir():
            with path.open("rb") as file:
                return [path] if path.suffix.lower() == ".onnx" or _MAGIC.match(file.read(8)) else []
        if files := _onnx_files(path):
            # Triton keeps a model that has several files in a folder named model.onnx.
            return _onnx_files(files[0]) if len(files) == 1 and files[0].is_dir() else files
        hugging_face = path / "onnx"
        if hugging_face.is_dir() and ((path / "config.json").exists() or subfolders(path) == [hugging_face]):
            return _onnx_files(hugging_face)
        return []

    def files(self, model: Path) -> list[Path]:
        from .file import summarize

        return [model, *(model.parent / location for location in summarize(model).external_files)]

    def load(self, model: Path, options: RuntimeOptions) -> "LoadedModel":
        from .model import OnnxModel

        return OnnxModel(model, options)


def _onnx_files(folder: Path) -> list[Path]:
    files = [path for path in visible(folder) if path.suffix.lower() == ".onnx"]
    return [path for path in files if path.name == "model.onnx"] or [path for path in files if not path.is_dir()]
