"""A private copy of a model's files, from which a new worker process loads what the first ones did."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._native.weights import find_beside
from . import onnx_file
from .layout import ModelFiles

_PREFIX = "tensorwire-snapshot-"
_SAVED_MODEL_PARTS = ("saved_model.pb", "saved_model.pbtxt", "variables", "assets")


class Snapshot:
    def __init__(self, original: ModelFiles) -> None:
        _remove_abandoned()
        with contextlib.ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
            cleanup.enter_context(_locked(folder))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                self.files = _copy(original, folder)
            except OSError as error:
                raise OSError(f"cannot copy {original.model} for the worker processes into {folder}: {error}") from None
            self._cleanup = cleanup.pop_all()

    def remove(self) -> None:
        self._cleanup.close()


def _copy(original: ModelFiles, folder: Path) -> ModelFiles:
    # The original's path is kept, so that messages still say which model they mean.
    model = folder.joinpath(*Path(os.path.abspath(original.model)).parts[1:])
    if original.model.is_dir():
        for part in _SAVED_MODEL_PARTS:
            _copy_tree(original.model / part, model / part)
    else:
        _copy_tree(original.model, model)
        for location in onnx_file.external_locations(model):
            _copy_tree(find_beside(original.model, location), model.parent / os.path.normpath(location))
    warmup = original.warmup and Path(shutil.copyfile(original.warmup, folder / original.warmup.name))
    return ModelFiles(model, warmup)


def _copy_tree(source: Path, target: Path) -> None:
    """`shutil.copytree` would keep a read-only folder so, and its copy could then not be removed."""
    if source.is_dir():
        for child in source.iterdir():
            _copy_tree(child, target / child.name)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


@contextlib.contextmanager
def _locked(folder: Path, *, waits: bool = True) -> Iterator[None]:
    """The system gives up the lock however its holder ends."""
    if sys.platform == "win32":
        if not waits:
            raise BlockingIOError("Windows cannot lock a folder")
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned() -> None:
    """Remove the copies of servers that were killed. An empty folder may be one that is about to be locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(folder, waits=False):
            if any(folder.iterdir()):
                shutil.rmtree(folder)
