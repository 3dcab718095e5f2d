"""The line between the server and one worker process, and what is said on it."""

import contextlib
import pickle
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from .._server.model import Described, Handler
from .provenance import Modules, Provenance


class Job(NamedTuple):
    """The first message to a worker."""

    load: Callable[[], Handler]
    records_provenance: bool
    log_level: int


class Ready(NamedTuple):
    """A worker's answer to its job, unless that is an exception."""

    described: Described
    wants_call: bool
    is_streaming: bool
    provenance: Provenance


class HandlerFailed(Exception):
    """Holds the traceback from a worker."""


class Channel:
    """Raises EOFError once the other side has gone.

    Each message also brings what has been added to `modules`, since a handler may import during any call.
    """

    def __init__(self, end: socket.socket, modules: Modules) -> None:
        self._socket, self._reader = end, end.makefile("rb")
        self.modules, self._modules_sent = modules, 0

    def send(self, message: object) -> None:
        added = list(self.modules.items())[self._modules_sent :] if len(self.modules) > self._modules_sent else []
        data = pickle.dumps((added, message), pickle.HIGHEST_PROTOCOL)
        self._modules_sent += len(added)
        try:
            self._socket.sendall(data)
        except OSError:
            raise EOFError from None

    def receive(self) -> Any:
        try:
            added, message = pickle.load(self._reader)
        except (OSError, pickle.UnpicklingError):
            raise EOFError from None
        for name, module in added:
            self.modules.setdefault(name, module)
        return message

    def cut(self) -> None:
        """End every wait on this side. A process that the other side forked may hold its end open for ever."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._reader.close()
        self._socket.close()
