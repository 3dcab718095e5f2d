"""All the models of one `tensorwire serve`: loads them, follows them, and answers Triton's repository calls."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Sequence

from .._errors import RpcError, StatusCode
from .._server.admin import Admin
from .entries import Entry
from .versions import Versions

logger = logging.getLogger("tensorwire")

Entries = dict[str, Entry]
Listing = Callable[[], Iterable[Entry]]
"""Gives the models that a folder or a config file holds now."""


class Catalog:
    """With `on_request`, it loads only the models named there, or all for "*", and those that clients ask for."""

    def __init__(self, admin: Admin, listings: Sequence[Listing], on_request: Collection[str] | None = None) -> None:
        self._admin, self._listings = admin, listings
        self._last_listed = [list(listing()) for listing in listings]
        self._complaints: set[str] = set()
        self._list_lock, self._load_lock = threading.Lock(), threading.Lock()
        self._models: dict[str, Versions] = {}
        self.allows_control = on_request is not None

        self._entries, clashes = _merge(self._last_listed)
        if clashes:
            raise ValueError(f"{min(clashes)}; write NAME=SOURCE to choose another name")
        self._first = [*self._entries] if on_request is None or "*" in on_request else [*on_request]
        if unknown := [name for name in self._first if name not in self._entries]:
            raise ValueError(f"the repository has no model {unknown[0]!r}; it has {[*self._entries]}")

    def load_first(self) -> list[str]:
        """Return the names that are served. Fails if something is broken and nothing else is served."""
        with self._load_lock:
            for name in self._first:
                self._versions(name).update(self._entries[name], at_once=True)
            failed = [name for name, versions in self._models.items() if versions.failures]
            served = [name for name, versions in self._models.items() if versions.served]
        if failed and not served:
            if len(failed) > 1:
                raise ValueError(f"none of the models {', '.join(failed)} can be loaded")
            reason = next(iter(self._models[failed[0]].failures.values()))
            raise ValueError(f"no version of {failed[0]!r} can be loaded: {reason}")
        return served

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
            except Exception:
                logger.exception("following the models failed; it will be tried again")

    def _apply_settled(self, before: Entries, now: Entries) -> None:
        """Like a version's files, an entry must be the same in two looks, since its config may be half written."""
        for name, entry in now.items():
            if entry == before.get(name):
                self._versions(name).update(entry, at_once=False)
        for name in self._models.keys() - now.keys() - before.keys():
            self._models.pop(name).unload()

    def _apply_changed(self, before: Entries, now: Entries) -> None:
        """Between looks at the folders, a model's folder is read only when its entry changes."""
        for name, entry in now.items():
            if entry != before.get(name):
                self._versions(name).update(entry, at_once=True)
        for name in self._models.keys() - now.keys():
            self._models.pop(name).unload()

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
            if (entry := self._list().get(name)) is None:
                raise RpcError(StatusCode.NOT_FOUND, f"the repository has no model {name!r}")
            versions = self._versions(name)
            versions.failures.clear()
            versions.update(entry, at_once=True)
            if versions.failures or not versions.served:
                reason = "; ".join(versions.failures.values()) or "it has no version"
                raise RpcError(StatusCode.INVALID_ARGUMENT, f"cannot load {name!r}: {reason}")

    def unload(self, name: str) -> None:
        with self._load_lock:
            if name in self._models:
                self._models.pop(name).unload()
            elif name not in self._list():
                raise RpcError(StatusCode.NOT_FOUND, f"the repository has no model {name!r}")


def _merge(listed: Iterable[Iterable[Entry]]) -> tuple[Entries, set[str]]:
    entries: Entries = {}
    clashes = set()
    for entry in (entry for group in listed for entry in group):
        if (first := entries.setdefault(entry.name, entry)) is not entry:
            clashes.add(f"{first.source} and {entry.source} are both named {entry.name!r}")
    return entries, clashes
