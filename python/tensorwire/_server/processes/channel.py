"""The socket between the server and one worker process, and the messages on it."""

import contextlib
import pickle
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..handlers import Handler


class Job(NamedTuple):
    """The first message to a worker."""

    load: Callable[[], Handler]
    log_level: int


class Ready(NamedTuple):
    """A worker's answer once it has loaded the handler. If that fails, it sends an exception instead."""

    declarations: dict[str, Any]
    """The attributes of a `Described`."""
    wants_call: bool
    is_streaming: bool
    user_modules: list[Path]

    def declares_the_same(self, other: "Ready") -> bool:
        return self._replace(user_modules=other.user_modules) == other


class HandlerFailed(Exception):
    """Holds the traceback from a worker."""


class Channel:
    """Raises EOFError once the other side has gone."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._reader = end, end.makefile("rb")
        self.is_cut = threading.Event()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            self._socket.sendall(data)
        except OSError:
            raise EOFError from None

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (OSError, pickle.UnpicklingError):
            raise EOFError from None

    def cut(self) -> None:
        """End every wait on both sides. Closing would not do: a child that the worker forked may hold its end open."""
        self.is_cut.set()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._reader.close()
        self._socket.close()
