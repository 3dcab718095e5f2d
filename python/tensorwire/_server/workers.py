"""The threads that take batches from a model's queue and run its handler."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING

from .._native.rpc import Batch, Queue
from .call import describe
from .failures import fail
from .groups import Crew, WorkerGroup
from .model import Model

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .event_loop import EventLoop

# A thread whose queue has ended needs a moment to notice, even when no grace is left.
_EXIT_SECONDS = 0.05


class Workers:
    """All workers of one running server. They are daemons, so a stuck handler cannot hold up an exit."""

    def __init__(self, owners_loop: "AbstractEventLoop | None" = None) -> None:
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._owners_loop = owners_loop
        self._loops: dict[str, EventLoop] = {}
        self._crews = weakref.WeakSet[Crew]()

    def serve(self, queue: Queue, model: Model) -> None:
        if isinstance(model.handler, WorkerGroup):
            crew = model.handler.serve(queue, model, self)
            with self._lock:
                self._crews.add(crew)
        elif model.is_async:
            self.handler_loop().serve_model(queue, model)
        elif model.is_streaming:
            self.serve_on_demand(queue, model.name, model.concurrency, lambda batch: _stream(batch, model))
        else:
            for _ in range(model.concurrency):
                self.start(model.name, work_until_end, queue, model)

    def handler_loop(self) -> "EventLoop":
        """For async handlers and mounted apps."""
        return self._loop("event loop")

    def servicer_loop(self) -> "EventLoop":
        return self._loop("owner's loop", self._owners_loop) if self._owners_loop else self.handler_loop()

    def callback_loop(self) -> "EventLoop":
        """For the callbacks of sync servicers, which may block."""
        return self._loop("callbacks")

    def event_loop_of(self, loop: "AbstractEventLoop") -> "EventLoop | None":
        """If it is one on which handlers run."""
        for events in list(self._loops.values()):
            if events.loop is loop:
                return events
        return None

    def relay_loop(self) -> "EventLoop":
        """For the calls that worker processes make."""
        return self._loop("inner calls")

    def _loop(self, name: str, running: "AbstractEventLoop | None" = None) -> "EventLoop":
        from .event_loop import EventLoop  # asyncio is slow to import.

        with self._lock:
            if name not in self._loops:
                self._loops[name] = EventLoop(name, running)
            return self._loops[name]

    def serve_on_demand(self, queue: Queue, name: str, concurrency: int, run: Callable[[Batch], None]) -> None:
        """Keep one thread more than are busy, up to `concurrency`."""
        self.start(name, _GrowingPool(self, queue, name, concurrency, run).work)

    def start(self, name: str, target: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, name=f"tensorwire {name!a}", daemon=True)
        thread.start()
        self.watch(thread)

    def watch(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]

    def join(self, deadline: Callable[[], float]) -> None:
        """Wait for the threads and the loops' tasks to end, which they do once their queues have."""
        with self._lock:
            for loop in self._loops.values():
                loop.stop()
            workers: set[threading.Thread | EventLoop] = {*self._threads, *self._loops.values()}
            crews = list(self._crews)
        earliest = time.monotonic() + _EXIT_SECONDS
        for worker in workers - {threading.current_thread()}:
            # Another `stop` may move the deadline.
            while worker.is_alive() and (left := max(earliest, deadline()) - time.monotonic()) > 0:
                worker.join(min(left, _EXIT_SECONDS))
        for crew in crews:
            crew.close()


class _GrowingPool:
    """Only its threads refer to it, so its handler is freed as soon as they end."""

    def __init__(self, workers: Workers, queue: Queue, name: str, limit: int, run: Callable[[Batch], None]) -> None:
        self._workers, self._queue, self._name, self._limit, self._run = workers, queue, name, limit, run
        self._started, self._busy, self._lock = 1, 0, threading.Lock()

    def work(self) -> None:
        for batch in self._queue:
            with self._lock:
                self._busy += 1
                needs_spare = self._busy == self._started < self._limit
                self._started += needs_spare
            if needs_spare:
                with contextlib.suppress(RuntimeError):  # The system has no more threads.
                    self._workers.start(self._name, self.work)
            copy_context().run(self._run, batch)
            with self._lock:
                self._busy -= 1


def work_until_end(queue: Queue, model: Model) -> None:
    """Run a sync handler on this thread alone. As in a task, the context variables that a call sets end with it."""
    answer = _stream if model.is_streaming else _answer
    for batch in queue:
        copy_context().run(answer, batch, model)


def _answer(batch: Batch, model: Model) -> None:
    try:
        if (inputs := batch.start()) is None:
            return
        # The outputs get no name here: `finish` skips its copy if it holds their only reference.
        if model.wants_call:
            batch.finish(model.run(inputs, describe(batch, model)))
        else:
            batch.finish(model.run(inputs))
    except BaseException as error:
        fail(batch, model.subject, error)


def _stream(batch: Batch, model: Model) -> None:
    handler = model.run
    try:
        if (inputs := batch.start()) is None:
            return
        replies = handler(inputs, describe(batch, model)) if model.wants_call else handler(inputs)
        send, wait_for_reader = batch.send, batch.wait_for_reader
        with contextlib.closing(replies):
            for outputs in replies:
                send(outputs)
                if not wait_for_reader():
                    break
        batch.end()
    except BaseException as error:
        fail(batch, model.subject, error)
