"""Follows a folder of numbered versions, as TensorFlow Serving does."""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from .._rpc.model import Model
from .._rpc.server import Server

logger = logging.getLogger("tensorwire")

Fingerprint = frozenset[tuple[str, int, int]]


class VersionFolder:
    """Serves the `keep` highest versions that load. An old one goes only after its successor has come."""

    def __init__(self, server: Server, folder: Path, load: Callable[[Path, int], Model], keep: int) -> None:
        self._server, self._folder, self._load, self._keep = server, folder, load, keep
        self._served: dict[int, Model] = {}
        self._last_seen: dict[int, Fingerprint] = {}
        self._broken: dict[int, Fingerprint] = {}

    def load_first(self) -> None:
        """Fails if there are versions and none loads. An empty folder is waited on."""
        self._last_seen = {version: _fingerprint(path) for version, path in self._versions().items()}
        self.poll()
        if self._broken and not self._served:
            raise ValueError(f"no version in {self._folder} can be loaded")
        if not self._served:
            logger.warning("%a holds no version yet; waiting for a numbered folder such as 1/", str(self._folder))

    def follow(self, interval: float, stop: threading.Event) -> None:
        last_failure = ""
        while not stop.wait(interval):
            try:
                self.poll()
                last_failure = ""
            except OSError as error:
                if str(error) != last_failure:
                    logger.error("cannot read the model folder, so its versions stay as they are: %s", error)
                last_failure = str(error)

    def poll(self) -> None:
        wanted: list[int] = []
        for version, path in sorted(self._versions().items(), reverse=True):
            if len(wanted) < self._keep and (version in self._served or self._try_load(version, path)):
                wanted.append(version)
        # A version whose folder is gone stays until another can take its place.
        surplus = sorted(self._served.keys() - wanted)
        for version in surplus if wanted else ():
            self._server.remove_model(self._served.pop(version).name, version=version)
            logger.info("unloaded version %d", version)

    def _versions(self) -> dict[int, Path]:
        paths = sorted(self._folder.iterdir())
        return {int(path.name): path for path in paths if re.fullmatch("[0-9]{1,18}", path.name) and path.is_dir()}

    def _try_load(self, version: int, path: Path) -> bool:
        """Load a version only if it has not changed since the last poll, and does not change meanwhile."""
        files, before = _fingerprint(path), self._last_seen.get(version)
        self._last_seen[version] = files
        if not files or files != before or files == self._broken.get(version):
            return False
        try:
            model = self._load(path, version)
        except Exception as error:
            self._broken[version] = files
            logger.error("version %d is not served, and will be tried again when it changes: %a", version, str(error))
            return False
        if _fingerprint(path) != files:
            return False
        self._server._add(model)
        self._served[version] = model
        logger.info("loaded version %d", version)
        return True


def _fingerprint(folder: Path) -> Fingerprint:
    files = set()
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path := os.path.join(parent, name))
                files.add((path, status.st_size, status.st_ctime_ns))
    return frozenset(files)
