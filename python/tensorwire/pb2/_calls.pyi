"""What a channel makes of each kind of method: a blocking call, or an awaitable one on an aio channel.

Without grpcio its types are `Any`, which matches every channel, so each overload for ours comes before its own.
"""

from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

import grpc
import grpc.aio

from .. import grpc as ours
from ._message import AnyMessage

AnyChannel: TypeAlias = ours.Channel | ours.aio.Channel | grpc.Channel | grpc.aio.Channel
C = TypeVar("C")
_Channel = TypeVar("_Channel", covariant=True)
_Request = TypeVar("_Request")
_Response = TypeVar("_Response")
_Requests: TypeAlias = Iterable[AnyMessage] | AsyncIterable[AnyMessage] | None

class _Options(TypedDict, total=False):
    metadata: Sequence[tuple[str, str | bytes]] | ours.aio.Metadata | grpc.aio.Metadata | None
    credentials: ours.CallCredentials | grpc.CallCredentials | None
    wait_for_ready: bool | None
    compression: ours.Compression | grpc.Compression | None

# A call of either channel has the methods of both packages' interfaces.
class _Call(ours.Call, grpc.Call): ...  # type: ignore[misc]
class _Responses(_Call, Iterator[_Response]): ...  # type: ignore[misc]
class _Future(ours.Future[_Response], grpc.Future[_Response], _Call): ...  # type: ignore[misc]

class _OneResponse(Generic[_Request, _Response]):
    def future(
        self, request: _Request, timeout: float | None = None, **options: Unpack[_Options]
    ) -> _Future[_Response]: ...
    def with_call(
        self, request: _Request, timeout: float | None = None, **options: Unpack[_Options]
    ) -> tuple[_Response, _Call]: ...

class UnaryUnary(_OneResponse[AnyMessage, _Response], Generic[_Channel, _Response]):
    @overload
    def __call__(
        self: UnaryUnary[ours.aio.Channel, _Response],
        request: AnyMessage,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> ours.aio.UnaryUnaryCall[Any, _Response]: ...
    @overload
    def __call__(
        self: UnaryUnary[ours.Channel | grpc.Channel, _Response],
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
        self: UnaryStream[ours.aio.Channel, _Response],
        request: AnyMessage,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> ours.aio.UnaryStreamCall[Any, _Response]: ...
    @overload
    def __call__(
        self: UnaryStream[ours.Channel | grpc.Channel, _Response],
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
        self: StreamUnary[ours.aio.Channel, _Response],
        request_iterator: _Requests = None,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> ours.aio.StreamUnaryCall[Any, _Response]: ...
    @overload
    def __call__(
        self: StreamUnary[ours.Channel | grpc.Channel, _Response],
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
        self: StreamStream[ours.aio.Channel, _Response],
        request_iterator: _Requests = None,
        *,
        timeout: float | None = None,
        **options: Unpack[_Options],
    ) -> ours.aio.StreamStreamCall[Any, _Response]: ...
    @overload
    def __call__(
        self: StreamStream[ours.Channel | grpc.Channel, _Response],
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
