"""What generated `_pb2_grpc` modules use. As in `_v1`, the names and their arguments are fixed for ever."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, Protocol, TypeVar

from .. import grpc
from ._message import AnyMessage

if TYPE_CHECKING:
    from . import _calls

Channel = TypeVar("Channel", bound="_calls.AnyChannel", covariant=True)
Response = TypeVar("Response")

# By name, so that Google's messages are taken too.
_serialize = methodcaller("SerializeToString")

# In protoc's order, and with grpcio's defaults.
_ONE_OFF_OPTIONS: dict[str, Any] = {
    "options": (),
    "channel_credentials": None,
    "call_credentials": None,
    "insecure": False,
    "compression": None,
    "wait_for_ready": None,
    "timeout": 60.0,
    "metadata": None,
}


class Server(Protocol):
    """The servers of grpcio and of `tensorwire.grpc`, and `tensorwire.Server`."""

    def add_generic_rpc_handlers(self, generic_rpc_handlers: Any, /) -> None: ...


class _Method(Generic[Response]):
    _kind: ClassVar[str]
    """grpcio's word for it, which names the functions that call and serve it."""

    def __init__(self, service: str, name: str, request: type[Any], response: type[Response]) -> None:
        self.name, self._path = name, f"/{service}/{name}"
        self._parse_request = request.FromString
        self._parse_response = response.FromString  # type: ignore[attr-defined]

    def on(self, channel: Any) -> Any:
        connect = getattr(channel, self._kind)
        return connect(self._path, request_serializer=_serialize, response_deserializer=self._parse_response)

    def call_once(self, request: Any, target: str, *arguments: Any, **options: Any) -> Any:
        """grpcio's experimental call without a channel. Only with grpcio's credentials does grpcio make it."""
        from ..grpc._channel import call_once

        named = dict(**dict(zip(list(_ONE_OFF_OPTIONS)[: len(arguments)], arguments, strict=True)), **options)
        if any(type(named.get(key)).__module__ == "grpc" for key in ("channel_credentials", "call_credentials")):
            call = getattr(import_module("grpc.experimental"), self._kind)
            return call(request, target, self._path, _serialize, self._parse_response, **named)
        return call_once(self.on, request, target, **(_ONE_OFF_OPTIONS | named))

    def _handler(self, behaviour: Callable[..., Any]) -> Any:
        return getattr(grpc, f"{self._kind}_rpc_method_handler")(behaviour, self._parse_request, _serialize)


class UnaryUnary(_Method[Response]):
    _kind = "unary_unary"

    if TYPE_CHECKING:

        def on(self, channel: _calls.C) -> _calls.UnaryUnary[_calls.C, Response]: ...
        def call_once(self, request: AnyMessage, target: str, *arguments: Any, **options: Any) -> Response: ...


class UnaryStream(_Method[Response]):
    _kind = "unary_stream"

    if TYPE_CHECKING:

        def on(self, channel: _calls.C) -> _calls.UnaryStream[_calls.C, Response]: ...
        def call_once(
            self, request: AnyMessage, target: str, *arguments: Any, **options: Any
        ) -> Iterator[Response]: ...


class StreamUnary(_Method[Response]):
    _kind = "stream_unary"

    if TYPE_CHECKING:

        def on(self, channel: _calls.C) -> _calls.StreamUnary[_calls.C, Response]: ...
        def call_once(
            self, request: Iterator[AnyMessage], target: str, *arguments: Any, **options: Any
        ) -> Response: ...


class StreamStream(_Method[Response]):
    _kind = "stream_stream"

    if TYPE_CHECKING:

        def on(self, channel: _calls.C) -> _calls.StreamStream[_calls.C, Response]: ...
        def call_once(
            self, request: Iterator[AnyMessage], target: str, *arguments: Any, **options: Any
        ) -> Iterator[Response]: ...


def add_servicer(servicer: object, server: Server, service: str, methods: Iterable[_Method[Any]]) -> None:
    """A servicer need not have every method: it may be older than its schema."""
    names = {method.name: method for method in methods}
    handlers = {name: names[name]._handler(getattr(servicer, name)) for name in names if hasattr(servicer, name)}
    if names and not handlers:
        raise AttributeError(f"{servicer!r} has none of the methods of {service}: {', '.join(names)}")
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    if hasattr(server, "add_registered_method_handlers"):
        server.add_registered_method_handlers(service, handlers)


def unimplemented(context: Any) -> NoReturn:
    context.set_code(grpc.StatusCode.UNIMPLEMENTED)
    context.set_details("Method not implemented!")
    raise NotImplementedError("Method not implemented!")


def unimplemented_method(self: object, request: object, context: Any) -> NoReturn:
    unimplemented(context)
