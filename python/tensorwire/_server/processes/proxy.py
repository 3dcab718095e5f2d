"""The handler that the server is given for a pool of worker processes.

Only the user's handler moves to them. The port, the queue, batching and the metrics stay in the parent, so the
calls of one connection spread over all workers, and a worker's death loses no count.
"""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ..._native.rpc import Health, Queue
from ..call import Call
from ..declarations import Recipe
from ..groups import Traits, WorkerGroup
from ..handlers import Handler
from ..model import Model
from ..threads import Threads
from ..workers import Workers
from .host import Arrays, host
from .listener import Listener
from .pool import Pool
from .remote_call import pack_context

_RESTART_POLL_SECONDS = 0.05


class Processes(WorkerGroup):
    health: Health

    def __init__(self, handler: Handler | Recipe, count: int, *, strict: bool) -> None:
        self._factory, self.count = functools.partial(host, handler, strict), count
        self._files = handler.files if isinstance(handler, Recipe) else tuple
        self.health = Health()

    def start(self) -> "_Crew":
        listener = Listener()
        pool = Pool(self._factory, self.count, listener, self._files, health=self.health)
        traits: Traits = pool.start()
        vars(self).update(traits._asdict())
        return _Crew(pool, listener, traits, 1 if traits.is_async else self.count)


class _Crew:
    """A thread for each process, or one event loop for all. The last to end closes the pool."""

    def __init__(self, pool: Pool, listener: Listener, traits: Traits, threads: int) -> None:
        self._pool, self._threads = pool, Threads("processes", traits.is_async)
        self._ended, self._count = itertools.count(1), threads
        proxy = _PROXIES[traits.is_async, traits.is_streaming]
        for _ in range(threads):
            self._threads.add(lambda: proxy(pool, listener, self._on_thread_end))

    def serve(self, queue: Queue, model: Model, workers: Workers) -> None:
        self._threads.serve(queue, model, workers)

    def close(self) -> None:
        self._pool.close()
        self._threads.close()

    def _on_thread_end(self) -> None:
        if next(self._ended) == self._count:
            self._pool.close()


class _Proxy:
    def __init__(self, pool: Pool, listener: Listener, close: Any) -> None:
        self._pool, self._listener, self.close = pool, listener, close


class _Unary(_Proxy):
    def __call__(self, inputs: Arrays, call: Call | None = None) -> Any:
        call_id = self._listener.open(call)
        try:
            return self._pool.call("run", call_id, inputs, pack_context(call))
        finally:
            del self._listener.calls[call_id]


class _Streaming(_Proxy):
    def __call__(self, inputs: Arrays, call: Call | None = None) -> Iterator[Arrays]:
        call_id = self._listener.open(call)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._listener.calls.pop, call_id)
            process, _ = self._pool.begin("open_stream", call_id, inputs, pack_context(call))
            cleanup.callback(self._pool.give_back, process)
            try:
                while (outputs := process.call("next_reply")) is not None:
                    yield outputs
            finally:
                if not process.is_ending.is_set():
                    process.call("close_stream")


class _AsyncProxy(_Proxy):
    @contextlib.asynccontextmanager
    async def _running(
        self, method: str, inputs: Arrays, call: Call | None, receive: Any
    ) -> AsyncIterator[Future[Any]]:
        """Start the call in the least busy process. Leaving the block cancels it."""
        while not (process := self._pool.share()):
            await asyncio.sleep(_RESTART_POLL_SECONDS)
        self._listener.receivers[call_id := self._listener.open(call)] = receive
        result = process.ask(method, call_id, inputs, pack_context(call))
        try:
            yield result
        finally:
            result.cancel()
            del self._listener.calls[call_id], self._listener.receivers[call_id]
            self._pool.give_back(process)


class _AsyncUnary(_AsyncProxy):
    async def __call__(self, inputs: Arrays, call: Call | None = None) -> Arrays:
        replies: list[tuple[Arrays, object]] = []
        async with self._running("run", inputs, call, replies.append) as result:
            await asyncio.wrap_future(result)
        return replies.pop()[0]


class _AsyncStreaming(_AsyncProxy):
    async def __call__(self, inputs: Arrays, call: Call | None = None) -> AsyncIterator[Arrays]:
        replies = asyncio.Queue[tuple[Arrays, Future[None]] | None]()
        loop = asyncio.get_running_loop()

        def receive(reply: tuple[Arrays, Future[None]] | None) -> None:
            loop.call_soon_threadsafe(replies.put_nowait, reply)

        async with self._running("stream", inputs, call, receive) as result:
            result.add_done_callback(lambda _: receive(None))
            while reply := await replies.get():
                outputs, taken = reply
                yield outputs
                with contextlib.suppress(InvalidStateError):  # The process has died.
                    taken.set_result(None)
            result.result()


_PROXIES = {
    (False, False): _Unary,
    (False, True): _Streaming,
    (True, False): _AsyncUnary,
    (True, True): _AsyncStreaming,
}
