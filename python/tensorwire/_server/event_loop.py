"""An event loop on which async handlers run. It watches their queues itself."""

import asyncio
import contextlib
import contextvars
import itertools
import math
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from .._native.rpc import Batch, Queue, Waker
from .._rpc.wakeup import open_wakeups
from .call import describe
from .failures import fail
from .handlers import LastReply
from .model import Model

# A generator that never awaits gives the other tasks a turn after this many replies.
REPLIES_IN_A_ROW = 64


def run_until(loop: asyncio.AbstractEventLoop, end: asyncio.Future[Any]) -> None:
    while not end.done():
        # asyncio lets these end the loop, from any task. That task's own awaiter gets them too.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(end)


def endless_loop() -> asyncio.AbstractEventLoop:
    """For a worker process: it runs on a thread of its own until the process ends."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=run_until, args=[loop, loop.create_future()], name="tensorwire loop", daemon=True).start()
    return loop


class EventLoop:
    def __init__(self, name: str, running: asyncio.AbstractEventLoop | None = None) -> None:
        """It has a thread of its own, unless it is given a loop that is `running`."""
        self.loop = running or asyncio.new_event_loop()
        self.stopped = self.loop.create_future()
        self._socket, self._wakeups = open_wakeups()
        self._tickets = itertools.count()
        self._callbacks: dict[int, Callable[[], None]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self.queue_ended = asyncio.Event()
        self._tasks_ended = threading.Event()
        self._receiver: asyncio.Task[None] | None = None
        self.loop.call_soon_threadsafe(self._watch_socket)
        self._thread = None if running else threading.Thread(target=self._run, name=f"tensorwire {name}", daemon=True)
        if self._thread:
            self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            while not self.stopped.done():
                # AnyIO keeps its threads only for the life of a main task. Without one, FastAPI would start a thread
                # for each request. A handler may cancel all tasks.
                with contextlib.suppress(asyncio.CancelledError):
                    run_until(self.loop, self.loop.create_task(asyncio.wait([self.stopped])))

    def _watch_socket(self) -> None:
        try:
            self.loop.add_reader(self._socket, self._on_readable)
        except NotImplementedError:  # Windows's default loop has only the slower `sock_recv`.
            self._receiver = self.loop.create_task(self._receive())

    async def _receive(self) -> None:
        with self._socket:
            while await self.loop.sock_recv(self._socket, 4096):
                self._run_woken()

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

    async def serve_until_end(self, queue: Queue, model: Model) -> None:
        """For a loop with one model: until its calls are done, or `stop`."""
        self.serve_model(queue, model)
        await self.queue_ended.wait()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    def serve(self, queue: Queue, concurrency: int, answer: Callable[[Batch], Awaitable[None]]) -> None:
        """Start a task for each batch, until the queue ends. Any thread may call this."""
        self.loop.call_soon_threadsafe(_Dispatcher(self, queue, concurrency, answer).dispatch)

    def stop(self) -> None:
        """Cancel the handlers that still run."""
        with contextlib.suppress(RuntimeError):  # Its owner has closed the loop.
            self.loop.call_soon_threadsafe(self._close)

    def is_alive(self) -> bool:
        """After `stop`: whether handlers are still cleaning up, and can finish while the calling thread waits."""
        if asyncio._get_running_loop() is self.loop:
            return False
        if self._thread:
            return self._thread.is_alive()
        return bool(self.tasks) and self.loop.is_running() and not self._tasks_ended.is_set()

    def join(self, timeout: float) -> None:
        if self._thread:
            self._thread.join(timeout)
        else:
            self._tasks_ended.wait(timeout)

    def _close(self) -> None:
        if self.stopped.done():
            return
        self.stopped.set_result(None)
        self.queue_ended.set()
        self._run_woken()
        self._wakeups.close()
        if self._receiver:
            self._receiver.cancel()
        else:
            self.loop.remove_reader(self._socket)
            self._socket.close()
        if self._thread:
            return  # A loop of our own cancels its tasks as it closes.
        for task in self.tasks:
            if not task.cancelling():
                task.cancel()
        asyncio.gather(*self.tasks, return_exceptions=True).add_done_callback(lambda _: self._tasks_ended.set())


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
            self._events.queue_ended.set()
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
            (batch.send_last if type(outputs) is LastReply else batch.send)(outputs)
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
