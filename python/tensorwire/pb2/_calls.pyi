"""What a channel makes of each kind of method: a blocking call, or an awaitable one on a `grpc.aio` channel."""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

import grpc
import grpc.aio

from ._message import AnyMessage

C = TypeVar("C")
_Channel = TypeVar("_Channel", covariant=True)
_Request = TypeVar("_Request")
_Response = TypeVar("_Response")
_Requests: TypeAlias = Iterable[AnyMessage] | AsyncIterable[AnyMessage] | None

class _Options(TypedDict, total=False):
    metadata: Sequence[tuple[str, str | bytes]] | grpc.aio.Metadata | None
    credentials: grpc.CallCredentials | None
    wait_for_ready: bool | None
    compression: grpc.Compression | None

class _Responses(grpc.Call, Iterator[_Response]): ...  # type: ignore[misc]

class _OneResponse(Generic[_Request, _Response]):
    def future(
        self, request: _Request, timeout: float | None = None, **options: Unpack[_Options]
    ) -> grpc.Future[_Response]: ...
    def with_call(
        self, request: _Request, timeout: float | None = None, **options: Unpack[_Options]
    ) -> tuple[_Response, grpc.Call]: ...

class UnaryUnary(_OneResponse[AnyMessage, _Response], Generic[_Channel, _Response]):
    @overload
    def __call__(
        self: UnaryUnary[grpc.Channel, _Response],
        request: AnyMessage,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> _Response: ...
    @overload
    def __call__(
        self: UnaryUnary[grpc.aio.Channel, _Response],
        request: AnyMessage,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> grpc.aio.UnaryUnaryCall[Any, _Response]: ...

class UnaryStream(Generic[_Channel, _Response]):
    @overload
    def __call__(
        self: UnaryStream[grpc.Channel, _Response],
        request: AnyMessage,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> _Responses[_Response]: ...
    @overload
    def __call__(
        self: UnaryStream[grpc.aio.Channel, _Response],
        request: AnyMessage,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> grpc.aio.UnaryStreamCall[Any, _Response]: ...

class StreamUnary(_OneResponse[Iterator[AnyMessage], _Response], Generic[_Channel, _Response]):
    @overload
    def __call__(
        self: StreamUnary[grpc.Channel, _Response],
        request_iterator: Iterator[AnyMessage],
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> _Response: ...
    @overload
    def __call__(
        self: StreamUnary[grpc.aio.Channel, _Response],
        request_iterator: _Requests = None,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> grpc.aio.StreamUnaryCall[Any, _Response]: ...

class StreamStream(Generic[_Channel, _Response]):
    @overload
    def __call__(
        self: StreamStream[grpc.Channel, _Response],
        request_iterator: Iterator[AnyMessage],
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> _Responses[_Response]: ...
    @overload
    def __call__(
        self: StreamStream[grpc.aio.Channel, _Response],
        request_iterator: _Requests = None,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> grpc.aio.StreamStreamCall[Any, _Response]: ...
