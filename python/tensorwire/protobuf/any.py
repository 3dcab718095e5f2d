"""Functions for `Any`, as in `google.protobuf.any`."""

import typing

from ..pb2._message import AnyMessage, full_name_of
from .any_pb2 import Any

__all__ = ["is_type", "pack", "type_name", "unpack", "unpack_as"]

_M = typing.TypeVar("_M", bound=AnyMessage)


def pack(msg: AnyMessage, type_url_prefix: str = "type.googleapis.com/", deterministic: bool | None = None) -> Any:
    """Return an `Any` that holds `msg`."""
    packed = Any()
    packed.Pack(msg, type_url_prefix, deterministic)
    return packed


def unpack(any_msg: Any, msg: AnyMessage) -> bool:
    """Fill `msg` and return True, if the `Any` holds its type."""
    return any_msg.Unpack(msg)


def unpack_as(any_msg: Any, message_type: type[_M]) -> _M:
    """Return the message in the `Any`, or raise TypeError if it has another type."""
    if any_msg.Unpack(message := message_type()):
        return message
    raise TypeError(f"the Any holds {any_msg.TypeName()!r}, not {full_name_of(message_type)}")


def type_name(any_msg: Any) -> str:
    """Return the full name of the type in the `Any`."""
    return any_msg.TypeName()


def is_type(any_msg: Any, des: typing.Any) -> bool:
    """Return whether the `Any` holds the type with this descriptor."""
    return any_msg.Is(des)
