"""A server whose async methods run on the loop that starts it."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

from .._handlers import HandlerCallDetails, RpcMethodHandler
from .._options import OptionPairs
from .._server import BaseServer
from .._status import Compression


class ServerInterceptor(Protocol):
    """Like the sync one, with a `continuation` that is awaited."""

    async def intercept_service(
        self,
        continuation: Callable[[HandlerCallDetails], Awaitable[RpcMethodHandler | None]],
        handler_call_details: HandlerCallDetails,
    ) -> RpcMethodHandler | None: ...


class Server(BaseServer):
    async def start(self) -> None:
        """Serve, and return at once."""
        self._start(asyncio.get_running_loop())

    async def stop(self, grace: float | None) -> None:
        """Refuse new calls, and end those under way after `grace` seconds."""
        self._stop_in_background(grace)
        await self.wait_for_termination()

    async def wait_for_termination(self, timeout: float | None = None) -> bool:
        """Says whether the time ran out first."""
        stopped = asyncio.wrap_future(self._stopped_future)
        try:
            return not (await asyncio.wait([stopped], timeout=timeout))[0]
        finally:
            stopped.cancel()


def server(
    migration_thread_pool: concurrent.futures.Executor | None = None,
    handlers: Iterable[Any] | None = None,
    interceptors: Iterable[Any] | None = None,
    options: OptionPairs | None = None,
    maximum_concurrent_rpcs: int | None = None,
    compression: Compression | None = None,
) -> Server:
    """A server with no port and no method yet. The pool is for its sync methods."""
    return Server(migration_thread_pool, handlers, interceptors, options, maximum_concurrent_rpcs, compression)
