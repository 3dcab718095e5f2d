"""The threads that take batches from a model's queue and run its handler."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._native.rpc import Batch, Queue
from .call import describe
from .failures import fail, logger
from .model import Model

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .event_loop import EventLoop

# A thread whose queue has ended needs a moment to notice, even when no grace is left.
_EXIT_SECONDS = 0.05
_STARVED_AFTER_SECONDS = 1.0
_SECONDS_BETWEEN_WARNINGS = 60.0


class Workers:
    """All workers of one running server. They are daemons, so a stuck handler cannot hold up an exit."""

    def __init__(self, owners_loop: "AbstractEventLoop | None" = None) -> None:
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._owners_loop = owners_loop
        self._loops: dict[str, EventLoop] = {}

    def serve(self, queue: Queue, model: Model) -> None:
        if model.is_async:
            self._loop("event loop").serve_model(queue, model)
        elif model.is_streaming:
            self.serve_on_demand(queue, model.name, model.concurrency, lambda batch: _stream(batch, model))
        else:
            for _ in range(model.concurrency):
                self._start(model.name, _work, queue, model)
        if model.is_streaming:
            arguments = (queue, model.name, model.concurrency)
            threading.Thread(target=_warn_of_starving, args=arguments, name="tensorwire watch", daemon=True).start()

    def servicer_loop(self) -> "EventLoop":
        return self._loop("owner's loop", self._owners_loop) if self._owners_loop else self._loop("event loop")

    def callback_loop(self) -> "EventLoop":
        """For the callbacks of sync servicers, which may block."""
        return self._loop("callbacks")

    def _loop(self, name: str, running: "AbstractEventLoop | None" = None) -> "EventLoop":
        from .event_loop import EventLoop  # asyncio is slow to import.

        with self._lock:
            if name not in self._loops:
                self._loops[name] = EventLoop(name, running)
            return self._loops[name]

    def serve_on_demand(self, queue: Queue, name: str, concurrency: int, run: Callable[[Batch], None]) -> None:
        """Keep one thread more than are busy, up to `concurrency`."""
        counts, lock = {"started": 1, "busy": 0}, threading.Lock()

        def work() -> None:
            for batch in queue:
                with lock:
                    counts["busy"] += 1
                    needs_spare = counts["busy"] == counts["started"] < concurrency
                    counts["started"] += needs_spare
                if needs_spare:
                    with contextlib.suppress(RuntimeError):  # The system has no more threads.
                        self._start(name, work)
                run(batch)
                with lock:
                    counts["busy"] -= 1

        self._start(name, work)

    def _start(self, name: str, target: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, name=f"tensorwire {name!a}", daemon=True)
        thread.start()
        with self._lock:
            self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]

    def join(self, deadline: float) -> None:
        """Wait for the threads to end, which they do once their queues have."""
        with self._lock:
            threads = [*self._threads, *filter(None, [loop.stop() for loop in self._loops.values()])]
        deadline = max(deadline, time.monotonic() + _EXIT_SECONDS)
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))


def _work(queue: Queue, model: Model) -> None:
    handler: Any = model.handler
    for batch in queue:
        try:
            if (inputs := batch.start()) is None:
                continue
            # The outputs get no name here: `finish` skips its copy if it holds their only reference.
            if model.wants_call:
                batch.finish(handler(inputs, describe(batch, model.name, model.version)))
            else:
                batch.finish(handler(inputs))
        except BaseException as error:
            fail(batch, model, error)
        inputs = None


def _stream(batch: Batch, model: Model) -> None:
    handler: Any = model.handler
    try:
        if (inputs := batch.start()) is None:
            return
        replies = handler(inputs, describe(batch, model.name, model.version)) if model.wants_call else handler(inputs)
        send, wait_for_reader = batch.send, batch.wait_for_reader
        with contextlib.closing(replies):
            for outputs in replies:
                send(outputs)
                if not wait_for_reader():
                    break
        batch.end()
    except BaseException as error:
        fail(batch, model, error)


def _warn_of_starving(queue: Queue, name: str, workers: int) -> None:
    next_warning = 0.0
    while (waited := queue.longest_wait()) is not None:
        if waited >= _STARVED_AFTER_SECONDS and time.monotonic() >= next_warning:
            next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning("calls to model %a wait: open streams hold all its %d workers", name, workers)
        time.sleep(_STARVED_AFTER_SECONDS / 4)
