"""Keeps the served versions of one model in step with its folder, as TensorFlow Serving does."""

import itertools
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._backends.folders import numbered_folders, subfolders
from .._backends.registry import holds_model, version_folders
from .._server.admin import Admin
from .._server.failures import remote_info
from .._server.file_stamps import Stamps, stamps
from .building import Builder
from .entries import Entry, Settings

logger = logging.getLogger("tensorwire")

Needed = Mapping[str, int | None]
"""The `generation` of each model that another needs."""

_generations = itertools.count()


class _Attempt(NamedTuple):
    """What a version is loaded from. It is loaded again when any of this changes."""

    source: Path | str
    settings: Settings
    files: Stamps
    needed: Needed


class Versions:
    """Serves the versions that the policy asks for. An old one is unloaded only after its successor has loaded."""

    def __init__(self, admin: Admin, name: str) -> None:
        self._admin, self._name = admin, name
        self.served: dict[int, _Attempt] = {}
        self.failures: dict[int | None, str] = {}
        """Why a version is not served, or, under None, why the model is not."""
        self.generation: int | None = None
        """Changes with what is served, and is None while nothing is."""
        self._follows_triton = self._was_expected = False
        self._broken: dict[int, _Attempt] = {}
        self._last_seen: dict[int, Stamps] = {}
        self._data: dict[int, Stamps] = {}
        """Each served version's `data_files`, as its load left them."""
        self._labels: dict[str, int] = {}
        self._warnings: set[str] = set()

    @property
    def holds_readiness(self) -> bool:
        """Under Triton's rules, a server is not ready while one of its models is broken."""
        return self._follows_triton and not self.served and (bool(self.failures) or self._was_expected)

    def update(self, entry: Entry, needed: Needed, *, at_once: bool) -> None:
        """Load what is new or has changed. Unless `at_once`, its files must be the same as at the last update."""
        triton = entry.settings.triton
        self._follows_triton = triton is not None
        gone = {name for name, generation in needed.items() if generation is None}
        self._unload({version for version, attempt in self.served.items() if gone & attempt.needed.keys()})
        try:
            if entry.problem:
                raise ValueError(entry.problem)
            numbered, misnamed = _version_folders(entry)
        except (OSError, ValueError) as error:
            if self.failures.get(None) != str(error):
                fate = "stays as it is" if self.served else "is not served"
                logger.error("model %a %s: %a", self._name, fate, str(error))
            self.failures[None] = str(error)
            return
        sources = {entry.version: entry.source} if numbered is None else numbered
        self._was_expected |= at_once and triton is not None and (triton.has_file or bool(sources))
        self.failures = {version: reason for version, reason in self.failures.items() if version in sources}
        policy, wanted = entry.policy, set[int]()
        for version in sorted(sources if policy.specific is None else sources.keys() & policy.specific, reverse=True):
            if len(wanted) == policy.latest:
                break
            self._load(version, sources[version], entry.settings, needed, at_once)
            wanted |= {version} & self.served.keys()
        self._relabel(entry)
        # A version whose folder is gone stays until another can take its place.
        self._unload(self.served.keys() - wanted - set(self._labels.values()) if wanted else set())
        self._warn(entry, set(sources), misnamed)

    def unload(self) -> None:
        self._unload(set(self.served))

    def _load(self, version: int, source: Path | str, settings: Settings, needed: Needed, at_once: bool) -> None:
        builder = Builder(self._admin, self._name, version, source, settings)
        files, served = stamps(builder.files()), self.served.get(version)
        has_settled, self._last_seen[version] = files == self._last_seen.get(version), files
        has_new_data = at_once and stamps(builder.data_files()) != self._data.get(version)
        if (attempt := _Attempt(source, settings, files, needed)) == served and not has_new_data:
            self.failures.pop(version, None)
            return
        is_empty = isinstance(source, Path) and not files
        has_failed = version in self.failures and attempt == self._broken.get(version)
        if is_empty or has_failed or not (at_once or has_settled):
            return
        try:
            model = builder.build()
            if stamps(builder.files()) != files:
                logger.warning("model %a: version %d changed while it was loaded", self._name, version)
                return
            self._admin.models.add(model, replace=served is not None)
        except Exception as error:
            self._broken[version], self.failures[version] = attempt, str(error)
            fate = "stays as it is" if served else "is not served"
            trace = None if isinstance(error, ImportError | OSError | ValueError) else remote_info(error) or error
            logger.error("model %a: version %d %s: %a", self._name, version, fate, str(error), exc_info=trace)
            return
        self.served[version], self.generation = attempt, next(_generations)
        self._data[version] = stamps(builder.data_files())
        self.failures.pop(version, None)
        if served:
            has_new_files = has_new_data or files != served.files
            cause = "files" if has_new_files else "settings" if needed == served.needed else "steps"
            logger.info("model %a: loaded version %d again, since its %s have changed", self._name, version, cause)
        elif isinstance(source, Path):  # A function has no versions.
            logger.info("model %a: loaded version %d", self._name, version)

    def _relabel(self, entry: Entry) -> None:
        """A label stays where it is until the version that it moves to is served."""
        labels = {name: version for name, version in self._labels.items() if name in entry.labels}
        labels |= {name: version for name, version in entry.labels.items() if version in self.served}
        if labels != self._labels:
            self._admin.models.set_labels(self._name, labels)
            self._labels = labels

    def _unload(self, versions: set[int]) -> None:
        for version in sorted(versions):
            self._admin.models.remove(self._name, version)
            del self.served[version]
            self.generation = next(_generations) if self.served else None
            logger.info("model %a: unloaded version %d", self._name, version)

    def _warn(self, entry: Entry, present: set[int], misnamed: list[Path]) -> None:
        """Log each warning once, and again only if it has gone away in between."""
        absent = sorted((entry.policy.specific or set()) - present)
        astray = [(name, version) for name, version in entry.labels.items() if version not in self.served]
        warnings = {
            entry.warning,
            "" if present else f"{entry.source} holds no version yet; waiting for a numbered folder such as 1/",
            *(f"{path} is not a version, since its name starts with a zero" for path in misnamed),
            *(f"{entry.source} has no folder for version {version}" for version in absent),
            *(f"the label {name!r} waits for version {version}, which is not served" for name, version in astray),
        } - {""}
        for warning in sorted(warnings - self._warnings):
            logger.warning("model %a: %a", self._name, warning)
        self._warnings = warnings


def _version_folders(entry: Entry) -> tuple[dict[int, Path] | None, list[Path]]:
    """None if the source is itself the one version. The list has the folders, such as 02, that Triton passes over."""
    if not isinstance(folder := entry.source, Path):
        return None, []
    if entry.settings.triton is None:
        return version_folders(folder), []
    misnamed = [path for path in subfolders(folder) if re.fullmatch("0[0-9]+", path.name)]
    numbered = {number: folder / str(number) for number in numbered_folders(folder) if (folder / str(number)).is_dir()}
    # Git does not keep the empty version folder of an ensemble.
    is_one_version = not numbered and not misnamed and (not entry.has_files or holds_model(folder))
    return None if is_one_version else numbered, misnamed
