"""Listing folders of models."""

import os
import re
from pathlib import Path


def visible(folder: Path) -> list[Path]:
    # Archives made on macOS add a "._" file for each real one, and a __MACOSX folder.
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def numbered_folders(folder: Path) -> dict[int, Path]:
    numbered = {int(path.name): path for path in subfolders(folder) if re.fullmatch("[0-9]+", path.name)}
    return {version: path for version, path in numbered.items() if version < 2**63}


def files_under(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
