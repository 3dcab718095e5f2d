"""The interface of a back end that a Triton config can name."""

from abc import ABC, abstractmethod
from pathlib import Path

from ..._server.model import Model
from .fields import Fields
from .source import CONFIG_FILE, TritonSource


class TritonBackend(ABC):
    name: str
    """The config's `backend`."""
    platforms: tuple[str, ...] = ()
    """Values of `platform` that stand for it. The first is the default."""
    filename: str = ""
    """The usual name of its model file, or nothing if it has none."""
    cpu_instances: int = 1
    """The default `count` of an instance group on the CPU."""

    def find(self, folder: Path) -> Path | None:
        """Its model file in a version's folder."""
        return folder / self.filename if self.filename and (folder / self.filename).exists() else None

    def files(self, source: TritonSource) -> list[Path]:
        """The files that `load` reads. They are watched for changes, so this must be cheap to repeat."""
        return [source.path if self.filename else source.folder / CONFIG_FILE]

    def data_files(self, source: TritonSource) -> list[Path]:
        """Files that the model may read or write. They are not watched, but a request to load it looks at them."""
        return []

    def needs(self, config: Fields) -> list[str]:
        """The models that must be loaded first. `config` has only the fields that its file sets."""
        return []

    @abstractmethod
    def load(self, source: TritonSource) -> Model:
        """Raises ValueError for a model that cannot be served."""
