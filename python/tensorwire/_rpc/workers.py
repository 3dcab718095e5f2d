"""The threads that take batches from a model's queue and run its handler."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from .._errors import RpcError, StatusCode
from .._native.rpc import Batch, Queue
from .call import describe
from .model import Model, is_async

logger = logging.getLogger("tensorwire")

_ASYNC_CALLS_AT_ONCE = 256
# A thread whose queue has ended needs a moment to notice, even when no grace is left.
_EXIT_SECONDS = 0.05


class Workers:
    """All workers of one running server. They are daemons, so a stuck handler cannot hold up an exit."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._loop: _Loop | None = None

    def serve(self, queue: Queue, model: Model) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if is_async(model.handler):
            self._loop = self._loop or _Loop()
            # Batches only form while calls have to wait.
            at_once = model.workers or (1 if model.max_batch_size else _ASYNC_CALLS_AT_ONCE)
            self._start(model, self._loop.feed, queue, model, at_once)
        else:
            for _ in range(model.workers or 1):
                self._start(model, _work, queue, model)

    def _start(self, model: Model, target: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, name=f"tensorwire {model.name!a}", daemon=True)
        thread.start()
        self._threads.append(thread)

    def join(self, deadline: float) -> None:
        """Wait for the threads to end, which they do once their queues have."""
        threads = [*self._threads, self._loop.stop()] if self._loop else self._threads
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
            _fail(batch, model, error)
        inputs = None


async def _work_async(batch: Batch, model: Model) -> None:
    handler: Any = model.handler
    try:
        if (inputs := batch.start()) is None:
            return
        if model.wants_call:
            batch.finish(await handler(inputs, describe(batch, model.name, model.version)))
        else:
            batch.finish(await handler(inputs))
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling() and isinstance(error, asyncio.CancelledError):
            raise
        _fail(batch, model, error)


def _fail(batch: Batch, model: Model, error: BaseException) -> None:
    if isinstance(error, RpcError):
        batch.fail(error.code, error.message.encode(errors="backslashreplace").decode())
    elif batch.fail(StatusCode.INTERNAL, "the handler failed; the server's log has the details"):
        logger.error("the handler of model %a failed", model.name, exc_info=error)


class _Loop:
    """The event loop on which all async handlers of a server run."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopped = self._loop.create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="tensorwire event loop", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_until_complete(self._stopped)

    def feed(self, queue: Queue, model: Model, at_once: int) -> None:
        free = threading.Semaphore(at_once)

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            free.release()

        def start(batch: Batch) -> None:
            task = self._loop.create_task(_work_async(batch, model))
            self._tasks.add(task)
            task.add_done_callback(finished)

        while not self._stopped.done():
            if not free.acquire(timeout=1):
                continue
            if (batch := next(queue, None)) is None:
                return
            try:
                self._loop.call_soon_threadsafe(start, batch)
            except RuntimeError:  # The server has stopped.
                return

    def stop(self) -> threading.Thread:
        """Cancel the handlers that still run."""
        self._loop.call_soon_threadsafe(self._stopped.set_result, None)
        return self._thread
