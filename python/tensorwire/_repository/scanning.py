"""Lists the models in a folder."""

import logging
from dataclasses import replace
from pathlib import Path

from .._backends.folders import numbered_folders, subfolders
from .._backends.registry import holds_model
from .entries import TRITON_CONFIG, Entry

logger = logging.getLogger("tensorwire")


def list_repository(folder: Path, template: Entry) -> list[Entry]:
    """Each folder in `folder` is a model, with the template's settings unless its config.pbtxt has others."""
    settings = replace(template.settings, pad_is_shared=True)
    return [
        _with_config(replace(template, name=path.name, source=path, settings=settings), path, names_folder=True)
        for path in subfolders(folder)
    ]


def _with_config(entry: Entry, folder: Path, *, names_folder: bool) -> Entry:
    try:
        if not (folder / TRITON_CONFIG).exists():
            return entry
        from .config import triton

        return triton.apply(entry, folder, names_folder=names_folder)
    except (OSError, ValueError) as error:
        return replace(entry, problem=str(error))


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
    return (folder / TRITON_CONFIG).exists() or any(map(holds_model, places))


def _may_be_model(folder: Path) -> bool:
    try:
        return _is_model(folder)
    except OSError:  # Such as lost+found.
        return False
