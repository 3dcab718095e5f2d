"""The handlers that were added to a server, and the way through its interceptors to one of them."""

import contextvars
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

from ..._native.rpc import Batch, Rpc
from ...grpc._grpcio import also_grpcios
from ...grpc._handlers import HandlerCallDetails, stream_stream_rpc_method_handler
from .context import Metadata, invocation_metadata

MethodHandler = Any
"""A `grpc.RpcMethodHandler`."""

_REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


class Method(NamedTuple):
    behaviour: Callable[..., Any]
    parse: Callable[[bytes], Any] | None
    serialize: Callable[[Any], bytes] | None
    streams_requests: bool
    streams_replies: bool
    is_async: bool

    @classmethod
    def of(cls, handler: MethodHandler) -> "Method":
        streams = bool(handler.request_streaming), bool(handler.response_streaming)
        behaviour = getattr(handler, "_".join("stream" if side else "unary" for side in streams))
        is_async = inspect.iscoroutinefunction(behaviour) or inspect.isasyncgenfunction(behaviour)
        return cls(behaviour, handler.request_deserializer, handler.response_serializer, *streams, is_async)


class _Details(NamedTuple):
    method: str
    invocation_metadata: Metadata


class CallDetails(_Details, HandlerCallDetails):  # type: ignore[misc]
    pass


def _details_of(rpc: Rpc) -> CallDetails:
    return also_grpcios(CallDetails, "HandlerCallDetails")(rpc.path, invocation_metadata(rpc))


class Hosting(NamedTuple):
    """What a `grpc.server` sets, and a `tensorwire.Server` leaves alone."""

    max_reply_bytes: int = sys.maxsize
    compression: int = 0
    shares_threads: bool = False
    """Whether the number of threads is for all services together."""
    executor: Executor | None = None
    """Runs the sync methods, while our threads wait for it."""

    def through_executor(self, work: Callable[[], None]) -> Callable[[], None]:
        if (executor := self.executor) is None:
            return work
        return lambda: executor.submit(contextvars.copy_context().run, work).result()


class Handlers:
    def __init__(self, interceptors: Iterable[Any], hosting: Hosting | None = None) -> None:
        self.hosting = hosting or Hosting()
        self._interceptors = list(interceptors)
        if strays := [each for each in self._interceptors if not hasattr(each, "intercept_service")]:
            raise TypeError(f"{strays[0]!r} is not a server interceptor: it lacks intercept_service")
        styles = {_is_async_interceptor(each) for each in self._interceptors}
        if len(styles) > 1:
            raise TypeError("interceptors must be all grpc.ServerInterceptor or all grpc.aio.ServerInterceptor")
        self.has_async_interceptors, self.has_sync_interceptors = True in styles, False in styles
        self.named: dict[str, Method] = {}
        """By path, the methods that are known before a call."""
        self._registered: dict[str, MethodHandler] = {}
        self._generic: list[Any] = []
        self.takes_any_path = bool(self._interceptors)
        """Whether Python code decides, for each call, who answers it."""

    def add_generic(self, generic: Any) -> None:
        if not hasattr(generic, "service"):
            raise TypeError(f"{generic!r} is not a grpc.GenericRpcHandler: it lacks service")
        # grpcio has no public way to list the methods of what `method_handlers_generic_handler` returns.
        if type(generic).__name__ == "DictionaryGenericHandler" and hasattr(generic, "_method_handlers"):
            self.named = self._checked(generic._method_handlers) | self.named
        else:
            self.takes_any_path = True
        self._generic.append(generic)

    def add_registered(self, service: str, by_name: Mapping[str, MethodHandler]) -> None:
        by_path = {f"/{service}/{name}": handler for name, handler in by_name.items()}
        self.named = self.named | self._checked(by_path)
        self._registered |= by_path

    def _checked(self, by_path: Mapping[str, MethodHandler]) -> dict[str, Method]:
        methods = {path: Method.of(handler) for path, handler in by_path.items()}
        if self.has_sync_interceptors and (paths := [path for path in methods if methods[path].is_async]):
            raise TypeError(f"{paths[0]} is async, so the server's interceptors must be grpc.aio.ServerInterceptor")
        return methods

    def open(self, batch: Batch) -> Rpc:
        return Rpc(batch, self.hosting.max_reply_bytes, self.hosting.compression)

    def find(self, rpc: Rpc) -> Method | None:
        if not self.takes_any_path:
            return self.named[rpc.path]
        handler = self._intercept(0, _details_of(rpc))
        return None if handler is None else Method.of(handler)

    async def find_async(self, rpc: Rpc) -> Method | None:
        handler = await self._intercept_async(0, _details_of(rpc))
        return None if handler is None else Method.of(handler)

    def _intercept(self, index: int, details: Any) -> MethodHandler:
        if index == len(self._interceptors):
            return self._look_up(details)
        return self._interceptors[index].intercept_service(partial(self._intercept, index + 1), details)

    async def _intercept_async(self, index: int, details: Any) -> MethodHandler:
        if index == len(self._interceptors):
            handler = self._look_up(details)
            return _async_reflection(handler) if handler and details.method == _REFLECTION else handler
        return await self._interceptors[index].intercept_service(partial(self._intercept_async, index + 1), details)

    def _look_up(self, details: Any) -> MethodHandler:
        if (handler := self._registered.get(details.method)) is not None:
            return handler
        return next((found for generic in self._generic if (found := generic.service(details)) is not None), None)


def _async_reflection(handler: MethodHandler) -> MethodHandler:
    """`enable_server_reflection` adds its async servicer only to grpcio's own server, but interceptors expect that."""
    if (method := Method.of(handler)).is_async:
        return handler

    async def answer(requests: AsyncIterator[Any], context: Any) -> AsyncIterator[Any]:
        async for request in requests:
            for reply in method.behaviour(iter([request]), context):
                yield reply

    return stream_stream_rpc_method_handler(answer, method.parse, method.serialize)


def _is_async_interceptor(interceptor: Any) -> bool:
    is_aios = any(
        base.__name__ == "ServerInterceptor" and "grpc.aio" in base.__module__ for base in type(interceptor).__mro__
    )
    return is_aios or inspect.iscoroutinefunction(interceptor.intercept_service)
