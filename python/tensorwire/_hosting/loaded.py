"""A model that is ready to serve."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from .._rpc.model import Handler, Signature


class Loaded(NamedTuple):
    handler: Handler
    signatures: Sequence[Signature]
    platform: str
    is_thread_safe: bool = False


def import_extra(name: str) -> ModuleType:
    """Import the package behind the extra of the same name."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"this model needs {name}: install it, or tensorwire's extra [{name}]") from None
