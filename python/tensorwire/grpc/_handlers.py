"""How a server is told of methods. grpcio's servers take these too."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

Behaviour = Callable[..., Any]
Parser = Callable[[bytes], Any] | None
Serializer = Callable[[Any], bytes] | None


class RpcMethodHandler(NamedTuple):
    """One method. Of the four behaviours, it has that of its kind."""

    request_streaming: bool
    response_streaming: bool
    request_deserializer: Parser
    response_serializer: Serializer
    unary_unary: Behaviour | None = None
    unary_stream: Behaviour | None = None
    stream_unary: Behaviour | None = None
    stream_stream: Behaviour | None = None


class HandlerCallDetails:
    """What is known of a call before its method is chosen."""

    method: str
    invocation_metadata: tuple[tuple[str, Any], ...]


@runtime_checkable
class GenericRpcHandler(Protocol):
    """Chooses the method for each call, or leaves that to the next handler."""

    def service(self, handler_call_details: HandlerCallDetails) -> RpcMethodHandler | None: ...


@runtime_checkable
class ServiceRpcHandler(GenericRpcHandler, Protocol):
    def service_name(self) -> str: ...


@runtime_checkable
class ServerInterceptor(Protocol):
    """Sees each call first. It gives what `continuation` finds, a wrapper of that, or a handler of its own."""

    def intercept_service(
        self,
        continuation: Callable[[HandlerCallDetails], RpcMethodHandler | None],
        handler_call_details: HandlerCallDetails,
    ) -> RpcMethodHandler | None: ...


class DictionaryGenericHandler(ServiceRpcHandler):
    """Its name and `_method_handlers` are those of grpcio's, so a server can list the methods of either."""

    def __init__(self, service: str, by_name: Mapping[str, RpcMethodHandler]) -> None:
        self._name = service
        self._method_handlers = {f"/{service}/{name}": handler for name, handler in by_name.items()}

    def service_name(self) -> str:
        return self._name

    def service(self, handler_call_details: HandlerCallDetails) -> RpcMethodHandler | None:
        return self._method_handlers.get(handler_call_details.method)


def method_handlers_generic_handler(service: str, method_handlers: Mapping[str, RpcMethodHandler]) -> ServiceRpcHandler:
    """The methods of one service, by name, for `add_generic_rpc_handlers`."""
    return DictionaryGenericHandler(service, method_handlers)


def unary_unary_rpc_method_handler(
    behavior: Behaviour, request_deserializer: Parser = None, response_serializer: Serializer = None
) -> RpcMethodHandler:
    return RpcMethodHandler(False, False, request_deserializer, response_serializer, unary_unary=behavior)


def unary_stream_rpc_method_handler(
    behavior: Behaviour, request_deserializer: Parser = None, response_serializer: Serializer = None
) -> RpcMethodHandler:
    return RpcMethodHandler(False, True, request_deserializer, response_serializer, unary_stream=behavior)


def stream_unary_rpc_method_handler(
    behavior: Behaviour, request_deserializer: Parser = None, response_serializer: Serializer = None
) -> RpcMethodHandler:
    return RpcMethodHandler(True, False, request_deserializer, response_serializer, stream_unary=behavior)


def stream_stream_rpc_method_handler(
    behavior: Behaviour, request_deserializer: Parser = None, response_serializer: Serializer = None
) -> RpcMethodHandler:
    return RpcMethodHandler(True, True, request_deserializer, response_serializer, stream_stream=behavior)
