"""Calls on an aio channel. Each reads and writes a `Link`: the native call, or an interceptor in front of it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, Protocol, TypeVar

from .._call import CANCELLED
from .._grpcio import also_grpcios, interface
from .._metadata import decode_metadata
from .._status import CODES, RpcError, StatusCode, UsageError, end_of_stream
from .._transport import CallOptions, Ending, LocalFailure, Method, deadline_after, logger, time_until
from ._metadata import Metadata

_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")

# A stream that never has to wait lets other tasks run after this many messages.
_MESSAGES_IN_A_ROW = 32


class AioRpcError(RpcError):
    """A call that failed."""

    def __init__(
        self,
        code: StatusCode,
        initial_metadata: Metadata | None = None,
        trailing_metadata: Metadata | None = None,
        details: str | None = None,
        debug_error_string: str | None = None,
    ) -> None:
        self._code, self._details, self._debug_error_string = code, details, debug_error_string
        self._headers, self._trailers = Metadata.from_tuple(initial_metadata), Metadata.from_tuple(trailing_metadata)

    def code(self) -> StatusCode:
        return self._code

    def details(self) -> str | None:
        return self._details

    def initial_metadata(self) -> Metadata:
        return self._headers

    def trailing_metadata(self) -> Metadata:
        return self._trailers

    def debug_error_string(self) -> str | None:
        return self._debug_error_string

    def __repr__(self) -> str:
        return f"<AioRpcError {self._code.name}: {self._details!r}>"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return AioRpcError, (self._code, self._headers, self._trailers, self._details, self._debug_error_string)


def usage_error(text: str) -> UsageError:
    return also_grpcios(UsageError, "UsageError", module="grpc.aio")(text)


class Link(Protocol):
    def cancel(self) -> bool: ...
    def done(self) -> bool: ...
    def cancelled(self) -> bool: ...
    async def headers(self) -> Metadata: ...
    async def status(self) -> tuple[StatusCode, str, Metadata]: ...
    async def connected(self) -> None: ...
    async def result(self) -> Any:
        """The unary reply, once the call has ended. A failure is raised."""

    async def read(self) -> Any: ...
    async def write(self, request: Any, is_end: bool) -> bool:
        """Says whether the call still took it."""


class NativeLink:
    _ending: Ending | None = None
    _is_cancelled = False
    _has_failed_here = False
    _messages = 0

    def __init__(self, method: Method, request: Any, options: CallOptions) -> None:
        self._method, self._options = method, options
        self._native, self._await = method.start(request, options), method.transport.here().wakeup.result

    def cancel(self) -> bool:
        is_in_time = self._native.cancel(*CANCELLED)
        self._is_cancelled |= is_in_time
        return is_in_time

    def done(self) -> bool:
        return self._native.is_done()

    def cancelled(self) -> bool:
        was_closed = self._method.transport.is_closed and self._ending and self._ending.code == CANCELLED[0]
        return self._is_cancelled or bool(was_closed)

    async def _wait(self) -> Ending:
        if self._ending is None:
            ending = self._method.ending(*await self._await(self._native.finished, None))
            self._ending = self._ending or ending
        return self._ending

    async def headers(self) -> Metadata:
        return Metadata(*decode_metadata(Ending(*await self._await(self._native.begun)).headers))

    async def status(self) -> tuple[StatusCode, str, Metadata]:
        ending = await self._wait()
        return CODES[ending.code], ending.details, Metadata(*decode_metadata(ending.trailers))

    async def connected(self) -> None:
        # A server may send no headers before it has had requests.
        if not self._method.streams_requests:
            await self.headers()
        elif not self.done():
            probe = self._method.transport.connect(self._options.timeout, bool(self._options.wait_for_ready))
            if Ending(*await self._await(probe.finished, None)).code:
                await self._wait()
        if self.done():
            await self.result()

    async def result(self) -> Any:
        if not (ending := await self._wait()).code:
            return ending.reply
        if self.cancelled():
            raise asyncio.CancelledError
        code, details, trailers = await self.status()
        error = also_grpcios(AioRpcError, "AioRpcError", module="grpc.aio")
        raise error(code, await self.headers(), trailers, details, f"{code.name}:{details}")

    async def read(self) -> Any:
        await self._share_loop()
        if (reply := await self._await(self._native.read)) is not None and not self._has_failed_here:
            try:
                return self._method.decode(reply)
            except LocalFailure as failure:
                self.fail(failure)
        await self.result()
        return end_of_stream()

    async def write(self, request: Any, is_end: bool) -> bool:
        await self._share_loop()
        try:
            return bool(await self._await(self._native.write, None if is_end else self._method.encode(request)))
        except LocalFailure as failure:
            self.fail(failure)
            return False

    def fail(self, failure: LocalFailure) -> None:
        failure.end(self._native)
        self._ending, self._has_failed_here = failure.ending, True

    async def _share_loop(self) -> None:
        self._messages += 1
        if self._messages % _MESSAGES_IN_A_ROW == 0:
            await asyncio.sleep(0)


@interface
class Call:
    """A call that has started. Cancelling a task that awaits or reads it cancels it."""

    _callbacks: list[Callable[[Any], object]] | None = None

    def __init__(self, method: Method, link: Link, timeout: float | None) -> None:
        self._method, self._link, self._deadline = method, link, deadline_after(timeout)

    def cancel(self) -> bool:
        return self._link.cancel()

    def cancelled(self) -> bool:
        return self._link.cancelled()

    def done(self) -> bool:
        return self._link.done()

    def time_remaining(self) -> float | None:
        return time_until(self._deadline)

    async def initial_metadata(self) -> Metadata:
        return await self._link.headers()

    async def code(self) -> StatusCode:
        return (await self._link.status())[0]

    async def details(self) -> str:
        return (await self._link.status())[1]

    async def trailing_metadata(self) -> Metadata:
        return (await self._link.status())[2]

    async def debug_error_string(self) -> str:
        return f"{(await self.code()).name}:{await self.details()}"

    async def wait_for_connection(self) -> None:
        """Return once the call has reached a server, or raise its failure."""
        await self._link.connected()

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if self._callbacks is not None:
            self._callbacks.append(callback)
        elif self.done():
            callback(self)
        else:
            self._callbacks = [callback]
            in_background(self._call_back_when_done())

    async def _call_back_when_done(self) -> None:
        try:
            await self._link.status()
        finally:
            self._call_back()

    def _call_back(self) -> None:
        callbacks, self._callbacks = self._callbacks or [], None
        for callback in callbacks:
            try:
                callback(self)
            except Exception:
                logger.exception("a callback of a call to %a failed", self._method.path)

    async def _step(self, step: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await step
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            # Whoever sees the end finds that the callbacks have run.
            if self._callbacks and self.done():
                self._call_back()


_tasks: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """The loop alone would not keep the task from being collected."""
    _tasks.add(task := asyncio.get_running_loop().create_task(work))
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Whoever uses the call is told of it.


class _OneReply(Call, Generic[_Reply]):
    def __await__(self) -> Generator[Any, None, _Reply]:
        return self._step(self._link.result()).__await__()


class _ManyReplies(Call, Generic[_Reply]):
    async def read(self) -> _Reply:
        """The next reply, or `EOF`."""
        reply: _Reply = await self._step(self._link.read())
        return reply

    async def __aiter__(self) -> AsyncIterator[_Reply]:
        while (reply := await self.read()) is not end_of_stream():
            yield reply


class _ManyRequests(Call, Generic[_Request]):
    _has_iterator = False
    _is_done_writing = False

    async def write(self, request: _Request) -> None:
        if self._has_iterator:
            raise usage_error("The iterator and read/write APIs may not be mixed on a single RPC.")
        if self.done() or self._is_done_writing:
            raise asyncio.InvalidStateError("RPC already finished." if self.done() else "RPC is half closed.")
        if not await self._step(self._link.write(request, False)):
            await self._link.result()

    async def done_writing(self) -> None:
        if self._has_iterator:
            raise usage_error("The iterator and read/write APIs may not be mixed on a single RPC.")
        if not self._is_done_writing:
            self._is_done_writing = True
            await self._step(self._link.write(None, True))

    def _send(self, link: NativeLink, requests: Iterable[Any] | AsyncIterable[Any]) -> None:
        async def send() -> None:
            try:
                async for request in requests if isinstance(requests, AsyncIterable) else _as_async(requests):
                    if not await link.write(request, False):
                        return
                await link.write(None, True)
            except asyncio.CancelledError:
                link.cancel()
                raise
            except Exception:
                self._method.iteration_failed()
                link.cancel()

        task = in_background(send())
        self.add_done_callback(lambda _: task.cancel())


async def _as_async(requests: Iterable[Any]) -> AsyncIterator[Any]:
    for request in requests:
        yield request


class UnaryUnaryCall(_OneReply[_Reply], Generic[_Request, _Reply]):
    pass


class UnaryStreamCall(_ManyReplies[_Reply], Generic[_Request, _Reply]):
    pass


class StreamUnaryCall(_ManyRequests[_Request], _OneReply[_Reply]):
    pass


class StreamStreamCall(_ManyRequests[_Request], _ManyReplies[_Reply]):
    pass


_CLASSES: list[list[Any]] = [[UnaryUnaryCall, UnaryStreamCall], [StreamUnaryCall, StreamStreamCall]]


def new_call(method: Method, link: Link, request: Any, options: CallOptions) -> Any:
    ours = _CLASSES[method.streams_requests][method.streams_replies]
    call = also_grpcios(ours, ours.__name__, module="grpc.aio")(method, link, options.timeout)
    call._has_iterator = method.streams_requests and request is not None
    return call


def start_call(method: Method, request: Any, options: CallOptions) -> Any:
    if method.transport.is_closed:
        raise usage_error("Channel is closed.")
    if options.credentials and not method.transport.credentials:
        raise usage_error("Call credentials are only valid on secure channels")
    call = new_call(method, link := NativeLink(method, request, options), request, options)
    if call._has_iterator:
        call._send(link, request)
    return call
