"""The interfaces of calls and client interceptors, which programs name, subclass and mock."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Protocol, TypeVar, runtime_checkable

from ._status import StatusCode

_Result_co = TypeVar("_Result_co", covariant=True)


@runtime_checkable
class RpcContext(Protocol):
    def is_active(self) -> bool: ...
    def time_remaining(self) -> float | None: ...
    def cancel(self) -> bool: ...
    def add_callback(self, callback: Callable[[], object]) -> bool: ...


@runtime_checkable
class Call(RpcContext, Protocol):
    """A call as its caller sees it. Each of these waits until its answer is known."""

    def initial_metadata(self) -> tuple[tuple[str, Any], ...]: ...
    def trailing_metadata(self) -> tuple[tuple[str, Any], ...]: ...
    def code(self) -> StatusCode: ...
    def details(self) -> str: ...


@runtime_checkable
class Future(Protocol[_Result_co]):
    """A result that may be yet to come. A wait that times out raises `FutureTimeoutError`."""

    def cancel(self) -> bool: ...
    def cancelled(self) -> bool: ...
    def running(self) -> bool: ...
    def done(self) -> bool: ...
    def result(self, timeout: float | None = None) -> _Result_co: ...
    def exception(self, timeout: float | None = None) -> Exception | None: ...
    def traceback(self, timeout: float | None = None) -> TracebackType | None: ...
    def add_done_callback(self, fn: Callable[[Any], object]) -> None: ...


class ClientCallDetails:
    """A call that is about to be made. An interceptor may pass on any object with some of these attributes."""

    method: str
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None
    compression: Any


Continuation = Callable[[Any, Any], Any]


@runtime_checkable
class UnaryUnaryClientInterceptor(Protocol):
    def intercept_unary_unary(self, continuation: Continuation, details: Any, request: Any, /) -> Any: ...


@runtime_checkable
class UnaryStreamClientInterceptor(Protocol):
    def intercept_unary_stream(self, continuation: Continuation, details: Any, request: Any, /) -> Any: ...


@runtime_checkable
class StreamUnaryClientInterceptor(Protocol):
    def intercept_stream_unary(self, continuation: Continuation, details: Any, requests: Any, /) -> Any: ...


@runtime_checkable
class StreamStreamClientInterceptor(Protocol):
    def intercept_stream_stream(self, continuation: Continuation, details: Any, requests: Any, /) -> Any: ...
