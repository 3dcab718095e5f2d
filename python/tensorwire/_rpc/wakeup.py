"""Wakes an event loop when native calls end, with no thread taking the GIL for it."""

import asyncio
import itertools
import socket
import weakref

from .._native.rpc import Waker, Wakeups


def open_wakeups() -> tuple[socket.socket, Wakeups]:
    """The socket becomes readable when `take_woken` has news."""
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    return reader, Wakeups(writer)


class Wakeup:
    """A task listens on a socket for as long as any call is awaited."""

    def __init__(self) -> None:
        self._ends: tuple[socket.socket, Wakeups] | None = None
        self._tickets = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._listener: asyncio.Task[None] | None = None

    def ticket(self) -> tuple[int, Waker]:
        """What to wait for, and what the native call wakes when it ends."""
        if self._listener and not self._listener.done():
            loop = self._listener.get_loop()
            if loop.is_closed():
                self._listener, self._waiting = None, {}
            elif loop is not asyncio.get_running_loop():
                raise RuntimeError("this client is in use on another event loop; make one for each")
        return (ticket := next(self._tickets)), self._open()[1].waker(ticket)

    async def wait(self, ticket: int) -> None:
        loop = asyncio.get_running_loop()
        ended = self._waiting[ticket] = loop.create_future()
        if not self._listener or self._listener.done():
            self._listener = loop.create_task(self._listen())
        await ended

    def _open(self) -> tuple[socket.socket, Wakeups]:
        if not self._ends:
            self._ends = open_wakeups()
            weakref.finalize(self, self._ends[0].close)
        return self._ends

    async def _listen(self) -> None:
        (reader, wakeups), waiting = self._open(), self._waiting
        try:
            while waiting:
                for ticket in wakeups.take_woken():
                    if (ended := waiting.pop(ticket, None)) and not ended.done():
                        ended.set_result(None)
                if waiting:
                    await asyncio.get_running_loop().sock_recv(reader, 4096)
        finally:
            while waiting:
                waiting.popitem()[1].cancel()
