"""All the models of one `tensorwire serve`: loads them, follows them, and answers Triton's repository calls."""

import graphlib
import itertools
import logging
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._errors import RpcError, StatusCode
from .._server.admin import Admin
from .entries import Entry
from .versions import Versions

logger = logging.getLogger("tensorwire")

Entries = dict[str, Entry]
Listing = Callable[[], Iterable[Entry]]
"""Gives the models that a folder or a config file holds now."""


class Readiness(NamedTuple):
    allows_empty: bool = False
    """Whether the server is ready without a model."""
    is_strict: bool = True
    """Whether a broken model that is under Triton's rules keeps it from being ready."""
    exits_on_error: bool | None = None
    """Whether a model that fails at the start ends the command. By default, only if nothing else is served."""


class Catalog:
    """With `on_request`, it loads only the models named there, or all for "*", and those that clients ask for."""

    def __init__(
        self, admin: Admin, listings: Sequence[Listing], on_request: Collection[str] | None, readiness: Readiness
    ) -> None:
        self._admin, self._listings, self._readiness = admin, listings, readiness
        self._last_listed = [list(listing()) for listing in listings]
        self._complaints: set[str] = set()
        self._list_lock, self._load_lock = threading.Lock(), threading.Lock()
        self._models: dict[str, Versions] = {}
        self.allows_control = on_request is not None

        self._entries, clashes = _merge(self._last_listed)
        if clashes:
            raise ValueError(f"{min(clashes)}; write NAME=SOURCE to choose another name")
        self._first = [*self._entries] if on_request is None or "*" in on_request else [*on_request]
        self._requested = set(self._first)
        """Any other that is loaded on request is there because one of these needs it."""
        self._waiting: set[str] = set()
        """Unloaded with a model that they need. As in Triton, they come back with it."""
        if unknown := [name for name in self._first if name not in self._entries]:
            raise ValueError(f"the repository has no model {unknown[0]!r}; it has {[*self._entries]}")

    def load_first(self) -> None:
        """Fails if something is broken, as `Readiness` says."""
        with self._load_lock:
            self._update(_with_needed(self._first, self._entries), self._entries, at_once=True)
            self._publish()
            failed = [name for name, versions in self._models.items() if versions.failures]
            serves_any = any(versions.served for versions in self._models.values())
        exits = self._readiness.exits_on_error
        if failed and (not serves_any if exits is None else exits):
            if len(failed) > 1:
                raise ValueError(f"the models {', '.join(failed)} cannot be loaded")
            reason = next(iter(self._models[failed[0]].failures.values()))
            raise ValueError(
                f"cannot load {failed[0]!r}: {reason}"
                if serves_any
                else f"no version of {failed[0]!r} can be loaded: {reason}"
            )

    def follow(self, folder_interval: float, config_interval: float, stop: threading.Event) -> None:
        """Start looking for changes, until `stop`. An interval of 0 is never."""
        for interval, apply in ((folder_interval, self._apply_settled), (config_interval, self._apply_changed)):
            if interval:
                arguments = (interval, apply, stop)
                threading.Thread(target=self._poll, args=arguments, name="tensorwire catalog", daemon=True).start()

    def _poll(self, interval: float, apply: Callable[[Entries, Entries], None], stop: threading.Event) -> None:
        before = self._entries
        while not stop.wait(interval):
            try:
                with self._load_lock:
                    apply(before, now := self._list())
                    before = now
                    self._publish()
            except Exception:
                logger.exception("following the models failed; it will be tried again")

    def _apply_settled(self, before: Entries, now: Entries) -> None:
        """Like a version's files, an entry must be the same in two looks, since its config may be half written."""
        self._update([name for name in _with_needed(now, now) if now[name] == before.get(name)], now, at_once=False)
        for name in self._models.keys() - now.keys() - before.keys():
            self._models.pop(name).unload()

    def _apply_changed(self, before: Entries, now: Entries) -> None:
        """Between looks at the folders, a model's folder is read only when its entry changes."""
        self._update([name for name in _with_needed(now, now) if now[name] != before.get(name)], now, at_once=True)
        for name in self._models.keys() - now.keys():
            self._models.pop(name).unload()

    def _update(self, names: Iterable[str], entries: Entries, *, at_once: bool) -> None:
        for name in names:
            entry = entries[name]
            needed = {other: self._models[other].generation if other in self._models else None for other in entry.needs}
            self._versions(name).update(entry, needed, at_once=at_once)

    def _update_dependents(self, changed: Collection[str], entries: Entries) -> None:
        for name in _dependents(changed, [*self._models, *self._waiting], entries):
            is_due = name in self._waiting and self._models.keys() >= {*entries[name].needs}
            if is_due or name in self._models:
                self._update([name], entries, at_once=True)
        self._waiting -= self._models.keys()

    def _publish(self) -> None:
        """Tell the server of what is not served, for its probes and for TensorFlow Serving's status."""
        failures = {
            name: {version: reason for version, reason in versions.failures.items() if version is not None}
            for name, versions in self._models.items()
            if versions.failures
        }
        holds = self._readiness.is_strict and any(versions.holds_readiness for versions in self._models.values())
        self._admin.set_repository_state(failures, self._readiness.allows_empty or self.allows_control, holds)

    def _versions(self, name: str) -> Versions:
        return self._models.get(name) or self._models.setdefault(name, Versions(self._admin, name))

    def _list(self) -> Entries:
        with self._list_lock:
            complaints = set()
            for index, listing in enumerate(self._listings):
                try:
                    self._last_listed[index] = list(listing())
                except (OSError, ValueError) as error:
                    complaints.add(str(error))
            entries, clashes = _merge(self._last_listed)
            for complaint in sorted((complaints | clashes) - self._complaints):
                logger.error("the models stay as they are: %a", complaint)
            self._complaints = complaints | clashes
            return entries

    def unavailable(self) -> list[tuple[str, int | None, str]]:
        """Each model or version that is there and is not served, with the reason."""
        found: list[tuple[str, int | None, str]] = []
        for name in self._list():
            versions = self._models.get(name)
            # Copies, since a load may be under way.
            served, failures = (dict(versions.served), dict(versions.failures)) if versions else ({}, {})
            reasons = failures if served or failures else {None: "unloaded"}
            shown = reasons.keys() - {*served, None} if served else reasons.keys()
            found += [(name, version, reason) for version, reason in reasons.items() if version in shown]
        return found

    def load(self, name: str) -> None:
        """Load a model, or those of its versions that are new or have changed."""
        with self._load_lock:
            if name not in (entries := self._list()):
                raise RpcError(StatusCode.NOT_FOUND, f"the repository has no model {name!r}")
            self._requested.add(name)
            names, versions = _with_needed([name], entries), self._versions(name)
            for each in names:
                self._versions(each).failures.clear()
            self._update(names, entries, at_once=True)
            self._update_dependents(names, entries)
            self._publish()
            if versions.failures or not versions.served:
                reason = "; ".join(versions.failures.values()) or "it has no version"
                raise RpcError(StatusCode.INVALID_ARGUMENT, f"cannot load {name!r}: {reason}")

    def unload(self, name: str, with_needed: bool) -> None:
        with self._load_lock:
            if name not in (entries := self._list()) and name not in self._models:
                raise RpcError(StatusCode.NOT_FOUND, f"the repository has no model {name!r}")
            self._requested.discard(name)
            names = {name}
            if with_needed:
                names |= {*_with_needed([name], entries)} - {*_with_needed(self._requested, entries)}
            dependents = [each for each in _dependents(names, [*self._models], entries) if each in self._models]
            self._waiting = (self._waiting - names) | {*dependents}
            for each in [*reversed(dependents), *(names & self._models.keys())]:
                self._models.pop(each).unload()
            self._publish()


