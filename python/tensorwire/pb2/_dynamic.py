"""Classes for Google's descriptors."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from .._native.message import File
from ._classes import Definitions, define, link_extensions
from ._descriptors import Describer
from ._message import Message

LOCK = RLock()
"""Held while classes are made, so that no schema gets two."""

BUNDLED_POOLS: dict[object, Callable[[str], Definitions]] = {}

INSTALLED: dict[Any, type[Message]] = {}
"""The classes that stand in a module of an installed package, by their descriptors."""

_defined: dict[Any, Definitions] = {}


class MessageMeta(type):
    """An installed class counts our own class of the same full name as its subclass, since it takes its messages."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is cls or (isinstance(instance, Message) and issubclass(instance.__class__, cls))

    def __subclasscheck__(cls: Any, other: Any) -> bool:
        if type(other) is type and getattr(other, "_full_name", None) == cls._full_name:
            return cls.DESCRIPTOR in INSTALLED
        return type.__subclasscheck__(cls, other)


class PicklingDescriber(Describer):
    """Pickles a class as its schema."""

    def pickled_constructor(self, cls: type[Any]) -> tuple[Callable[..., object], tuple[object, ...]]:
        return empty_message, (schema_of(cls.DESCRIPTOR.file), cls._full_name)


class _PoolDescriber(PicklingDescriber):
    """For a pool of Google's, which may gain files at any time."""

    metaclass = MessageMeta

    def link_extensions(self, cls: type[Any]) -> None:
        for extension in self._pool().FindAllExtensions(cls.DESCRIPTOR):
            if extension.number not in cls._extensions:
                types = filter(None, [extension.containing_type, extension.message_type, extension.enum_type])
                with LOCK:
                    scope = [_definitions(type.file).file for type in types]
                    link_extensions(_definitions(extension.file).file, self, scope)


def message_class(descriptor: Any) -> type[Any]:
    """Return the class on tensorwire's runtime for a `google.protobuf.descriptor.Descriptor`.

    The class is a subclass of Google's `Message` too. It lives as long as the process.
    """
    from google.protobuf.descriptor import Descriptor

    if not isinstance(descriptor, Descriptor):
        raise TypeError(f"expected a message's DESCRIPTOR, got {descriptor!r}")
    with LOCK:
        return _definitions(descriptor.file).classes[descriptor.full_name]


def _definitions(file: Any) -> Definitions:
    if file.pool in BUNDLED_POOLS:
        return BUNDLED_POOLS[file.pool](file.name)
    if file not in _defined:
        messages = list(_with_nested(file.message_types_by_name.values()))
        # Not every import: one that only brings options may be large.
        types = (field.message_type or field.enum_type for message in messages for field in message.fields)
        needed = dict.fromkeys(type.file for type in types if type and type.file is not file)
        native = File(file.serialized_pb, [_definitions(other).file for other in needed])
        _defined[file] = define(native, "tensorwire.pb2", _PoolDescriber(lambda: file.pool), _mixins)
    return _defined[file]


def _with_nested(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        yield message
        yield from _with_nested(message.nested_types)


def _mixins(full_name: str) -> list[type]:
    from google.protobuf.internal.well_known_types import WKTBASES

    return [*_CONTAINS.get(full_name, []), WKTBASES[full_name]] if full_name in WKTBASES else []


class _StructContains:
    __slots__ = ()

    def __contains__(self: Any, key: str) -> bool:
        return key in self.fields


class _ListValueContains:
    __slots__ = ()

    def __contains__(self: Any, value: object) -> bool:
        return value in self.items()


_CONTAINS: dict[str, list[type]] = {
    "google.protobuf.Struct": [_StructContains],
    "google.protobuf.ListValue": [_ListValueContains],
}


@cache
def schema_of(file: Any) -> tuple[bytes, ...]:
    """Return a serialized file, after all those that it imports."""
    imported = (serialized for dependency in file.dependencies for serialized in schema_of(dependency))
    return (*dict.fromkeys(imported), file.serialized_pb)


def empty_message(schema: tuple[bytes, ...], full_name: str) -> Message:
    """Pickles of classes that no module holds call this, so its name and arguments are fixed for ever."""
    with LOCK:
        return _definitions(_file_with(schema)).classes[full_name]()


@cache
def _file_with(schema: tuple[bytes, ...]) -> Any:
    from google.protobuf.descriptor_pool import DescriptorPool

    for file in _defined:
        if schema_of(file) == schema:
            return file
    pool = DescriptorPool()
    return [pool.AddSerializedFile(serialized) for serialized in schema][-1]
