"""Loads a model.py that was written for Triton."""

import functools
import logging
from pathlib import Path

from ..._server.groups import discarding_on_failure
from ..._server.model import Model
from ..folders import files_under, numbered_folders
from ..triton.backend import TritonBackend
from ..triton.source import TritonSource

logger = logging.getLogger("tensorwire")


class PythonBackend(TritonBackend):
    name = "python"
    filename = "model.py"

    def files(self, source: TritonSource) -> list[Path]:
        """Only the code, since many models write logs and caches beside it."""
        code = [path for path in files_under(source.version_folder) if path.suffix == ".py"]
        return sorted({source.path, *code, *source.folder.glob("*.py")})

    def data_files(self, source: TritonSource) -> list[Path]:
        others = set(numbered_folders(source.folder).values()) - {source.version_folder}
        return [path for path in files_under(source.folder) if others.isdisjoint(path.parents)]

    def load(self, source: TritonSource) -> Model:
        from .handler import Instances  # A server without such models needs no worker processes.

        if source.path.suffix != ".py" or not source.path.is_file():
            raise source.error(f"the Python back end needs a .py file, and {source.path} is none", "backend")
        if "EXECUTION_ENV_PATH" in source.parameters:
            logger.warning("model %a: EXECUTION_ENV_PATH is ignored; it runs with this server's packages", source.name)
        instances = Instances(source, functools.partial(self.files, source))
        instances.load()
        with discarding_on_failure(instances):
            ragged = [tensor["name"] for tensor in instances.config["input"] if tensor["allow_ragged_batch"]]
            return source.completed(instances.config).model(instances, workers=instances.count, unjoined=ragged)
