"""Where in a folder a model, and its versions, are found."""

import re
from pathlib import Path
from typing import NamedTuple

TRITON_CONFIG = "config.pbtxt"
_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


class ModelFiles(NamedTuple):
    model: Path
    """An ONNX file, or the folder of a SavedModel."""
    warmup: Path | None = None


def locate(path: Path) -> ModelFiles:
    """`path` is an ONNX file, or a folder that holds one model."""
    if not path.is_dir():
        return ModelFiles(path)
    found = _models(path)
    if len(found) > 1:
        names = ", ".join(str(model.relative_to(path)) for model in found)
        raise ValueError(f"{path} holds {len(found)} ONNX files ({names}); give the path of one, or name it model.onnx")
    if not found:
        names = ", ".join(sorted(child.name for child in path.iterdir())[:5])
        raise ValueError(f"{path} holds neither a saved_model.pb nor an .onnx file, but {names or 'nothing'}")
    warmup = (found[0] if found[0].is_dir() else path) / _WARMUP_FILE
    return ModelFiles(found[0], warmup if warmup.exists() else None)


def holds_model(folder: Path) -> bool:
    return bool(_models(folder))


def numbered_folders(folder: Path) -> dict[int, Path]:
    numbered = {int(path.name): path for path in subfolders(folder) if re.fullmatch("[0-9]+", path.name)}
    return {version: path for version, path in numbered.items() if version < 2**63}


def versions(path: Path) -> dict[int, Path] | None:
    """The version folders in `path`, or None if it is itself the model. They win over a model beside them."""
    if path.is_file():
        return None
    numbered = numbered_folders(path)
    return None if holds_model(path) and not any(map(holds_model, numbered.values())) else numbered


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def is_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").exists() or (folder / "saved_model.pbtxt").exists()


def _models(folder: Path) -> list[Path]:
    for candidate in (folder, folder / "model.savedmodel"):  # The second is Triton's name.
        if is_saved_model(candidate):
            return [candidate]
    if files := _onnx_files(folder):
        # Triton keeps a model that has several files in a folder named model.onnx.
        return _onnx_files(files[0]) if len(files) == 1 and files[0].is_dir() else files
    hugging_face = folder / "onnx"
    if hugging_face.is_dir() and ((folder / "config.json").exists() or subfolders(folder) == [hugging_face]):
        return _onnx_files(hugging_face)
    return []


def _onnx_files(folder: Path) -> list[Path]:
    files = [path for path in _visible(folder) if path.suffix.lower() == ".onnx"]
    return [path for path in files if path.name == "model.onnx"] or [path for path in files if not path.is_dir()]


def _visible(folder: Path) -> list[Path]:
    # Archives made on macOS hold a "._" twin of each file, and a folder of such twins.
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
