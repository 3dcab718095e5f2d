"""Imports a model.py in its worker process, where it finds what it would in Triton."""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module, machinery
from pathlib import Path
from typing import Any

from . import utils

logger = logging.getLogger("tensorwire")


def prepare_interpreter() -> None:
    sys.argv[:] = [""]  # Much research code gets its defaults from `parse_args()`.
    sys.stdout = sys.stderr  # What a model prints is part of the log, and is written line by line.
    # The root logger is the model's, or its `basicConfig` would do nothing.
    logger.handlers, logging.root.handlers, logger.propagate = logging.root.handlers, [], False
    logger.setLevel(logging.root.level)
    logging.root.setLevel(logging.WARNING)


@contextlib.contextmanager
def locating_errors(folder: Path) -> Iterator[None]:
    """Logs an exception of the code in `folder`, and raises ValueError with its file and line instead."""
    root = folder.absolute()  # As the import system names files.
    try:
        yield
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        text = str(error)
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
            text = error.msg
        own = [index for index, (file, _) in enumerate(places) if Path(file).is_relative_to(root)]
        if not own:
            raise
        trace = error.__traceback__
        for _ in range(own[0]):
            trace = trace and trace.tb_next
        logger.error("the code of model %a failed to load", folder.name, exc_info=(type(error), error, trace))
        file, line = places[own[-1]]
        raise ValueError(f"{file}:{line}: {type(error).__name__}: {text}") from None


def import_model(path: Path) -> Any:
    """Returns the class. Its module is `VERSION.model`, so a module beside it may be imported relatively too."""
    # Models import the second, which is Triton's native half, for their annotations.
    sys.modules["triton_python_backend_utils"] = sys.modules["c_python_backend_utils"] = utils
    folder = path.parent.parent
    sys.path += [str(path.parent), str(folder)]
    # `python -m` has put the working directory first, where a utils.py would hide the model's own.
    sys.path.sort(key=lambda entry: entry in ("", os.getcwd()))

    def find_uncached(entry: str) -> machinery.FileFinder:
        if not Path(entry).is_relative_to(folder):
            raise ImportError(entry)
        return machinery.FileFinder(
            entry,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_UncachedLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, find_uncached)
    module = import_module(f"{path.parent.name}.{path.stem}")
    if not hasattr(module, "TritonPythonModel"):
        raise ValueError(f"{path} has no class TritonPythonModel")
    return module.TritonPythonModel


class _UncachedLoader(machinery.SourceFileLoader):
    """Bytecode in a repository would look like a change to it, and could hide an edit made within the second."""

    def set_data(self, *arguments: Any, **options: Any) -> None:
        pass
