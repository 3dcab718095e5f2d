"""The metadata of aio calls."""

from collections.abc import Collection, ItemsView, Iterable, Iterator, KeysView, ValuesView
from typing import Any, Self

from .._grpcio import loaded


class Metadata(Collection[tuple[str, Any]]):
    """Iterates as pairs, and is indexed by key, which gives the first of that key's values."""

    def __init__(self, *pairs: tuple[str, Any]) -> None:
        self._values: dict[str, list[Any]] = {}
        for key, value in pairs:
            self.add(key, value)

    @classmethod
    def from_tuple(cls, raw_metadata: Iterable[tuple[str, Any]] | None) -> Self:
        return cls(*raw_metadata or ())

    def add(self, key: str, value: Any) -> None:
        self._values.setdefault(key, []).append(value)

    def get(self, key: str, default: Any = None) -> Any:
        return (self._values.get(key) or [default])[0]

    def get_all(self, key: str) -> list[Any]:
        return self._values.get(key, [])

    def set_all(self, key: str, values: list[Any]) -> None:
        self._values[key] = values

    def delete_all(self, key: str) -> None:
        del self._values[key]

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def values(self) -> ValuesView[list[Any]]:
        return self._values.values()

    def items(self) -> ItemsView[str, list[Any]]:
        return self._values.items()

    def __getitem__(self, key: str) -> Any:
        return self._values[key][0]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values.setdefault(key, [])[:1] = [value]

    def __delitem__(self, key: str) -> None:
        del self._values[key][0]
        if not self._values[key]:
            self.delete_all(key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._values

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((key, value) for key, values in self._values.items() for value in values)

    def __len__(self) -> int:
        return sum(map(len, self._values.values()))

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, (Metadata, loaded("Metadata", "grpc.aio") or Metadata)):
            return dict(self.items()) == dict(other.items())
        return tuple(self) == other if isinstance(other, tuple) else NotImplemented

    def __add__(self, other: Iterable[tuple[str, Any]]) -> "Metadata":
        return Metadata(*self, *other)

    def __repr__(self) -> str:
        return f"Metadata({tuple(self)!r})"
