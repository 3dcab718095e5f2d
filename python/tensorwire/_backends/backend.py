"""The interface of a back end. Finding a model's files imports neither its runtime nor the server."""

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .loaded_model import LoadedModel


class RuntimeOptions(NamedTuple):
    """How a runtime runs a model. With 0 threads, `cores.py` chooses."""

    providers: tuple[str, ...] = ()
    optimization: str = "ORT_ENABLE_ALL"
    tags: tuple[str, ...] = ("serve",)
    intra_op_threads: int = 0
    inter_op_threads: int = 0
    processes: int = 1
    """How many processes run the model, and so share the cores."""
    warm_up: bool = True
    inference_mode: bool = True
    optimizes_torchscript: bool = True
    allowed_batch_sizes: tuple[int, ...] = ()
    """Ascending. Batches, and the calls of a warm-up, are filled up to the next."""


class Backend(ABC):
    description: str
    """What it loads, for error messages: "an ONNX file"."""

    @abstractmethod
    def find(self, path: Path) -> list[Path]:
        """The models of its kind that `path`, a file or a folder, is or holds."""

    @abstractmethod
    def files(self, model: Path) -> list[Path]:
        """The files that loading `model` reads. They are watched for changes, so this must be cheap to repeat."""

    @abstractmethod
    def load(self, model: Path, options: RuntimeOptions) -> "LoadedModel":
        """Raises ValueError for a model that cannot be served."""


def import_extra(name: str) -> ModuleType:
    """Import the package behind the extra of the same name."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"this model needs {name}: install it, or tensorwire's extra [{name}]") from None
