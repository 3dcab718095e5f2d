"""Keeps the served versions of one model in step with its folder, as TensorFlow Serving does."""

import logging
from pathlib import Path
from typing import NamedTuple

from .._backends.registry import version_folders
from .._server.admin import Admin
from .._server.file_stamps import Stamps, stamps
from .building import build, files_of
from .entries import Entry, Settings

logger = logging.getLogger("tensorwire")


class _Attempt(NamedTuple):
    """What a version is loaded from. It is loaded again when any of this changes."""

    source: Path | str
    settings: Settings
    files: Stamps


class Versions:
    """Serves the versions that the policy asks for. An old one is unloaded only after its successor has loaded."""

    def __init__(self, admin: Admin, name: str) -> None:
        self._admin, self._name = admin, name
        self.served: dict[int, _Attempt] = {}
        self.failures: dict[int | None, str] = {}
        """Why a version is not served, or, under None, why the model is not."""
        self._broken: dict[int, _Attempt] = {}
        self._last_seen: dict[int, Stamps] = {}
        self._labels: dict[str, int] = {}
        self._warnings: set[str] = set()

    def update(self, entry: Entry, *, at_once: bool) -> None:
        """Load what is new or has changed. Unless `at_once`, its files must be the same as at the last update."""
        try:
            if entry.problem:
                raise ValueError(entry.problem)
            numbered = version_folders(entry.source) if isinstance(entry.source, Path) else None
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
            self._load(version, sources[version], entry.settings, at_once)
            wanted |= {version} & self.served.keys()
        self._relabel(entry)
        # A version whose folder is gone stays until another can take its place.
        self._unload(self.served.keys() - wanted - set(self._labels.values()) if wanted else set())
        self._warn(entry, set(sources))

    def unload(self) -> None:
        self._unload(set(self.served))

    def _load(self, version: int, source: Path | str, settings: Settings, at_once: bool) -> None:
        files, served = stamps(files_of(source, settings)), self.served.get(version)
        has_settled, self._last_seen[version] = files == self._last_seen.get(version), files
        if (attempt := _Attempt(source, settings, files)) == served:
            self.failures.pop(version, None)
            return
        is_empty = isinstance(source, Path) and not files
        has_failed = version in self.failures and attempt == self._broken.get(version)
        if is_empty or has_failed or not (at_once or has_settled):
            return
        try:
            model = build(self._name, version, source, settings)
            if stamps(files_of(source, settings)) != files:
                logger.warning("model %a: version %d changed while it was loaded", self._name, version)
                return
            self._admin.add(model, replace=served is not None)
        except Exception as error:
            self._broken[version], self.failures[version] = attempt, str(error)
            fate = "stays as it is" if served else "is not served"
            trace = None if isinstance(error, ImportError | OSError | ValueError) else error
            logger.error("model %a: version %d %s: %a", self._name, version, fate, str(error), exc_info=trace)
            return
        self.served[version] = attempt
        self.failures.pop(version, None)
        if served:
            cause = "settings" if files == served.files else "files"
            logger.info("model %a: loaded version %d again, since its %s have changed", self._name, version, cause)
        elif isinstance(source, Path):  # A function has no versions.
            logger.info("model %a: loaded version %d", self._name, version)

    def _relabel(self, entry: Entry) -> None:
        """A label stays where it is until the version that it moves to is served."""
        labels = {name: version for name, version in self._labels.items() if name in entry.labels}
        labels |= {name: version for name, version in entry.labels.items() if version in self.served}
        if labels != self._labels:
            self._admin.set_labels(self._name, labels)
            self._labels = labels

    def _unload(self, versions: set[int]) -> None:
        for version in sorted(versions):
            self._admin.remove(self._name, version)
            del self.served[version]
            logger.info("model %a: unloaded version %d", self._name, version)

    def _warn(self, entry: Entry, present: set[int]) -> None:
        """Log each warning once, and again only if it has gone away in between."""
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
