"""What a server holds from its start to its stop."""

import math
import os
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._native import rpc
from . import control
from .diagnostics import LogForwarder
from .listener import Listener
from .model import Model
from .workers import Workers

if TYPE_CHECKING:
    from .servicers.handlers import Handlers
    from .servicers.lanes import Lanes

# How soon Ctrl-C interrupts a wait in native code.
_POLL_SECONDS = 0.1


@dataclass
class Running:
    native: rpc.Server
    workers: Workers
    listeners: list[Listener] = field(default_factory=list)
    log: LogForwarder = field(default_factory=LogForwarder)
    lanes: "Lanes | None" = None
    deadline: float = math.inf
    """When a stop gives up the calls under way. The shortest grace holds."""
    stopping: threading.Lock = field(default_factory=threading.Lock)
    stopped: threading.Event = field(default_factory=threading.Event)
    pid: int = field(default_factory=os.getpid)

    def serve(self, model: Model) -> None:
        self.workers.serve(self.native.add_model(model), model)

    def serve_control_calls(self, repository: control.Repository | None, uploads: control.Uploads | None) -> None:
        if repository:
            self.workers.start("repository index", control.answer, self.native.index_calls(), repository)
        if repository and repository.allows_control:
            self.workers.start("repository control", control.answer, self.native.load_calls(), repository)
        if uploads:
            self.workers.start("uploads", control.answer, self.native.upload_calls(), uploads)

    def serve_servicers(self, handlers: "Handlers", threads: int) -> None:
        from .servicers.lanes import Lanes

        self.lanes = self.lanes or Lanes(handlers, self.native, self.workers, threads)
        self.lanes.update()

    def wait_until_stopped(self) -> None:
        while not self.stopped.wait(_POLL_SECONDS):
            pass

    def drain(self) -> None:
        while not self.native.drain(min(max(0, self.deadline - time.monotonic()), _POLL_SECONDS)):
            if time.monotonic() >= self.deadline:
                break

    def close(self) -> None:
        self.native.close()
        for listener in self.listeners:
            listener.close()
        self.log.stop()
