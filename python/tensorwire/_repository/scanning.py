"""Lists the models in a folder."""

import functools
import logging
import os
from dataclasses import replace
from pathlib import Path

from .._backends.folders import numbered_folders, subfolders
from .._backends.registry import holds_model
from .._backends.triton.source import CONFIG_FILE
from .entries import Entry, TritonConfig

logger = logging.getLogger("tensorwire")


def list_repository(folder: Path, template: Entry, *, is_tritons: bool = False) -> list[Entry]:
    """Each folder in `folder` is a model. Triton's rules hold for those with a config, or for all if `is_tritons`."""
    entries = []
    for path in subfolders(folder):
        no_config = TritonConfig(folder=path, error=functools.partial(_error_in, path)) if is_tritons else None
        settings = replace(template.settings, pad_is_shared=True, triton=no_config)
        entry = replace(template, name=path.name, source=path, settings=settings)
        entries.append(_with_config(entry, path, names_folder=True))
    return entries


def _error_in(folder: Path, reason: str, *_: str) -> ValueError:
    return ValueError(f"{folder}: {reason}")


def _with_config(entry: Entry, folder: Path, *, names_folder: bool) -> Entry:
    name = entry.settings.triton_flags.config_name
    paths = [folder / "configs" / f"{name}.pbtxt"] * bool(name) + [folder / CONFIG_FILE]
    try:
        if (path := next(filter(Path.exists, paths), None)) is None:
            return entry
        from .config import triton

        return triton.apply(entry, folder, path, names_folder=names_folder)
    except (OSError, ValueError) as error:
        unread = TritonConfig(folder=folder, has_file=True, error=functools.partial(_error_in, folder))
        # A folder that cannot be looked into, such as lost+found, is not known to be a model.
        settings = replace(entry.settings, triton=unread if os.access(folder, os.X_OK) else None)
        return replace(entry, settings=settings, problem=str(error))


class Folder:
    """Lists one model or a repository of them. An empty folder may become either, unless the user has named it."""

    def __init__(self, entry: Entry, path: Path, *, is_named: bool) -> None:
        self._entry, self._path, self._is_named = entry, path, is_named
        self._is_one_model = self._has_warned = False
        self._models: list[Path] = []

    def __call__(self) -> list[Entry]:
        # Once it is one model it stays so, or deleting the files would unload what is served.
        self._is_one_model = self._is_one_model or (_is_model(self._path) and not self._stays_a_repository())
        inner = [] if self._is_one_model else list(filter(_may_be_model, subfolders(self._path)))
        if inner and self._is_named:
            advice = f"to serve the models in it, such as {inner[0].name}, give no name"
            return [replace(self._entry, warning=f"{self._path} is taken as one model; {advice}")]
        if inner:
            self._models = [path for path in inner if not path.name.isdecimal()]
            return list_repository(self._path, self._entry)
        return [_with_config(self._entry, self._path, names_folder=False)]

    def _stays_a_repository(self) -> bool:
        """A stray model file does not make a repository one model. Renaming its only folder to a number does."""
        stays = any(map(_may_be_model, self._models))
        if stays and not self._has_warned:
            self._has_warned = True
            logger.warning("%a is a repository, so a model in it needs a folder with its name", str(self._path))
        return stays


def _is_model(folder: Path) -> bool:
    places = [folder, *numbered_folders(folder).values()]
    return (folder / CONFIG_FILE).exists() or any(map(holds_model, places))


def _may_be_model(folder: Path) -> bool:
    try:
        return _is_model(folder)
    except OSError:  # Such as lost+found.
        return False
