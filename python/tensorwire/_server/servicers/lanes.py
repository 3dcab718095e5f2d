"""Gives the methods of each service their queues and workers, on a running server."""

import asyncio
import contextvars
from functools import partial

from ..._native import rpc
from ..workers import Workers
from . import aio, threaded
from .descriptors import files_of
from .handlers import Handlers

_HEALTH = "grpc.health.v1.Health"
# The label, in metrics, of the calls to paths that no handler has named.
_UNNAMED = "other methods"
# Tasks are cheap, and a stream holds its own for as long as it is open.
_ASYNC_CALLS_AT_ONCE = 10_000


class Lanes:
    def __init__(self, handlers: Handlers, native: rpc.Server, workers: Workers, threads: int) -> None:
        self._handlers, self._native, self._workers, self._threads = handlers, native, workers, threads
        self._queues: dict[tuple[str, bool], rpc.Queue] = {}
        self._described: set[str] = set()

    def update(self) -> None:
        """Serve the handlers as they are now."""
        handlers = self._handlers
        for path, method in handlers.named.items():
            service = path[1:].rpartition("/")[0]
            if service not in self._described:
                self._described.add(service)
                self._native.describe_service(service, files_of(service))
            # Open Watch streams must not keep a Check waiting.
            queue = self._queue(path if service == _HEALTH else service, service, method.is_async)
            self._native.add_method(path, queue, service == _HEALTH, (method.streams_requests, method.streams_replies))
        if handlers.takes_any_path:
            queue = self._queue("", _UNNAMED, not handlers.has_sync_interceptors)
            self._native.add_method("", queue, False, (True, True))

    def _queue(self, name: str, service: str, is_async: bool) -> rpc.Queue:
        is_async = is_async or self._handlers.has_async_interceptors
        if self._handlers.hosting.shares_threads and service != _HEALTH:
            name = ""
        if queue := self._queues.get((name, is_async)):
            return queue
        concurrency = _ASYNC_CALLS_AT_ONCE if is_async else self._threads
        queue = self._queues[name, is_async] = self._native.add_service_queue(service, concurrency, service == _HEALTH)
        if is_async:
            events = self._workers.servicer_loop()
            answer = partial(aio.answer, self._handlers, self._workers, asyncio.Semaphore(self._threads), events)
            events.serve(queue, concurrency, answer)
        else:
            self._workers.serve_on_demand(queue, service, concurrency, self._answer)
        return queue

    def _answer(self, batch: rpc.Batch) -> None:
        # No call sees the context variables that the one before it set.
        work = partial(threaded.answer, self._handlers, self._workers, batch)
        contextvars.Context().run(self._handlers.hosting.through_executor(work))
