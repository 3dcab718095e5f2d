"""Classes for Google's descriptors."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from .._native.message import File
from ._classes import Definitions, define
from ._descriptors import Describer
from ._message import NO_EXTENSIONS, Message

LOCK = RLock()
"""Held while classes are made, so that no schema gets two."""

BUNDLED_POOLS: dict[object, Callable[[str], Definitions]] = {}

_defined: dict[Any, Definitions] = {}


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
        # Not every import: one that only brings options may use editions, or be large.
        types = (field.message_type or field.enum_type for message in messages for field in message.fields)
        needed = dict.fromkeys(type.file for type in types if type and type.file is not file)
        native = File(file.serialized_pb, [_definitions(other).file for other in needed])
        _defined[file] = define(native, "tensorwire.pb2", Describer(lambda: file.pool), _mixins)
        for message in messages:
            _complete(_defined[file].classes[message.full_name], message)
    return _defined[file]


def _with_nested(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        yield message
        yield from _with_nested(message.nested_types)


def _mixins(full_name: str) -> list[type]:
    from google.protobuf.internal.well_known_types import WKTBASES
    from google.protobuf.message import Message as GoogleMessage

    return [GoogleMessage, WKTBASES[full_name]] if full_name in WKTBASES else [GoogleMessage]


def _complete(cls: Any, descriptor: Any) -> None:
    if descriptor.full_name == "google.protobuf.Struct":
        cls.__contains__ = lambda self, key: key in self.fields
    elif descriptor.full_name == "google.protobuf.ListValue":
        cls.__contains__ = lambda self, value: value in self.items()
    if descriptor.is_extendable:
        cls.Extensions = property(_refuse_extensions)
    for extension in descriptor.extensions:
        setattr(cls, extension.name, extension)
        setattr(cls, f"{extension.name.upper()}_FIELD_NUMBER", extension.number)


def _refuse_extensions(message: Message) -> None:
    raise AttributeError(NO_EXTENSIONS)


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
