"""What a server holds from its start to its stop."""

import os
import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._native import rpc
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
    stuck_timeout: float | None
    workers: Workers
    listeners: list[Listener] = field(default_factory=list)
    lanes: "Lanes | None" = None
    stopping: threading.Lock = field(default_factory=threading.Lock)
    stopped: threading.Event = field(default_factory=threading.Event)
    pid: int = field(default_factory=os.getpid)

    def serve(self, model: Model) -> None:
        self.workers.serve(self.native.add_model(model, self.stuck_timeout), model)

    def serve_servicers(self, handlers: "Handlers", threads: int) -> None:
        from .servicers.lanes import Lanes

        self.lanes = self.lanes or Lanes(handlers, self.native, self.workers, threads, self.stuck_timeout)
        self.lanes.update()

    def wait_until_stopped(self) -> None:
        while not self.stopped.wait(_POLL_SECONDS):
            pass

    def drain(self, deadline: float) -> None:
        while not self.native.drain(min(max(0, deadline - time.monotonic()), _POLL_SECONDS)):
            if time.monotonic() >= deadline:
                break

    def close(self) -> None:
        self.native.close()
        for listener in self.listeners:
            listener.close()
