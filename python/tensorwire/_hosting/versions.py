"""Keeps the served versions of one model in step with its folder, as TensorFlow Serving does."""

import contextlib
import logging
import os
from pathlib import Path
from typing import NamedTuple

from .._server.server import Server
from . import layout
from .building import build
from .entries import Entry, Settings

logger = logging.getLogger("tensorwire")

Fingerprint = frozenset[tuple[str, int, int]]


class _Attempt(NamedTuple):
    source: Path | str
    settings: Settings
    files: Fingerprint


class Versions:
    """Serves the versions that a policy asks for and that load. An old one goes only after its successor has come."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name
        self.served: dict[int, _Attempt] = {}
        self.failures: dict[int | None, str] = {}
        """Why a version is not served, or, under None, why the model is not."""
        self._broken: dict[int, _Attempt] = {}
        self._last_seen: dict[int, Fingerprint] = {}
        self._labels: dict[str, int] = {}
        self._warnings: set[str] = set()

    def update(self, entry: Entry, *, at_once: bool, reloads: bool = False) -> None:
        """Unless `at_once`, files must have been the same at the last update. `reloads` replaces changed versions."""
        try:
            if entry.problem:
                raise ValueError(entry.problem)
            numbered = layout.versions(entry.source) if isinstance(entry.source, Path) else None
        except (OSError, ValueError) as error:
            if self.failures.get(None) != str(error):
                fate = "stays as it is" if self.served else "is not served"
                logger.error("model %a %s: %a", self._name, fate, str(error))
            self.failures[None] = str(error)
            return
        sources = {entry.version: entry.source} if numbered is None else numbered
        self.failures = {version: reason for version, reason in self.failures.items() if version in sources}
        policy, wanted = entry.policy, set[int]()
        for version in sorted(sources if policy.specific is None else sources.keys() & policy.specific, reverse=True):
            if len(wanted) == policy.latest:
                break
            # A model that has no numbered folder may lie among files that never rest, such as the server's log.
            is_watched = numbered is not None or not at_once or reloads
            self._load(version, sources[version], entry.settings, at_once, reloads, is_watched)
            wanted |= {version} & self.served.keys()
        self._relabel(entry)
        # A version whose folder is gone stays until another can take its place.
        self._unload(self.served.keys() - wanted - set(self._labels.values()) if wanted else set())
        self._warn(entry, set(sources))

    def unload(self) -> None:
        self._unload(set(self.served))

    def _load(
        self, version: int, source: Path | str, settings: Settings, at_once: bool, reloads: bool, is_watched: bool
    ) -> None:
        served = self.served.get(version)
        if served and served[:2] == (source, settings) and not reloads:
            self.failures.pop(version, None)
            return
        files, before = _fingerprint(source) if is_watched else frozenset(), self._last_seen.get(version)
        self._last_seen[version] = files
        attempt = _Attempt(source, settings, files)
        if (is_watched and not files) or not (at_once or files == before) or attempt == served:
            return
        if version in self.failures and attempt == self._broken.get(version) and not reloads:
            return
        try:
            model = build(self._name, version, source, settings)
            if is_watched and _fingerprint(source) != files:
                logger.warning("model %a: version %d changed while it was loaded", self._name, version)
                return
            self._server._add(model, replace=served is not None)
        except Exception as error:
            self._broken[version] = attempt if is_watched else attempt._replace(files=_fingerprint(source))
            self.failures[version] = str(error)
            fate = "stays as it is" if served else "is not served"
            trace = None if isinstance(error, ImportError | OSError | ValueError) else error
            logger.error("model %a: version %d %s: %a", self._name, version, fate, str(error), exc_info=trace)
            return
        self.served[version] = attempt
        self.failures.pop(version, None)
        if isinstance(source, Path):  # A function has no versions to tell of.
            logger.info("model %a: loaded version %d", self._name, version)

    def _relabel(self, entry: Entry) -> None:
        """A label stays where it is until the version that it moves to is served."""
        labels = {name: version for name, version in self._labels.items() if name in entry.labels}
        labels |= {name: version for name, version in entry.labels.items() if version in self.served}
        if labels != self._labels:
            self._server._set_labels(self._name, labels)
            self._labels = labels

    def _unload(self, versions: set[int]) -> None:
        for version in sorted(versions):
            self._server.remove_model(self._name, version=version)
            del self.served[version]
            logger.info("model %a: unloaded version %d", self._name, version)

    def _warn(self, entry: Entry, present: set[int]) -> None:
        """Say each thing once, for as long as it holds."""
        absent = sorted((entry.policy.specific or set()) - present)
        astray = [(name, version) for name, version in entry.labels.items() if version not in self.served]
        warnings = {
            entry.warning,
            "" if present else f"{entry.source} holds no version yet; waiting for a numbered folder such as 1/",
            *(f"{entry.source} has no folder for version {version}" for version in absent),
            *(f"the label {name!r} waits for version {version}, which is not served" for name, version in astray),
        } - {""}
        for warning in sorted(warnings - self._warnings):
            logger.warning("model %a: %a", self._name, warning)
        self._warnings = warnings


def _fingerprint(source: Path | str) -> Fingerprint:
    if isinstance(source, str):
        return frozenset()
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(source) for name in names]
    files = set()
    for path in paths if source.is_dir() else [str(source)]:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            files.add((path, status.st_size, status.st_ctime_ns))
    return frozenset(files)
