"""The files that a handler may have been loaded from: the user's own modules, and what lies beside them."""

import inspect
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_MAX_ENTRIES = 10_000
_NOT_THE_USERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[2]) + os.sep)
_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "node_modules", "__pycache__"}
_LOG_SUFFIXES = (".log", ".out")


def user_modules() -> list[Path]:
    """The sources of the modules that this process has imported, and that are not installed packages."""
    # `getattr` would make a lazy module import itself.
    files = [inspect.getattr_static(module, "__file__", None) for module in sys.modules.copy().values()]
    return [
        Path(file)
        for file in files
        if isinstance(file, str) and os.path.isabs(file) and file.endswith(".py")
        if not file.startswith(_NOT_THE_USERS) and _SKIPPED_FOLDERS.isdisjoint(file.split(os.sep))
    ]


def files_near(modules: list[Path]) -> list[Path]:
    """The modules, and the files in and under their folders, where a handler usually keeps its weights."""
    folders = {module.parent for module in modules}
    entries = (path for top in sorted(folders) if folders.isdisjoint(top.parents) for path in _breadth_first(top))
    return [*modules, *filter(os.path.isfile, itertools.islice(entries, _MAX_ENTRIES))]


def _breadth_first(top: Path) -> Iterator[Path]:
    folders = [top]
    for folder in folders:
        try:
            names = sorted(os.listdir(folder))
        except OSError:  # It is a file, or cannot be read.
            continue
        for name in names:
            if not (name.startswith(".") or name.endswith(_LOG_SUFFIXES) or name in _SKIPPED_FOLDERS):
                folders.append(folder / name)
                yield folder / name
