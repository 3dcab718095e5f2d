"""Gives each app its lifespan and its queue, on a running server, and ends them when it stops."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from ..._native import rpc
from ..workers import Workers
from .lifespan import Lifespan
from .request import Request
from .types import App

logger = logging.getLogger("tensorwire")

# Tasks are cheap, and a stream holds its own for as long as it is open.
_REQUESTS_AT_ONCE = 10_000
# An app may take this long to shut down, even when its requests have used up the grace.
_SHUTDOWN_SECONDS = 5.0
# For the cleanup of requests that were cancelled.
_CANCELLATION_SECONDS = 1.0
# How soon Ctrl-C, or a shorter grace, ends a wait.
_POLL_SECONDS = 0.05
# Under 2.4, Starlette would notice that a stream's client has gone only at its next piece.
_VERSIONS = {"version": "3.0", "spec_version": "2.3"}


class RunningApps:
    def __init__(self, native: rpc.Server, workers: Workers, apps: dict[str, App]) -> None:
        self._native, self._workers, self._first_apps = native, workers, apps
        self._lifespans: dict[int, Lifespan] = {}
        """By the app's id, since one may have several prefixes."""
        self._requests: set[asyncio.Task[Any] | None] = set()
        self._is_stopping = False
        self.prefixes: list[str] = []

    def start(self) -> None:
        for prefix, app in self._first_apps.items():
            self.serve(prefix, app)

    def serve(self, prefix: str, app: App) -> None:
        """Blocks until the app has started up."""
        name = prefix or "/"
        subject = f"the app at {name!r}"
        if self._is_on_loop():
            raise RuntimeError("mount waits for the app's startup, so it cannot run on the server's event loop")
        if id(app) not in self._lifespans and not self._is_stopping:
            self._lifespans[id(app)] = Lifespan(app, subject)
            try:
                self._wait(self._lifespans[id(app)].start_up(), lambda: not self._is_stopping)
            except Exception:
                del self._lifespans[id(app)]
                raise
        if self._is_stopping:
            return
        events, requests, state = self._workers.handler_loop(), self._requests, self._lifespans[id(app)].state
        common = {"type": "http", "asgi": _VERSIONS, "root_path": prefix}

        async def answer(batch: rpc.Batch) -> None:
            requests.add(task := asyncio.current_task())
            try:
                await Request(batch, events).run(app, common, state, subject)
            finally:
                requests.discard(task)

        queue = self._native.add_service_queue(name, _REQUESTS_AT_ONCE, False)
        events.serve(queue, _REQUESTS_AT_ONCE, answer)
        self._native.mount(prefix, queue)
        self.prefixes.append(name)
        if hidden := self._hidden_routes(prefix, app):
            logger.warning("built-in routes take %s, so %s never gets them", ", ".join(hidden), subject)

    def _hidden_routes(self, prefix: str, app: App) -> list[str]:
        """Starlette and FastAPI list their routes."""
        routes = getattr(app, "routes", None)
        return [
            f"{verb} {prefix}{route.path}"
            for route in (routes if isinstance(routes, list) else ())
            for verb in sorted(getattr(route, "methods", None) or ())
            if verb != "HEAD" and hasattr(route, "path") and self._native.is_built_in(verb, prefix + route.path)
        ]

    def stop(self, deadline: Callable[[], float]) -> None:
        """Wait for what requests do after their replies, such as background tasks, and then shut the apps down."""
        self._is_stopping = True
        if not self._lifespans or self._is_on_loop():
            return
        self._wait(self._until_idle(), lambda: time.monotonic() < deadline())
        soon = time.monotonic() + _CANCELLATION_SECONDS
        self._wait(self._until_idle(cancel=True), lambda: time.monotonic() < soon)
        earliest = time.monotonic() + _SHUTDOWN_SECONDS
        for lifespan in reversed(list(self._lifespans.values())):
            if not self._wait(lifespan.shut_down(), lambda: time.monotonic() < max(earliest, deadline())):
                logger.error("%s did not shut down in time", lifespan.subject)

    async def _until_idle(self, cancel: bool = False) -> None:
        while tasks := list(filter(None, self._requests)):
            for task in tasks if cancel else ():
                task.cancel()
            await asyncio.wait(tasks)

    def _wait(self, work: Coroutine[None, None, None], may_go_on: Callable[[], bool]) -> bool:
        """Run `work` on the apps' loop, and say whether it ended in time."""
        future = asyncio.run_coroutine_threadsafe(work, self._workers.handler_loop().loop)
        try:
            while not concurrent.futures.wait([future], _POLL_SECONDS).done:
                if not may_go_on():
                    return False
            future.result()
            return True
        finally:
            future.cancel()

    def _is_on_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._workers.handler_loop().loop
        except RuntimeError:
            return False
