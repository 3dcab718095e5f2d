"""Keeps a batch from hiding one caller from a check that its handler makes."""

import functools
from collections.abc import Callable
from typing import Any

from .._native.rpc import Batch

# No two callers have quite the same time left, and `Call.deadline` tells of that.
_TIMEOUT = "grpc-timeout"


class Regrouped(BaseException):
    """Stops a handler whose calls have gone back to the queue. `except Exception` lets it pass."""


class Watch:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._has_regrouped = batch, False

    def read(self, field: str, key: str | None = None) -> None:
        """The handler reads something on which its callers differ. This returns only if they have been answered."""
        if self._has_regrouped or self._batch.regroup(field, key):
            self._has_regrouped = True
            raise Regrouped


class SharedMetadata(dict[str, str | bytes]):
    """The entries on which all callers agree. Any read that would miss one of the others is reported."""

    def __init__(self, each: list[dict[str, str | bytes]], watch: Watch) -> None:
        keys = {key for metadata in each for key in metadata}
        self._watch = watch
        self._disputed = {key for key in keys if any(other.get(key) != each[0].get(key) for other in each)}
        super().__init__((key, value) for key, value in each[0].items() if key not in self._disputed)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _watched(name: str, *, by_key: bool) -> Callable[..., Any]:
    method = getattr(dict, name)

    @functools.wraps(method)
    def read(self: SharedMetadata, *arguments: Any) -> Any:
        if by_key and arguments and arguments[0] in self._disputed:
            self._watch.read("metadata", arguments[0])
        elif not by_key and self._disputed - {_TIMEOUT}:
            self._watch.read("metadata")
        return method(self, *arguments)

    return read


_BY_KEY = ["__contains__", "__delitem__", "__getitem__", "get", "pop", "setdefault"]
_WHOLE = ["__eq__", "__iter__", "__len__", "__ne__", "__or__", "__repr__", "__reversed__", "__ror__"]
for _name in [*_BY_KEY, *_WHOLE, "copy", "items", "keys", "popitem", "values"]:
    setattr(SharedMetadata, _name, _watched(_name, by_key=_name in _BY_KEY))
