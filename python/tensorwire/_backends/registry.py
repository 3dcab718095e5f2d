"""The list of back ends, and the choice among them for a file or a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .backend import Backend
from .folders import numbered_folders
from .onnx import OnnxBackend
from .refusals import refusal
from .saved_model import SavedModelBackend
from .torch import TorchBackend

# The first that finds a model in a folder takes it.
BACKENDS: tuple[Backend, ...] = (
    SavedModelBackend(),
    OnnxBackend(),
    TorchBackend(),
)

_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


class ModelFiles(NamedTuple):
    backend: Backend
    model: Path
    warmup: Path | None

    def paths(self) -> list[Path]:
        return [*self.backend.files(self.model), *filter(None, [self.warmup])]


def locate(path: Path, backends: Sequence[Backend] = BACKENDS) -> ModelFiles:
    """`path` is a model's file, or a folder that holds one model. Raises ValueError for anything else."""
    for backend in backends:
        if len(models := backend.find(path)) > 1:
            names = ", ".join(str(model.relative_to(path)) for model in models)
            usual = f"model{models[0].suffix}"
            raise ValueError(f"{path} holds {len(models)} models ({names}); give the path of one, or name it {usual}")
        if models:
            warmup = (models[0] if models[0].is_dir() else path) / _WARMUP_FILE
            return ModelFiles(backend, models[0], warmup if warmup.exists() else None)
    raise refusal(path, " or ".join(backend.description for backend in backends))


def holds_model(folder: Path) -> bool:
    return any(backend.find(folder) for backend in BACKENDS)


def version_folders(path: Path) -> dict[int, Path] | None:
    """The numbered folders in `path`, or None if it is itself the model. They win over a model beside them."""
    if path.is_file():
        return None
    numbered = numbered_folders(path)
    return None if holds_model(path) and not any(map(holds_model, numbered.values())) else numbered
