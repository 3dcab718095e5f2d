"""A handler in its worker process: the object whose methods the parent's proxy calls."""

import contextlib
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays import as_array, first_leaf
from ..._rpc.tracing import continue_trace
from ..._tables import entries_of, is_tabular
from .. import classes
from ..declarations import Recipe
from ..groups import Traits
from ..handlers import Handler, is_async, runner, wants_call
from . import current
from .remote_call import PackedContext, unpack_call

if TYPE_CHECKING:
    from asyncio import Task

Arrays = dict[str, Any]

_END = object()


def host(handler: Handler | Recipe, strict: bool, worker: int) -> "_Host":
    handler = handler.load() if isinstance(handler, Recipe) else handler
    is_class = classes.class_of(handler) is not None
    runs_on_loop = classes.is_async_class(handler) if is_class else is_async(handler)
    build = (lambda: classes.build(handler, worker)) if is_class else lambda: handler
    return (_AsyncHost if runs_on_loop else _SyncHost)(build, is_class, strict)


class _Host:
    def __init__(self, build: Callable[[], Handler], is_owner: bool, strict: bool) -> None:
        self._handler, self._is_owner, self._strict = build(), is_owner, strict

    def describe(self) -> Traits:
        self._run = runner(self._handler, wants_call(self._handler))
        return Traits.of(self._handler, strict=self._strict)

    def _start(self, call_id: int, inputs: Arrays, context: PackedContext) -> Any:
        current.call_id.set(call_id)
        call, trace = context or (None, None)
        if trace is not None:
            continue_trace(trace)
        return self._run(inputs) if call is None else self._run(inputs, unpack_call(call_id, call))


class _SyncHost(_Host):
    """It runs on the main thread, and each call in a context of its own."""

    def run(self, call_id: int, inputs: Arrays, context: PackedContext) -> Arrays:
        return sendable(copy_context().run(self._start, call_id, inputs, context), "output")

    def open_stream(self, call_id: int, inputs: Arrays, context: PackedContext) -> None:
        self._variables = copy_context()
        self._replies: Generator[Any] = self._variables.run(self._start, call_id, inputs, context)

    def next_reply(self) -> Arrays | None:
        outputs = self._variables.run(next, self._replies, _END)
        return None if outputs is _END else sendable(outputs, "output")

    def close_stream(self) -> None:
        self._variables.run(self._replies.close)

    def close(self) -> None:
        if self._is_owner:
            classes.close(self._handler)


class _AsyncHost(_Host):
    """Each call is a task on an event loop, where the handler is also built and closed."""

    def __init__(self, build: Callable[[], Handler], is_owner: bool, strict: bool) -> None:
        from ..event_loop import endless_loop  # asyncio is slow to import.

        async def on_loop() -> Handler:
            return build()

        self._loop = endless_loop()
        self._tasks: set[Task[Any] | None] = set()
        super().__init__(self._submit(on_loop).result, is_owner, strict)

    def _submit(self, work: Callable[[], Awaitable[Any]]) -> Future[Any]:
        import asyncio

        async def run() -> Any:
            self._tasks.add(task := asyncio.current_task())
            try:
                return await work()
            finally:
                self._tasks.remove(task)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def run(self, call_id: int, inputs: Arrays, context: PackedContext) -> Future[None]:
        async def answer() -> None:
            outputs = sendable(await self._start(call_id, inputs, context), "output")
            # Not as the result: before that is sent, another task may run and reuse the arrays.
            current.parent().tell("reply", call_id, outputs)

        return self._submit(answer)

    def stream(self, call_id: int, inputs: Arrays, context: PackedContext) -> Future[None]:
        import asyncio

        async def answer() -> None:
            async with contextlib.aclosing(self._start(call_id, inputs, context)) as replies:
                async for outputs in replies:
                    await asyncio.wrap_future(current.parent().ask("reply", call_id, sendable(outputs, "output")))

        return self._submit(answer)

    def close(self) -> None:
        import asyncio

        async def close() -> None:
            await asyncio.gather(*filter(None, self._tasks), return_exceptions=True)
            if self._is_owner:
                await classes.close_async(self._handler)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()


def sendable(tensors: object, role: str) -> Arrays:
    """As arrays. What takes the declared dtype goes as Python's numbers, since only the parent may know that dtype."""
    entries = tensors if type(tensors) is dict else entries_of(tensors, role)
    return {_plain(name): _converted(value, role) for name, value in entries.items()}


def _plain(value: Any) -> Any:
    """A string of the user's class, such as a StrEnum, would be pickled, and the parent may not have that class."""
    if isinstance(value, str):
        return str.__str__(value)
    return bytes.__bytes__(value) if isinstance(value, bytes) else value


def _with_plain_strings(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != object or {*map(type, array.flat)} <= {str, bytes}:
        return array
    return np.fromiter(map(_plain, array.flat), object, array.size).reshape(array.shape)


def _converted(value: object, role: str) -> Any:
    if type(value) is np.ndarray:
        return _with_plain_strings(value)
    array, first = _with_plain_strings(as_array(value)), first_leaf(value)
    is_literal = isinstance(first, int | float | list | tuple) and not isinstance(value, np.generic)
    is_inferred = role == "input" and array.size and array.dtype in (np.int64, np.float64) and is_tabular(value)
    return array.tolist() if is_literal or is_inferred else array
