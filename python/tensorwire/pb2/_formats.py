"""What `json_format` and `text_format` share: taking Google's messages, and finding the type in an `Any`."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from . import _schemas
from ._dynamic import message_class
from ._message import AnyMessage, Message, full_name_of

M = TypeVar("M", bound=AnyMessage)

Finder = Callable[[str], Message | None]
"""Returns an empty message of the type with a full name."""

_WELL_KNOWN = "any api descriptor duration empty field_mask source_context struct timestamp type wrappers"


def as_ours(message: Any) -> Message:
    """Return `message`, or a copy on this runtime if it is Google's."""
    if isinstance(message, Message):
        return message
    if full_name_of(type(message)) is None:
        raise TypeError(f"expected a message, got {message if isinstance(message, type) else type(message)}")
    copy: Message = message_class(message.DESCRIPTOR).FromString(message.SerializePartialToString())
    return copy


def parse_into(message: M, parse: Callable[[Message], None]) -> M:
    ours = as_ours(message)
    parse(ours)
    if not isinstance(message, Message):
        message.ParseFromString(ours.SerializePartialToString())  # type: ignore[attr-defined]
    return message


def finder(pool: Any) -> Finder:
    return _find_imported if pool is None else partial(_find_in, pool)


def _find_in(pool: Any, full_name: str) -> Message | None:
    try:
        descriptor = pool.FindMessageTypeByName(full_name)
    except KeyError:
        return None
    message: Message = message_class(descriptor)()
    return message


def _find_imported(full_name: str) -> Message | None:
    """A bundled class comes last, since it may have fewer fields than the upstream class of its name."""
    classes = _schemas.classes_named(full_name)
    for cls in classes:
        if not cls.__module__.startswith("tensorwire."):
            return cls()
    pools = sys.modules.get("google.protobuf.descriptor_pool")
    if pools and (message := _find_in(pools.Default(), full_name)) is not None:
        return message
    if not classes:
        # An `Any` often holds one of these, though nothing has needed its module.
        if full_name.startswith("google.protobuf."):
            for stem in _WELL_KNOWN.split():
                import_module(f"tensorwire.protobuf.{stem}_pb2")
        _schemas.import_tfserving_if_used()
    return next((cls() for cls in _schemas.classes_named(full_name)), None)
