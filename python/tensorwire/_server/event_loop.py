"""An event loop on which async handlers run. It watches their queues itself."""

import asyncio
import contextlib
import contextvars
import itertools
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from .._native.rpc import Batch, Queue, Waker
from .._rpc.wakeup import open_wakeups
from .call import describe
from .failures import fail
from .model import Model

# A generator that never awaits gives the other tasks a turn after this many replies.
REPLIES_IN_A_ROW = 64


class EventLoop:
    def __init__(self, name: str, running: asyncio.AbstractEventLoop | None = None) -> None:
        """It has a thread of its own, unless it is given a loop that is `running`."""
        # Windows's default loop cannot watch a socket.
        self.loop = running or (asyncio.SelectorEventLoop() if sys.platform == "win32" else asyncio.new_event_loop())
        self.stopped = self.loop.create_future()
        self._socket, self._wakeups = open_wakeups()
        self._tickets = itertools.count()
        self._callbacks: dict[int, Callable[[], None]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self.loop.call_soon_threadsafe(self.loop.add_reader, self._socket, self._on_readable)
        self._thread = None if running else threading.Thread(target=self._run, name=f"tensorwire {name}", daemon=True)
        if self._thread:
            self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            while not self.stopped.done():
                # asyncio lets these end the loop, from any task. That task's own awaiter gets them too.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_until_complete(self.stopped)

    def _on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._socket.recv(4096)
        self._run_woken()

    def _run_woken(self) -> None:
        if tickets := self._wakeups.take_woken():
            try:
                for ticket in tickets:
                    if callback := self._callbacks.get(ticket):
                        callback()
            finally:
                self.loop.call_soon(self._run_woken)

    def add_waker(self, callback: Callable[[], None]) -> tuple[int, Waker]:
        """A waker that has `callback` called on the loop, and the ticket with which to remove it."""
        ticket = next(self._tickets)
        self._callbacks[ticket] = callback
        return ticket, self._wakeups.waker(ticket)

    def remove_waker(self, ticket: int) -> None:
        self._callbacks.pop(ticket, None)

    def serve_model(self, queue: Queue, model: Model) -> None:
        handler = model.run

        async def answer(batch: Batch) -> None:
            try:
                if (inputs := batch.start()) is None:
                    return
                if model.is_streaming:
                    await _stream(self, batch, model, inputs)
                elif model.wants_call:
                    batch.finish(await handler(inputs, describe(batch, model)))
                else:
                    batch.finish(await handler(inputs))
            except BaseException as error:
                if self.stopped.done() and isinstance(error, asyncio.CancelledError):
                    raise
                fail(batch, model.subject, error)

        self.serve(queue, model.concurrency, answer)

    def serve(self, queue: Queue, concurrency: int, answer: Callable[[Batch], Awaitable[None]]) -> None:
        """Start a task for each batch, until the queue ends. Any thread may call this."""
        self.loop.call_soon_threadsafe(_Dispatcher(self, queue, concurrency, answer).dispatch)

    def stop(self) -> threading.Thread | None:
        """Cancel the handlers that still run."""
        with contextlib.suppress(RuntimeError):  # Its owner has closed the loop.
            self.loop.call_soon_threadsafe(self._close)
        return self._thread

    def _close(self) -> None:
        self.stopped.set_result(None)
        self._run_woken()
        self.loop.remove_reader(self._socket)
        self._wakeups.close()
        self._socket.close()
        # A loop of our own cancels its tasks as it closes.
        for task in self.tasks:
            if not self._thread and not task.cancelling():
                task.cancel()


class _Dispatcher:
    """Only its waker and its tasks refer to it, so its handler is freed as soon as the queue has ended."""

    def __init__(
        self, events: EventLoop, queue: Queue, concurrency: int, answer: Callable[[Batch], Awaitable[None]]
    ) -> None:
        self._events, self._queue, self._answer = events, queue, answer
        self._concurrency = self._free = concurrency
        self._next_poll: asyncio.Handle | None = None
        # One call may start the next, which must not inherit what that one has set.
        self._variables = contextvars.copy_context()
        self._ticket, self._waker = events.add_waker(self.dispatch)

    def dispatch(self) -> None:
        loop = self._events.loop
        if self._next_poll:
            self._next_poll.cancel()
            self._next_poll = None
        if not self._free or self._events.stopped.done():
            return
        batch = self._queue.poll(self._waker)
        if batch is None:
            self._events.remove_waker(self._ticket)
        elif isinstance(batch, Batch):
            self._start(batch)
            # The others stay in the queue until their tasks begin, in case a handler blocks the loop.
            for _ in range(min(self._free, self._queue.takeable())):
                self._start(None)
            self._next_poll = loop.call_soon(self.dispatch)
        elif self._queue.looks_again():
            self._next_poll = loop.call_soon(self.dispatch)
        elif batch < math.inf:
            self._next_poll = loop.call_later(batch, self.dispatch)

    def _start(self, batch: Batch | None) -> None:
        self._free -= 1
        self._events.tasks.add(self._events.loop.create_task(self._work(batch), context=self._variables.copy()))

    async def _work(self, taken: Batch | None) -> None:
        task: Any = asyncio.current_task()
        try:
            if isinstance(batch := taken or self._queue.poll(self._waker), Batch):
                await self._answer(batch)
        finally:
            self._events.tasks.discard(task)
            self._free += 1
            # With no free worker it had stopped polling; and the last call may have lent out an array.
            if not self._next_poll and self._free in (1, self._concurrency):
                self._next_poll = self._events.loop.call_soon(self.dispatch)


async def _stream(events: EventLoop, batch: Batch, model: Model, inputs: object) -> None:
    """A generator whose caller has gone is cancelled where it awaits, or else closed where it yields."""
    handler = model.run
    call = describe(batch, model)
    replies = handler(inputs, call) if model.wants_call else handler(inputs)
    task: Any = asyncio.current_task()
    changed, is_open = asyncio.Event(), True

    def on_change() -> None:
        nonlocal is_open
        changed.set()
        if is_open and call.cancelled():
            is_open = False
            task.cancel()

    # The margin is for a timer that fires a little early.
    timer = None if (left := call.time_remaining()) is None else events.loop.call_later(left + 0.005, on_change)
    ticket, waker = events.add_waker(on_change)
    try:
        sent = 0
        batch.poll_reader(waker)
        on_change()
        async for outputs in replies:
            batch.send(outputs)
            while (may_go_on := batch.poll_reader(waker)) is None:
                changed.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(batch.seconds_to_wait(waker)):
                        await changed.wait()
            if not may_go_on:
                break
            if (sent := sent + 1) % REPLIES_IN_A_ROW == 0:
                await asyncio.sleep(0)
    except asyncio.CancelledError:
        if is_open:
            raise
        task.uncancel()
    finally:
        is_open = False
        events.remove_waker(ticket)
        if timer:
            timer.cancel()
        await replies.aclose()
    batch.end()