def _dependents(names: Iterable[str], among: Iterable[str], entries: Entries) -> list[str]:
    """The other models that need one of `names`, also indirectly, each after what it needs."""
    affected, found = set(names), []
    for name in _with_needed(among, entries):
        if name not in affected and affected.intersection(entries[name].needs):
            affected.add(name)
            found.append(name)
    return found


def _with_needed(names: Iterable[str], entries: Entries) -> list[str]:
    """The models and all that they need, each after what it needs. `_merge` has marked those in a cycle."""
    ordered: dict[str, None] = {}
    seen: set[str] = set()
    stack = [(name, False) for name in reversed(list(names))]
    while stack:
        name, is_due = stack.pop()
        if is_due:
            ordered[name] = None
        elif name in entries and name not in seen:
            seen.add(name)
            stack += [(name, True), *((other, False) for other in entries[name].needs)]
    return list(ordered)


def _merge(listed: Iterable[Iterable[Entry]]) -> tuple[Entries, set[str]]:
    entries: Entries = {}
    clashes = set()
    for entry in (entry for group in listed for entry in group):
        if (first := entries.setdefault(entry.name, entry)) is not entry:
            clashes.add(f"{first.source} and {entry.source} are both named {entry.name!r}")
    _refuse_cycles(entries)
    return entries, clashes


def _refuse_cycles(entries: Entries) -> None:
    needs = {name: entry.needs for name, entry in entries.items() if entry.needs}
    while True:
        try:
            return graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        reason = f"the ensembles form a cycle: {' -> '.join(map(repr, cycle))}"
        for name, step in itertools.pairwise(cycle):
            del needs[name]
            if config := entries[name].settings.triton:
                problem = config.error(reason, "ensemble_scheduling", step)
                entries[name] = replace(entries[name], problem=str(problem))
