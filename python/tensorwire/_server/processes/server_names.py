"""How a worker process names one of its parent's servers: by id if it was sent there, or else as a module's global."""

import sys
import weakref
from typing import Any, TypeGuard

from ..server import Server

Names = int | list[tuple[str, str]]

_sent: weakref.WeakValueDictionary[int, Server] = weakref.WeakValueDictionary()


def send(server: Server) -> int:
    _sent[id(server)] = server
    return id(server)


def stand_in(server_id: int) -> Server:
    from .inner_calls import CallsToParent

    server = Server()
    server._local = CallsToParent(server_id)
    return server


def in_script() -> dict[str, int]:
    """A worker does not run what is under the script's main guard, where these may have been made."""
    return {name: send(value) for name, value in _globals_of(sys.modules["__main__"]).items() if is_server(value)}


def names_of(server: Server) -> Names:
    return [
        (module, name)
        for module, entry in sys.modules.copy().items()
        for name, value in _globals_of(entry).items()
        if value is server
    ]


def find(names: Names) -> Server:
    if isinstance(names, int):
        return _sent[names]
    for module, name in names:
        if is_server(found := _globals_of(sys.modules.get(module)).get(name)):
            return found
    raise RuntimeError(
        "a worker process cannot tell which of its parent's servers this is. Keep the Server in a module's global "
        "variable, or pass it to the handler with functools.partial"
    )


def _globals_of(module: object) -> dict[str, Any]:
    """Plain attribute access would make a lazy module import itself."""
    try:
        return dict(object.__getattribute__(module, "__dict__"))
    except AttributeError:
        return {}


def is_server(value: object) -> TypeGuard[Server]:
    """`isinstance` would ask a proxy object for its class."""
    return issubclass(type(value), Server)
