"""PyTorch: files from torch.export and TorchScript, and in `module.py` a module that is already in memory."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..backend import Backend, RuntimeOptions
from ..folders import visible

if TYPE_CHECKING:
    from ..loaded_model import LoadedModel

_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".torchscript", ".jit")
_USUAL_NAMES = ("model.pt2", "model.pt")
_PROGRAM_RECORDS = ("archive_format", "serialized_exported_program.json")


class TorchBackend(Backend):
    description = "a .pt2 or TorchScript file"

    def find(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path] if _format(path) else []
        # A checkpoint has the same suffixes, so only the contents tell.
        files = [file for file in visible(path) if file.suffix.lower() in _SUFFIXES and _format(file)]
        return [path / name for name in _USUAL_NAMES if path / name in files][:1] or files

    def files(self, model: Path) -> list[Path]:
        return [model]

    def load(self, model: Path, options: RuntimeOptions) -> "LoadedModel":
        from .exported import ExportedModel
        from .script import ScriptModel

        return ExportedModel(model, options) if _format(model) == "exported" else ScriptModel(model, options)


def _format(file: Path) -> Literal["exported", "script"] | None:
    try:
        with zipfile.ZipFile(file) as archive:
            names = {name.split("/", 1)[-1] for name in archive.namelist()}
    except (zipfile.BadZipFile, IsADirectoryError, FileNotFoundError, NotImplementedError, ValueError):
        return None
    return "exported" if names.intersection(_PROGRAM_RECORDS) else "script" if "constants.pkl" in names else None
