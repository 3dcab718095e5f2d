"""`DESCRIPTOR` attributes. They may need Google's package, so they are made on first use."""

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


class Describer:
    """Finds descriptors in the pool of Google's that `pool` returns."""

    metaclass: type[type] = type
    """That of the message classes."""

    def __init__(self, pool: Callable[[], Any]) -> None:
        self._pool = pool
        self._extensions: dict[str, Any] = {}

    def file(self, name: str) -> Any:
        return self._pool().FindFileByName(name)

    def message(self, full_name: str) -> Any:
        return self._pool().FindMessageTypeByName(full_name)

    def enum(self, full_name: str) -> Any:
        return self._pool().FindEnumTypeByName(full_name)

    def fields(self, message: str, numbers: list[tuple[str, int]]) -> tuple[Any, ...]:
        by_name = self.message(message).fields_by_name
        return tuple(by_name[name] for name, _ in numbers)

    def extension(self, extension: Extension) -> Any:
        """Return the handle that `Extensions` takes, which is always the same object."""
        name = extension.full_name
        return self._extensions.get(name) or self._extensions.setdefault(name, self._pool().FindExtensionByName(name))

    def link_extensions(self, cls: type[Any]) -> None:
        """Make `cls` take every extension that is known for it. Most are linked when their file is defined."""

    def pickled_constructor(self, cls: type[Any]) -> tuple[Callable[..., object], tuple[object, ...]]:
        """Return a function, with its arguments, that makes a message of a class that no module holds."""
        raise NotImplementedError
