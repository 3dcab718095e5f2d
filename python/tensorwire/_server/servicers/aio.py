"""Runs an async method on an event loop. The codes and texts of failures are those of `grpc.aio.server`."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NoReturn, Self, TypeVar

from ..._native.rpc import Batch, Rpc, Waker
from ...grpc._grpcio import also_grpcios, interface
from ...grpc._metadata import encode_metadata
from ...grpc._status import CODES, AbortError, Compression, Status, StatusCode, UsageError, end_of_stream
from ..event_loop import REPLIES_IN_A_ROW, EventLoop
from ..workers import Workers
from . import threaded
from .context import BaseContext, end, report, run_callbacks
from .handlers import Handlers, Method

_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")


def _error(kind: type[Exception], text: str) -> Exception:
    return also_grpcios(kind, kind.__name__, module="grpc.aio")(text)


@interface
class ServicerContext(BaseContext, Generic[_Request, _Reply]):
    """The second argument of an async method."""

    _waker: Waker
    _method: Method
    _details = ""
    _trailing_metadata = ()
    _callbacks: tuple[Callable[[], object], ...] = ()
    _waiters: tuple[asyncio.Future[None], ...] = ()
    _abort: BaseException | None = None
    _is_done = False
    _was_cancelled = False
    _sent = 0

    def __init__(self, batch: Batch, rpc: Rpc) -> None:
        self._batch, self._rpc = batch, rpc
        self._task = asyncio.current_task()

    def _on_change(self) -> None:
        if self._task and not self._is_done and not self._was_cancelled and self._rpc.is_cancelled():
            self._was_cancelled = True
            self._task.cancel()
        waiters, self._waiters = self._waiters, ()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _change(self) -> asyncio.Future[None]:
        self._waiters += (asyncio.get_running_loop().create_future(),)
        return self._waiters[-1]

    def _check_open(self) -> None:
        if self._abort:
            raise self._abort
        if self._rpc.is_cancelled():
            raise asyncio.CancelledError
        if self._is_done:
            raise _error(UsageError, "RPC already finished.")

    async def read(self) -> Any:
        while (message := self._rpc.poll_read(self._waker)) is False:
            await self._change()
        if message is None:
            self._check_open()
            return end_of_stream()
        return self._method.parse(message) if self._method.parse else message

    async def write(self, message: Any) -> None:
        self._check_open()
        self._rpc.send(self._method.serialize(message) if self._method.serialize else message)
        while self._batch.poll_reader(self._waker) is None:
            await self._change()
        self._sent += 1
        if self._sent % REPLIES_IN_A_ROW == 0:
            await asyncio.sleep(0)

    async def send_initial_metadata(self, initial_metadata: Any) -> None:
        self._check_open()
        if not self._rpc.send_headers(encode_metadata(initial_metadata)):
            raise _error(UsageError, "Send initial metadata failed: already sent")

    async def abort(self, code: StatusCode, details: str = "", trailing_metadata: Any = ()) -> NoReturn:
        if self._abort:
            raise _error(UsageError, "Abort already called!")
        if trailing_metadata:
            self.set_trailing_metadata(trailing_metadata)
        self.set_code(code)
        self._details, self._is_done = details or self._details, True
        self._abort = _error(AbortError, "Locally aborted.")
        self._succeed()
        raise self._abort

    async def abort_with_status(self, status: Status) -> NoReturn:
        await self.abort(status.code, status.details, status.trailing_metadata)

    def set_code(self, code: StatusCode | int) -> None:
        self._code = CODES[code] if type(code) is int and 0 <= code < len(CODES) else code

    def set_compression(self, compression: Compression) -> None:
        if not self._rpc.set_compression(compression or 0):
            raise RuntimeError("Compression setting must be specified before sending initial metadata")

    def trailing_metadata(self) -> Any:
        return self._trailing_metadata

    def set_details(self, details: str) -> None:
        self._details = details

    def details(self) -> str:
        return self._details

    def time_remaining(self) -> Any:
        left = self._rpc.seconds_left
        return None if left is None else max(left, 0.0)

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if self._task:
            self._callbacks += (partial(callback, self),)
        else:
            callback(self)

    def done(self) -> bool:
        return self._is_done

    def cancelled(self) -> bool:
        return self._was_cancelled or self._code == StatusCode.CANCELLED

    async def _run(self, method: Method) -> None:
        self._method = method
        request = _Requests(self) if method.streams_requests else await self.read()
        if request is end_of_stream():
            return end(self._rpc, StatusCode.UNIMPLEMENTED, "the method requires one request message", [])
        result, last = method.behaviour(request, self), None
        if not method.streams_replies:
            reply = await result
            if self._code is None or self._code == StatusCode.OK:
                last = method.serialize(reply) if method.serialize else reply
                if last is None:
                    raise TypeError("the method returned None instead of a reply")
        elif hasattr(result, "__aiter__"):
            async with contextlib.aclosing(result):
                async for reply in result:
                    await self.write(reply)
        else:
            await result
        self._succeed(last)


class _Requests:
    def __init__(self, context: ServicerContext[Any, Any]) -> None:
        self._context = context

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (request := await self._context.read()) is end_of_stream():
            raise StopAsyncIteration
        return request


async def answer(
    handlers: Handlers, workers: Workers, threads: asyncio.Semaphore, events: EventLoop, batch: Batch
) -> None:
    """`threads` limits the sync methods that turn up here, behind async interceptors or generic handlers."""
    rpc = handlers.open(batch)
    context: ServicerContext[Any, Any] = also_grpcios(ServicerContext, "ServicerContext", module="grpc.aio")(batch, rpc)
    ticket, context._waker = events.add_waker(context._on_change)
    try:
        if batch.poll_reader(context._waker) is False:
            raise asyncio.CancelledError
        method = await handlers.find_async(rpc) if handlers.has_async_interceptors else handlers.find(rpc)
        if method is None:
            end(rpc, StatusCode.UNIMPLEMENTED, "Method not found!", [])
        elif method.is_async:
            await context._run(method)
        else:
            await threads.acquire()
            work = partial(threaded.run, method, threaded.new_context(batch, rpc, workers))
            await _on_thread(handlers.hosting.through_executor(work), threads)
    except asyncio.CancelledError:
        context._was_cancelled = True
        end(rpc, StatusCode.CANCELLED, "", [])
    except BaseException as error:
        if error is not context._abort:
            code = StatusCode.UNKNOWN if context._code in (None, StatusCode.OK) else context._code
            end(rpc, code, f"Unexpected {type(error)}: {report(rpc, error)}", context._trailers)
    finally:
        events.remove_waker(ticket)
        context._is_done, context._task = True, None
        if context._waiters:
            context._on_change()
        if context._callbacks:
            callbacks, context._callbacks = context._callbacks, ()
            run_callbacks(rpc, callbacks)


async def _on_thread(work: Callable[[], None], threads: asyncio.Semaphore) -> None:
    """Releases `threads` when the work is done. Unlike an executor's thread, this one cannot hold up an exit."""
    loop, done, variables = asyncio.get_running_loop(), asyncio.Event(), contextvars.copy_context()

    def run() -> None:
        variables.run(work)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(threads.release)
            loop.call_soon_threadsafe(done.set)

    try:
        threading.Thread(target=run, name="tensorwire servicer", daemon=True).start()
    except RuntimeError:
        threads.release()
        raise
    await done.wait()
