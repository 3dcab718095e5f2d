"""What the native runtime calls for the uncommon cases: other runtimes, other buffers, errors."""

import warnings
from functools import cache
from importlib import import_module
from typing import Any

from . import _exceptions
from ._message import full_name_of


def exception(kind: str, text: str) -> Exception:
    """Return a DecodeError or an EncodeError. Pickles of those name this function."""
    return _exception_class(kind)(text)


@cache
def _exception_class(kind: str) -> type[Exception]:
    """Both tensorwire's exception and, where protobuf is installed, Google's."""
    ours: type[Exception] = getattr(_exceptions, kind)
    try:
        googles = getattr(import_module("google.protobuf.message"), kind)
    except ImportError:
        return ours
    namespace = {"__module__": "tensorwire", "__reduce__": lambda self: (exception, (kind, str(self)))}
    return type(kind, (ours, googles), namespace)


def serialize_if_named(value: Any, full_name: str) -> bytes | None:
    return value.SerializePartialToString() if full_name_of(type(value)) == full_name else None


def link_extensions(cls: Any) -> None:
    cls._describer.link_extensions(cls)


def copy_buffer(value: Any) -> bytes | None:
    """Return the bytes of a buffer in row-major order, or None if `value` is not one."""
    try:
        view = memoryview(value)
    except TypeError:
        return None
    with view:
        # numpy exports its scalars and the addresses in an object array, and neither is meant as bytes.
        is_scalar = not isinstance(value, bytes) and type(value).__module__ == "numpy" and _is_numpy_scalar(value)
        return None if is_scalar or view.format == "O" else view.tobytes()


def _is_numpy_scalar(value: object) -> bool:
    return isinstance(value, import_module("numpy").generic)


def bool_as_integer(value: bool, field: str) -> int:
    """Protobuf 7 refuses what earlier releases took with a warning, so code fares as it did on Google's classes."""
    if _protobuf_major_version() >= 7:
        raise TypeError(f"{field} takes an int, not a boolean")
    warnings.warn(f"{field} takes an int; protobuf 7 refuses a boolean", DeprecationWarning, stacklevel=2)
    return int(value)


@cache
def _protobuf_major_version() -> int:
    try:
        return int(import_module("google.protobuf").__version__.partition(".")[0])
    except ImportError:
        return 0


def assign_native(message: Any, value: Any) -> bool:
    """Set a well-known type from its Python counterpart. Return False if it has none."""
    if not hasattr(message, "_internal_assign"):
        return False
    try:
        message._internal_assign(value)
    except ValueError:
        # A Struct also takes a dict in the ordinary sense, with its one field as the key.
        if not (isinstance(value, dict) and value.keys() == {"fields"}):
            raise
        message.Clear()
        return False
    return True


def compare_native(message: Any, other: object, wanted: bool) -> Any:
    counterpart = {"google.protobuf.Struct": dict, "google.protobuf.ListValue": list}.get(message._full_name)
    if counterpart and isinstance(other, counterpart) and hasattr(message, "_internal_compare"):
        return message._internal_compare(other) == wanted
    return NotImplemented
