"""A server's life cycle: start, readiness, drain and stop."""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .._native import rpc
from .listener import Listener
from .options import Endpoint, Options
from .processes import current
from .running import Running
from .signals import sigterm_as_interrupt
from .workers import Workers

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_EXIT_GRACE_SECONDS = 1.0
_CLOSING_SECONDS = 1.0


class Lifecycle:
    """It knows nothing of what is served: each part of a server adds itself with `on_start`."""

    def __init__(self, options: Options, endpoints: list[Endpoint]) -> None:
        self.options, self.endpoints = options, endpoints
        self.running: Running | None = None
        self.is_ready = True
        self.holds_calls = False
        """Whether calls wait while it is not ready."""
        self._start_hooks: list[Callable[[Running], None]] = []
        self._stopping: Running | None = None
        """Has closed, and waits for its handlers."""
        self._lock = threading.RLock()

    def on_start(self, hook: Callable[[Running], None]) -> None:
        """Call `hook` at each start, before the ports open; and now, if the server is running."""
        with self.locked() as running:
            if running:
                hook(running)
            self._start_hooks.append(hook)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Running | None]:
        """The server neither starts nor stops inside the block."""
        if self.is_inherited():
            raise RuntimeError("this server was inherited through fork; make a new one")
        with self._lock:
            yield self.running

    def is_inherited(self) -> bool:
        running = self.running
        return running is not None and running.pid != os.getpid()

    def set_ready(self, is_ready: bool) -> None:
        with self.locked() as running:
            self.is_ready = is_ready
            if running:
                running.native.set_loading(not is_ready)

    def addresses(self) -> list[str]:
        if not (running := self.running) or not running.listeners:
            raise RuntimeError("the server has no address, because it is not running")
        return [listener.address for listener in running.listeners]

    def start(self, loop: "AbstractEventLoop | None" = None) -> Running:
        """Async servicers run on `loop`, if it is given."""
        current.refuse_start()
        with self.locked() as running:
            if running:
                raise RuntimeError("the server is running already")
            running = self.running = Running(rpc.Server(self.options), Workers(loop))
            atexit.register(self._stop_at_exit)
            try:
                for hook in self._start_hooks:
                    hook(running)
            except BaseException:
                self.stop(0)
                raise
        try:
            # Not under the lock, since an app's lifespan may add models.
            if running.apps:
                running.apps.start()
            with self._lock:
                if not running.stopping.locked():
                    running.native.set_loading(not self.is_ready)
                    if self.holds_calls and not self.is_ready:
                        running.native.hold_calls()
                    running.listen(Listener(*endpoint) for endpoint in self.endpoints)
        except BaseException:
            self.stop(0)
            raise
        return running

    def stop(self, grace: float) -> None:
        with self.locked() as running:
            if not (running := running or self._stopping):
                return
            running.deadline = min(running.deadline, time.monotonic() + grace)
        if not running.stopping.acquire(blocking=False):
            running.stopped.wait(grace + _CLOSING_SECONDS)
            return
        try:
            running.drain()
        finally:
            with self._lock:
                self.running, self._stopping = None, running
                atexit.unregister(self._stop_at_exit)
                running.close()
            if sys.exception():
                running.deadline = 0
            running.workers.join(lambda: running.deadline)
            self._stopping = None
            running.stopped.set()

    def run(self, grace: float, on_listening: Callable[[], None]) -> None:
        """Start unless it has, and serve until a signal or `stop`."""
        with sigterm_as_interrupt(), contextlib.suppress(KeyboardInterrupt):
            try:
                with self.locked() as running:
                    pass
                running = running or self.start()
                if running.listeners:
                    on_listening()
                running.wait_until_stopped()
            finally:
                self.stop(grace)

    def _stop_at_exit(self) -> None:
        if not self.is_inherited():
            self.stop(_EXIT_GRACE_SECONDS)
