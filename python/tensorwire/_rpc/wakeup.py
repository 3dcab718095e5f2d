"""Wakes an event loop or a thread when native calls end, with no thread taking the GIL for it."""

import asyncio
import itertools
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any

from .._native.rpc import LocalCall, Pending, Waker, Wakeups


def open_wakeups() -> tuple[socket.socket, Wakeups]:
    """Once `take_woken` has given nothing, the socket becomes readable when it has news."""
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    return reader, Wakeups(writer)


class Wakeup:
    """Awaits native calls, on one event loop at a time. A task listens on the socket while any is awaited."""

    def __init__(self) -> None:
        self._socket, self._wakeups = open_wakeups()
        weakref.finalize(self, self._socket.close)
        self._tickets = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._listener: asyncio.Task[None] | None = None

    async def result(self, start: Callable[..., Pending | LocalCall], *arguments: object) -> Any:
        """The next result of the call that `start` gives. If this is cancelled, so is the call."""
        loop = asyncio.get_running_loop()
        if self._listener and (other := self._listener.get_loop()) is not loop:
            if not (other.is_closed() or self._listener.done()):
                raise RuntimeError("this client is in use on another event loop; make one for each")
            self._listener, self._waiting = None, {}
        pending, waker = start(*arguments), self._wakeups.waker(ticket := next(self._tickets))
        try:
            while (result := pending.poll(waker)) is NotImplemented:
                woken = self._waiting[ticket] = loop.create_future()
                if not self._listener or self._listener.done():
                    self._listener = loop.create_task(self._listen())
                await woken
        except BaseException:
            pending.cancel()
            if self._waiting.pop(ticket, None) and not self._waiting and self._listener:
                self._listener.cancel()
                self._listener, self._waiting = None, {}
            raise
        return result

    async def _listen(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                for ticket in (tickets := self._wakeups.take_woken()):
                    if (woken := waiting.pop(ticket, None)) and not woken.done():
                        woken.set_result(None)
                if tickets:
                    # More may end while those tasks run, and a wait on the socket costs several system calls.
                    await asyncio.sleep(0)
                else:
                    await asyncio.get_running_loop().sock_recv(self._socket, 4096)
        finally:
            while waiting:
                waiting.popitem()[1].cancel()


class Watcher:
    """Calls back when native calls end. Its thread runs while any is watched."""

    def __init__(self) -> None:
        self._socket, self._wakeups = open_wakeups()
        self._socket.settimeout(None)
        weakref.finalize(self, self._socket.close)
        self._tickets, self._lock, self._has_thread = itertools.count(), threading.Lock(), False
        self._watched: dict[int, tuple[Pending, Waker, Callable[[], None]]] = {}

    def call_when_done(self, pending: Pending, callback: Callable[[], None]) -> bool:
        """Says False, and never calls back, if it is done already."""
        with self._lock:
            waker = self._wakeups.waker(ticket := next(self._tickets))
            if pending.poll(waker) is not NotImplemented:
                return False
            self._watched[ticket] = pending, waker, callback
            if not self._has_thread:
                threading.Thread(target=self._run, name="tensorwire callbacks", daemon=True).start()
                self._has_thread = True
            return True

    def _run(self) -> None:
        while True:
            with self._lock:
                self._has_thread = bool(self._watched)
                if not self._has_thread:
                    return
                woken = self._wakeups.take_woken()
                due = [self._watched.pop(ticket)[2] for ticket in sorted(set(woken)) if self._is_done(ticket)]
            while due:
                due.pop(0)()
            if not woken:
                self._socket.recv(4096)

    def _is_done(self, ticket: int) -> bool:
        watched = self._watched.get(ticket)
        return watched is not None and watched[0].poll(watched[1]) is not NotImplemented
