"""A worker process: builds one object, and runs the methods of it that its parent calls."""

import ast
import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

from ..._native.rpc import Pipe
from .. import classes
from ..signals import caught
from . import current, logs, pickling
from .exceptions import pack_failure
from .link import TRIM, Link
from .user_files import user_modules

_PR_SET_PDEATHSIG = 1
_EXIT_HOOK_SECONDS = 3


def spawn_main() -> None:
    if sys.platform == "linux":
        # The kernel needs no GIL to end us with the parent, and a busy handler may never give that up.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    worker = _Worker(*[_open_pipe(*end) for end in ast.literal_eval(sys.argv[1])])
    # A terminal or a service manager signals the whole group, but draining is the parent's job. The signals are
    # caught, not ignored, since every program that a handler starts would ignore them too.
    with caught(signal.SIGINT, lambda *_: None), caught(signal.SIGTERM, lambda *_: None):
        worker.run()
    # The handler's own threads could keep the process alive.
    timer = threading.Timer(_EXIT_HOOK_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def _open_pipe(descriptor: int, memory: int | None) -> Pipe:
    end = socket.socket(fileno=descriptor)
    end.set_inheritable(False)
    pipe = Pipe(end, memory)
    if memory is not None:
        os.close(memory)
    return pipe


class _Worker:
    def __init__(self, calls: Pipe, replies: Pipe, outgoing: Pipe, incoming: Pipe) -> None:
        self._calls, self._replies, self._outgoing = calls, replies, outgoing
        self._link = current.link = Link(incoming, outgoing, is_queued=False)
        self._target: Any = self
        """Until `load` has built the object."""

    def run(self) -> None:
        threading.Thread(target=self._listen, name="tensorwire link", daemon=True).start()
        with contextlib.suppress(EOFError):
            while True:
                self._answer(*self._calls.receive())
        classes.close(self._target)

    def _answer(self, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = getattr(self._target, name)(*arguments)
            self._replies.send((self._link.told, None, result))
        except BaseException as error:
            self._replies.send((self._link.told, pack_failure(error), None))

    def load(self, factory: pickling.Pickled, worker: int, log_level: int) -> tuple[Any, list[Path]]:
        build = pickling.loads(factory)
        logs.configure(log_level)  # Unless the user's module has just set up logging.
        self._target = build(worker)
        return self._target.describe(), user_modules()

    def _listen(self) -> None:
        try:
            self._link.listen(self._dispatch)
        finally:
            os._exit(1)  # The parent has gone.

    def _dispatch(self, name: str, *arguments: object) -> Any:
        if name != TRIM:
            return getattr(self._target, name)(*arguments)
        self._replies.trim()
        self._outgoing.trim()
