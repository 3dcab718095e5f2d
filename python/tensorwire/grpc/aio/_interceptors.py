"""Client interceptors on aio channels."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

from .. import _interfaces
from .._interceptors import passed_on
from .._status import RpcError, StatusCode, end_of_stream
from .._transport import CallOptions, Method
from ._call import Call, in_background, new_call, start_call
from ._metadata import Metadata


class _Fields(NamedTuple):
    method: Any
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None


class ClientCallDetails(_Fields, _interfaces.ClientCallDetails):
    """As in grpcio, `method` is bytes."""


class ClientInterceptor:
    """Has an async method such as `intercept_unary_unary(continuation, details, request)`."""


class UnaryUnaryClientInterceptor(ClientInterceptor):
    pass


class UnaryStreamClientInterceptor(ClientInterceptor):
    pass


class StreamUnaryClientInterceptor(ClientInterceptor):
    pass


class StreamStreamClientInterceptor(ClientInterceptor):
    pass


def intercepted_call(
    intercepts: Sequence[Callable[..., Any]], method: Method, request: Any, options: CallOptions
) -> Any:
    if not intercepts:
        return start_call(method, request, options)
    return new_call(method, _InterceptedLink(intercepts, method, request, options), request, options)


class _InterceptedLink:
    """Runs the first interceptor as a task. That may give a call, or else the reply or an iterator of replies."""

    def __init__(
        self, intercepts: Sequence[Callable[..., Any]], method: Method, request: Any, options: CallOptions
    ) -> None:
        self._inner: Any = None
        """The call that the interceptor made last, or gave."""
        self._replies: AsyncIterator[Any] | None = None
        self._written: asyncio.Queue[tuple[Any, bool]] = asyncio.Queue(1)
        if method.streams_requests and request is None:
            request = self._requests()

        async def continuation(details: Any, request: Any) -> Any:
            changed, changed_options = passed_on(details, method, options)
            inner = self._inner = intercepted_call(intercepts[1:], changed, request, changed_options)
            if isinstance(inner._link, _InterceptedLink):
                await inner._link._task
            return inner

        async def intercept() -> Any:
            details = ClientCallDetails(
                method.path.encode(), options.timeout, Metadata(*options.metadata or ()), *options[2:4]
            )
            answer = await intercepts[0](continuation, details, request)
            self._inner = answer if isinstance(answer, Call) else self._inner
            return answer

        self._task = in_background(intercept())

    async def _requests(self) -> AsyncIterator[Any]:
        while not (written := await self._written.get())[1]:
            yield written[0]

    def _has_raised(self) -> bool:
        return self._task.done() and (self._task.cancelled() or self._task.exception() is not None)

    def cancel(self) -> bool:
        return self._task.cancel() | bool(self._inner and self._inner.cancel())

    def cancelled(self) -> bool:
        return self._task.cancelled() or bool(self._task.done() and self._inner and self._inner.cancelled())

    def done(self) -> bool:
        return self._has_raised() or (self._task.done() and (not self._inner or self._inner.done()))

    async def _failure(self) -> Any:
        """Waits for the interceptor, and gives the RpcError that it raised."""
        await asyncio.wait([self._task])
        error = None if self._task.cancelled() else self._task.exception()
        if error and not isinstance(error, RpcError):
            raise error
        return error

    async def headers(self) -> Metadata:
        if error := await self._failure():
            return Metadata.from_tuple(error.initial_metadata())
        return Metadata.from_tuple(self._inner and await self._inner.initial_metadata())

    async def status(self) -> tuple[StatusCode, str, Metadata]:
        if error := await self._failure():
            return error.code(), error.details(), error.trailing_metadata()
        if self._inner:
            return await self._inner.code(), await self._inner.details(), await self._inner.trailing_metadata()
        return StatusCode.CANCELLED if self._task.cancelled() else StatusCode.OK, "", Metadata()

    async def connected(self) -> None:
        await self._task
        if self._inner:
            await self._inner.wait_for_connection()

    async def result(self) -> Any:
        answer = await self._task
        return await answer._link.result() if isinstance(answer, Call) else answer

    async def read(self) -> Any:
        answer = await self._task
        self._replies = self._replies or aiter(answer)
        return await anext(self._replies, end_of_stream())

    async def write(self, request: Any, is_end: bool) -> bool:
        put, ended = in_background(self._written.put((request, is_end))), in_background(self.status())
        try:
            await asyncio.wait([put, ended], return_when=asyncio.FIRST_COMPLETED)
            return put.done()
        finally:
            put.cancel()
            ended.cancel()
