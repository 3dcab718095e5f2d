"""One worker process, as its parent sees it."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._native.rpc import Pipe
from .exceptions import unpack_failure
from .link import TRIM, Link, died

if TYPE_CHECKING:
    from .listener import Listener

# Only the pages that are used take memory. What does not fit goes through the socket.
_SHARED_BYTES = 256 << 20

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__package__}.worker import spawn_main; spawn_main()"


class NeverSent(ChildProcessError):
    """The process had died before the call, so another can take it."""


class WorkerProcess:
    """`call` runs a method of the worker's object on its main thread, for whoever has leased the process.

    `tell` and `ask` reach that object at any time. The worker's own go to `listener`, with this as first argument.
    """

    def __init__(self, listener: "Listener", env: Mapping[str, str]) -> None:
        self._listener = listener
        with contextlib.ExitStack() as theirs:
            pipes, ends = zip(*[_open_pipe(theirs) for _ in range(4)], strict=True)
            self._process = _spawn(ends, env)
        self.pid, self._pipes = self._process.pid, pipes
        self._calls, self._replies, incoming, self._outgoing = pipes
        self._link = Link(incoming, self._outgoing, is_queued=True)
        self.tell, self.ask = self._link.tell, self._link.ask
        self.leases, self.was_leased = 0, False
        self.is_ending = threading.Event()
        self._threads = [
            threading.Thread(target=target, name="tensorwire link", daemon=True)
            for target in (self._watch, self._listen)
        ]
        for thread in self._threads:
            thread.start()

    def call(self, name: str, *arguments: object) -> Any:
        """Neither side hands this to another thread, so it costs two wake-ups."""
        try:
            self._calls.send((name, arguments))
        except EOFError:
            self.kill()
            raise NeverSent("the worker process has died") from None
        try:
            told, failure, result = self._replies.receive()
        except BaseException as error:
            self.kill()  # Its reply would answer the next call.
            raise died() if isinstance(error, EOFError) else error from None
        self._link.wait_to_hear(told)
        if failure:
            raise unpack_failure(failure)
        return result

    def trim(self) -> None:
        self._calls.trim()
        self._outgoing.trim()
        self.tell(TRIM)

    def retire(self) -> None:
        """It closes its object, and exits."""
        self.is_ending.set()
        self._calls.cut()

    def kill(self) -> None:
        self.is_ending.set()
        self._process.kill()

    def reap(self, seconds: float) -> int:
        """Give it that long to exit, and return its status."""
        self._threads[0].join(seconds)
        self.kill()
        for thread in self._threads:
            thread.join()
        for pipe in self._pipes:
            pipe.release_memory()
        self._listener.exited(self)
        return self._process.returncode

    def _watch(self) -> None:
        self._process.wait()
        self.is_ending.set()
        for pipe in self._pipes:
            pipe.cut()

    def _listen(self) -> None:
        try:
            # `_watch` may learn of a death only after a failed call's successor has chosen this worker.
            self._link.listen(self._dispatch, self.is_ending.set)
        except BaseException:
            self.kill()
            raise

    def _dispatch(self, name: str, *arguments: object) -> Any:
        return getattr(self._listener, name)(self, *arguments)


def _open_pipe(theirs: contextlib.ExitStack) -> tuple[Pipe, tuple[int, int | None]]:
    """Our end, and the descriptors of the other. Each direction has a socket: on a shared one, reads wake writers."""
    ours, end = socket.socketpair()
    theirs.enter_context(ours)
    theirs.enter_context(end)
    if (memory := Pipe.new_memory(_SHARED_BYTES)) is not None:
        theirs.callback(os.close, memory)
    return Pipe(ours, memory), (end.fileno(), memory)


def _spawn(ends: tuple[tuple[int, int | None], ...], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """Not with multiprocessing, which would run the user's script again even where the handler is not in it."""
    descriptors = [descriptor for end in ends for descriptor in end if descriptor is not None]
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    paths = [os.path.abspath(path) for path in sys.path]
    command = [sys.executable, *flags, "-c", _PROGRAM, repr(ends), *paths]
    if sys.platform == "win32":
        for handle in descriptors:
            os.set_handle_inheritable(handle, True)
        handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": descriptors})
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, startupinfo=handles)
    return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, pass_fds=descriptors)
