"""Threads that each have a handler of their own: an instance of a class, or the proxy of a pool of processes."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, Any

from .._native.rpc import Queue
from . import classes
from .groups import Traits, WorkerGroup
from .model import Model
from .workers import Workers, work_until_end

if TYPE_CHECKING:
    from .event_loop import EventLoop

CLOSE_SECONDS = 30
# A thread whose queue has ended needs a moment to notice. One that takes longer is still in a call.
_NOTICE_SECONDS = 1


class Instances(WorkerGroup):
    def __init__(self, constructor: Callable[..., Any], count: int, *, strict: bool) -> None:
        self._constructor, self.count, self._strict = constructor, count, strict

    def start(self) -> "Threads":
        """One after the other, since much code that loads a model is not thread-safe."""
        name, is_async = getattr(self._constructor, "__name__", "worker"), classes.is_async_class(self._constructor)
        threads, describe = Threads(name, is_async), functools.partial(Traits.of, strict=self._strict)
        try:
            for worker in range(self.count):
                traits = threads.add(functools.partial(classes.build, self._constructor, worker), describe)
                if not worker:
                    vars(self).update(traits._asdict())
        except BaseException:
            threads.close()
            raise
        return threads


class _Thread:
    def __init__(self, build: Callable[[], Any], describe: Callable[[Any], Any]) -> None:
        self.build, self.describe = build, describe
        self.description: Future[Any] = Future()
        self.events: EventLoop | None = None
        self.is_closing, self.has_closed = threading.Event(), threading.Event()


class Threads:
    """A `Crew`. Each thread builds its handler, runs it until the queue ends, and closes it.

    For async handlers each has an event loop, on which it does all three.
    """

    def __init__(self, name: str, is_async: bool) -> None:
        self._name, self._is_async = name, is_async
        self._threads: dict[threading.Thread, _Thread] = {}
        self._job: Future[tuple[Queue, Model] | None] = Future()

    def add(self, build: Callable[[], Any], describe: Callable[[Any], Any] = lambda handler: None) -> Any:
        """Start a thread, and return what `describe` says of its handler."""
        state = _Thread(build, describe)
        thread = threading.Thread(target=self._run, args=[state], name=f"tensorwire {self._name!a}", daemon=True)
        thread.start()
        self._threads[thread] = state
        return state.description.result()

    def serve(self, queue: Queue, model: Model, workers: Workers) -> None:
        for thread in self._threads:
            workers.watch(thread)
        self._job.set_result((queue, model))

    def close(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self._job.set_result(None)
        others = [state for thread, state in self._threads.items() if thread is not threading.current_thread()]
        for state in others:
            if state.events:
                state.events.stop()
        started = time.monotonic()
        for state in others:
            if state.is_closing.wait(started + _NOTICE_SECONDS - time.monotonic()):
                state.has_closed.wait(started + CLOSE_SECONDS - time.monotonic())

    def _run(self, state: _Thread) -> None:
        try:
            if self._is_async:
                self._run_loop(state)
            else:
                self._work(state)
        except BaseException as error:
            if state.description.done():
                raise
            state.description.set_exception(error)
        finally:
            state.is_closing.set()
            state.has_closed.set()

    def _work(self, state: _Thread) -> None:
        handler = state.build()
        try:
            state.description.set_result(state.describe(handler))
            if job := self._job.result():
                queue, model = job
                work_until_end(queue, model.run_by(handler))
        finally:
            state.is_closing.set()
            classes.close(handler)

    def _run_loop(self, state: _Thread) -> None:
        import asyncio  # It is slow to import.

        from .event_loop import EventLoop, run_until

        async def work() -> None:
            handler = state.build()
            events = state.events = EventLoop(self._name, asyncio.get_running_loop())
            try:
                state.description.set_result(state.describe(handler))
                if job := await asyncio.wrap_future(self._job):
                    queue, model = job
                    await events.serve_until_end(queue, model.run_by(handler, model.concurrency // len(self._threads)))
            finally:
                events.stop()
                await events.stopped
                state.is_closing.set()
                await classes.close_async(handler)

        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            run_until(runner.get_loop(), task := runner.get_loop().create_task(work()))
            task.result()
