"""Gives the methods of each service their queues and workers, on a running server."""

import asyncio
import contextvars
from functools import partial
from typing import NamedTuple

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
_KEPT_BLOCK_BYTES = 8 << 20


class _Lane(NamedTuple):
    key: str
    service: str
    concurrency: int
    is_probe: bool


class Lanes:
    def __init__(
        self, handlers: Handlers, native: rpc.Server, workers: Workers, threads: int, stuck_timeout: float | None
    ) -> None:
        self._handlers, self._native, self._workers = handlers, native, workers
        self._threads, self._stuck_timeout = threads, stuck_timeout
        self._lanes: dict[str, _Lane] = {}
        self._described: set[str] = set()
        # Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise the copies that
        # protobuf makes of a large message go to fresh pages in call after call.
        bytes(_KEPT_BLOCK_BYTES)

    def update(self) -> None:
        """Serve the handlers as they are now."""
        handlers = self._handlers
        for path, method in handlers.named.items():
            service = path[1:].rpartition("/")[0]
            if service not in self._described:
                self._described.add(service)
                self._native.describe_service(service, files_of(service))
            # Open Watch streams must not keep a Check waiting.
            lane = self._lane(path if service == _HEALTH else service, service, method.is_async)
            self._native.add_method(path, lane, method.streams_requests)
        if handlers.takes_any_path:
            self._native.add_method("", self._lane("", _UNNAMED, not handlers.has_sync_interceptors), True)

    def _lane(self, name: str, service: str, is_async: bool) -> _Lane:
        is_async = is_async or self._handlers.has_async_interceptors
        key = f"{'async' if is_async else 'sync'} servicer {name}"
        if key in self._lanes:
            return self._lanes[key]
        lane = _Lane(key, service, _ASYNC_CALLS_AT_ONCE if is_async else self._threads, service == _HEALTH)
        queue = self._native.add_lane(lane, self._stuck_timeout)
        if is_async:
            events = self._workers.servicer_loop()
            answer = partial(aio.answer, self._handlers, self._workers, asyncio.Semaphore(self._threads), events)
            events.serve(queue, lane.concurrency, answer)
        else:
            self._workers.serve_on_demand(queue, service, lane.concurrency, self._answer)
        return self._lanes.setdefault(key, lane)

    def _answer(self, batch: rpc.Batch) -> None:
        # No call sees the context variables that the one before it set.
        contextvars.Context().run(threaded.answer, self._handlers, self._workers, batch)
