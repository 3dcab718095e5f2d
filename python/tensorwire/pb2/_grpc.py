"""One method of a service, as the generated `_pb2_grpc` modules use it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload

from ._message import AnyMessage, Message

try:
    import grpc
except ModuleNotFoundError as error:
    error.add_note("The _pb2_grpc modules need grpcio: pip install 'tensorwire[grpc]'")
    raise

Channel = TypeVar("Channel", bound="grpc.Channel | grpc.aio.Channel", covariant=True)
Response = TypeVar("Response", bound=Message)
Server: TypeAlias = "grpc.Server | grpc.aio.Server"

# By name, so that Google's messages are taken too.
_serialize = methodcaller("SerializeToString")

if TYPE_CHECKING:

    class _Options(TypedDict, total=False):
        metadata: Sequence[tuple[str, str | bytes]] | grpc.aio.Metadata | None
        credentials: grpc.CallCredentials | None
        wait_for_ready: bool | None
        compression: grpc.Compression | None

    class Call(Protocol[Channel, Response]):
        """What a channel makes of a method: blocking, or awaitable on a `grpc.aio` channel."""

        @overload
        def __call__(
            self: Call[grpc.Channel, Response],
            request: AnyMessage,
            timeout: float | None = None,
            **options: Unpack[_Options],
        ) -> Response: ...
        @overload
        def __call__(
            self: Call[grpc.aio.Channel, Response],
            request: AnyMessage,
            *,
            timeout: float | None = None,
            **options: Unpack[_Options],
        ) -> grpc.aio.UnaryUnaryCall[Any, Response]: ...
        def future(
            self, request: AnyMessage, timeout: float | None = None, **options: Unpack[_Options]
        ) -> grpc.Future[Response]: ...
        def with_call(
            self, request: AnyMessage, timeout: float | None = None, **options: Unpack[_Options]
        ) -> tuple[Response, grpc.Call]: ...


class Method(Generic[Response]):
    """A unary method. No bundled service has another kind."""

    def __init__(self, service: str, name: str, request: type[Message], response: type[Response]) -> None:
        self.service, self.name, self._request, self._response = service, name, request, response
        self._path = f"/{service}/{name}"

    def on(self, channel: Channel) -> Call[Channel, Response]:  # type: ignore[misc]
        call: Any = channel.unary_unary(
            self._path, request_serializer=_serialize, response_deserializer=self._response.FromString
        )
        return call  # type: ignore[no-any-return]

    def call_once(self, request: AnyMessage, target: str, *arguments: Any, **options: Any) -> Response:
        """grpcio's experimental call without a channel."""
        from grpc.experimental import unary_unary  # type: ignore[import-not-found,import-untyped,unused-ignore]

        response: Response = unary_unary(
            request, target, self._path, _serialize, self._response.FromString, *arguments, **options
        )
        return response

    def handler(self, behaviour: Callable[..., Any]) -> grpc.RpcMethodHandler[Any, Any]:
        return grpc.unary_unary_rpc_method_handler(behaviour, self._request.FromString, _serialize)


def add_servicer(servicer: object, server: Server, methods: Sequence[Method[Any]]) -> None:
    handlers = {method.name: method.handler(getattr(servicer, method.name)) for method in methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(methods[0].service, handlers)])


def unimplemented(context: Any) -> NoReturn:
    context.set_code(grpc.StatusCode.UNIMPLEMENTED)
    context.set_details("Method not implemented!")
    raise NotImplementedError("Method not implemented!")
