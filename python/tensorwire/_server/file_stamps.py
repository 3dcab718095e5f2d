"""Tells whether files have changed, without reading them."""

import os
from collections.abc import Iterable
from pathlib import Path

Stamp = tuple[int, int, int, int]
Stamps = dict[Path, Stamp]


def stamp(path: Path) -> Stamp | None:
    """None for a missing file. The ctime shows a write that kept the size and restored the mtime, as `cp -p` does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(paths: Iterable[Path]) -> Stamps:
    return {path: found for path in paths if (found := stamp(path))}
