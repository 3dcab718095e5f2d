"""TensorFlow's SavedModels."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..backend import Backend, RuntimeOptions
from ..folders import files_under

if TYPE_CHECKING:
    from ..loaded_model import LoadedModel

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


class SavedModelBackend(Backend):
    description = "a SavedModel"

    def find(self, path: Path) -> list[Path]:
        # model.savedmodel is Triton's name for the folder.
        folders = [path.parent] if path.name in GRAPH_FILES else [path, path / "model.savedmodel"]
        return [folder for folder in folders if is_saved_model(folder)][:1]

    def files(self, model: Path) -> list[Path]:
        graphs = [model / name for name in GRAPH_FILES]
        return [*graphs, *files_under(model / "variables"), *files_under(model / "assets")]

    def load(self, model: Path, options: RuntimeOptions) -> "LoadedModel":
        from .model import SavedModel

        return SavedModel(model, options)


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in GRAPH_FILES)
