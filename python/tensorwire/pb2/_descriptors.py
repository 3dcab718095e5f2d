"""`DESCRIPTOR` attributes. They are Google's own objects, so they are made only when something asks."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._native.message import Extension

T = TypeVar("T")


class lazy_class_attribute(Generic[T]):
    """Computed once for each subclass, on first use."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, cls: type) -> T:
        value = self._compute(cls)
        setattr(cls, self._name, value)
        return value


class Named:
    """Stands in for a descriptor where protobuf is not installed."""

    def __init__(self, name: str, **facts: object) -> None:
        vars(self).update(facts, name=name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the {name} of a descriptor needs Google's package: pip install protobuf")


def _named(full_name: str, **facts: object) -> Named:
    return Named(full_name.rpartition(".")[2], full_name=full_name, **facts)


class Describer:
    """Finds descriptors in the pool that `pool` returns, which is None without protobuf."""

    metaclass: type[type] = type
    """That of the message classes."""

    def __init__(self, pool: Callable[[], Any]) -> None:
        self._pool = pool
        self._extensions: dict[str, Any] = {}

    def file(self, name: str, package: str) -> Any:
        return pool.FindFileByName(name) if (pool := self._pool()) else Named(name, package=package)

    def message(self, full_name: str) -> Any:
        return pool.FindMessageTypeByName(full_name) if (pool := self._pool()) else _named(full_name)

    def enum(self, full_name: str) -> Any:
        return pool.FindEnumTypeByName(full_name) if (pool := self._pool()) else _named(full_name)

    def fields(self, message: str, numbers: list[tuple[str, int]]) -> tuple[Any, ...]:
        if self._pool():
            by_name = self.message(message).fields_by_name
            return tuple(by_name[name] for name, _ in numbers)
        return tuple(_named(f"{message}.{name}", number=number, is_extension=False) for name, number in numbers)

    def extension(self, extension: Extension) -> Any:
        """Return the handle that `Extensions` takes, which is always the same object."""
        name = extension.full_name
        if name in self._extensions:
            return self._extensions[name]
        if pool := self._pool():
            return self._extensions.setdefault(name, pool.FindExtensionByName(name))
        handle = _named(name, number=extension.number, is_extension=True, containing_type=_named(extension.extendee))
        return self._extensions.setdefault(name, handle)

    def link_extensions(self, cls: type[Any]) -> None:
        """Make `cls` take every extension that is known for it. Most are linked when their file is defined."""

    def pickled_constructor(self, cls: type[Any]) -> tuple[Callable[..., object], tuple[object, ...]]:
        """Return a function, with its arguments, that makes a message of a class that no module holds."""
        raise NotImplementedError
