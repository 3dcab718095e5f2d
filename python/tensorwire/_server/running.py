"""What a server holds from its start to its stop."""

import math
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from .._native import rpc
from . import control
from .diagnostics import LogForwarder
from .listener import Listener
from .model import Model
from .workers import Workers

if TYPE_CHECKING:
    from .asgi.running_apps import RunningApps
    from .servicers.handlers import Handlers
    from .servicers.lanes import Lanes
    from .tracing import Spans

# How soon Ctrl-C interrupts a wait in native code.
_POLL_SECONDS = 0.1


@dataclass
class Running:
    native: rpc.Server
    workers: Workers
    listeners: list[Listener] = field(default_factory=list)
    log: LogForwarder = field(default_factory=LogForwarder)
    lanes: "Lanes | None" = None
    spans: "Spans | None" = None
    apps: "RunningApps | None" = None
    deadline: float = math.inf
    """When a stop gives up the calls under way. The shortest grace holds."""
    stopping: threading.Lock = field(default_factory=threading.Lock)
    stopped: threading.Event = field(default_factory=threading.Event)
    pid: int = field(default_factory=os.getpid)

    def serve(self, model: Model) -> None:
        self.serve_queue(self.native.add_model(model), model)

    def serve_queue(self, queue: rpc.Queue, model: Model) -> None:
        if self.spans:
            queue.trace(self.spans.start_handler)
        self.workers.serve(queue, model)

    @cached_property
    def local_client(self) -> rpc.LocalClient:
        return self.native.local_client()

    def serve_repository(self, repository: control.Repository) -> None:
        self.workers.start("repository index", control.answer, self.native.index_calls(), repository)
        if repository.allows_control:
            self.workers.start("repository control", control.answer, self.native.load_calls(), repository)

    def serve_uploads(self, uploads: control.Uploads) -> None:
        self.workers.start("uploads", control.answer, self.native.upload_calls(), uploads)

    def serve_servicers(self, handlers: "Handlers", threads: int) -> None:
        from .servicers.lanes import Lanes

        self.lanes = self.lanes or Lanes(handlers, self.native, self.workers, threads)
        self.lanes.update()

    def listen(self, listeners: Iterable[Listener]) -> None:
        """No port takes a connection until all are bound."""
        for listener in listeners:
            self.listeners.append(listener)
        for listener in self.listeners:
            self.native.listen(listener.socket)

    def wait_until_stopped(self) -> None:
        while not self.stopped.wait(_POLL_SECONDS):
            pass

    def drain(self) -> None:
        if self.apps:
            # Their background tasks and their shutdown may still call models.
            self._drain_calls(ends_local_calls=False)
            self.apps.stop(lambda: self.deadline)
        self._drain_calls(ends_local_calls=True)

    def _drain_calls(self, ends_local_calls: bool) -> None:
        while not self.native.drain(min(max(0, self.deadline - time.monotonic()), _POLL_SECONDS), ends_local_calls):
            if time.monotonic() >= self.deadline:
                break

    def close(self) -> None:
        self.native.close()
        for listener in self.listeners:
            listener.close()
        self.log.stop()
