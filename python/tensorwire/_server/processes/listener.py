"""What the parent does for the handlers in its worker processes."""

import asyncio
import contextvars
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..._errors import RpcError, StatusCode
from ..call import Call
from . import server_names
from .host import Arrays
from .process import WorkerProcess

if TYPE_CHECKING:
    from ..._client.results import Outputs
    from ..server import Server


class Listener:
    """Its methods run on the link thread of the process that asks."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self.calls: dict[int | None, tuple[Call | None, contextvars.Context]] = {}
        """Those that are open. An inner call inherits from the context."""
        self.receivers: dict[int, Callable[[tuple[Arrays, Future[None]]], None]] = {}
        self._streams: dict[WorkerProcess, dict[int, tuple[Server, AsyncGenerator[Outputs]]]] = {}

    def open(self, call: Call | None) -> int:
        self.calls[call_id := next(self._ids)] = call, contextvars.copy_context()
        return call_id

    def is_cancelled(self, process: WorkerProcess, call_id: int, index: int) -> bool:
        """A handler may keep its `Call`. One that has ended counts as cancelled."""
        call, _ = self.calls.get(call_id, (None, None))
        return call is None or call._callers[index].is_cancelled()

    def set_reply_headers(self, process: WorkerProcess, call_id: int, index: int, headers: Any) -> None:
        call, _ = self.calls.get(call_id, (None, None))
        if call:
            call._callers[index].set_reply_headers(headers)

    def reply(self, process: WorkerProcess, call_id: int, outputs: Arrays) -> Future[None]:
        """From an async handler. The result is set when the next may come."""
        taken = Future[None]()
        if receive := self.receivers.get(call_id):
            receive((outputs, taken))
        return taken

    def predict(self, process: WorkerProcess, call_id: int | None, *request: Any) -> Future[Any]:
        names, inputs, options = request
        server = server_names.find(names)
        return self._context(call_id).run(_relay, server, lambda: server.predict_async(inputs, **options))

    def open_stream(self, process: WorkerProcess, id: int, call_id: int | None, *request: Any) -> Future[Any]:
        names, inputs, options = request
        server = server_names.find(names)
        replies = self._context(call_id).run(lambda: server.stream_async(inputs, **options))
        self._streams.setdefault(process, {})[id] = server, replies
        return self.next_reply(process, id)

    def next_reply(self, process: WorkerProcess, id: int) -> Future[Any]:
        server, replies = self._streams[process][id]
        return _relay(server, lambda: anext(replies, None))

    def close_stream(self, process: WorkerProcess, id: int) -> None:
        """Freeing the generator cancels its call."""
        self._streams.get(process, {}).pop(id, None)

    def exited(self, process: WorkerProcess) -> None:
        self._streams.pop(process, None)

    def _context(self, call_id: int | None) -> contextvars.Context:
        _, context = self.calls.get(call_id, (None, contextvars.Context()))
        return context.copy()


def _relay(server: "Server", start: Callable[[], Awaitable["Outputs | None"]]) -> Future[Any]:
    """Await a reply on an event loop that no handler can hold up."""

    async def reply() -> tuple[Arrays, dict[str, Any]] | None:
        outputs = await start()
        return None if outputs is None else (dict(outputs), vars(outputs))

    if not (running := server._lifecycle.running):
        raise RpcError(StatusCode.UNAVAILABLE, "the server is not running")
    return asyncio.run_coroutine_threadsafe(reply(), running.workers.relay_loop().loop)
