"""Sync channels, and what their stubs call."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ._call import ended, under_way
from ._credentials import CallCredentials, ChannelCredentials, checked, ssl_channel_credentials
from ._grpcio import interface, not_offered
from ._handlers import Parser, Serializer
from ._interfaces import Future
from ._options import OptionPairs
from ._status import Compression
from ._transport import CallOptions, Method, Transport


@interface
class MultiCallable:
    """One method on a channel. Each way to call it takes the same arguments."""

    def __init__(self, method: Method) -> None:
        self._method = method

    def _checked(self) -> Method:
        if self._method.transport.is_closed:
            raise ValueError("Cannot invoke RPC on closed channel!")
        return self._method

    def _start(self, request: Any, options: CallOptions) -> Any:
        return under_way(self._method, self._checked().start(request, options), options.timeout, request)

    def _finish(self, request: Any, options: CallOptions) -> Any:
        """The call, once it has ended."""
        if not self._method.streams_requests:
            return ended(self._method, self._checked().call(request, options))
        call = self._start(request, options)
        try:
            call.code()
        finally:
            call.cancel()
        return call


class _OneReply(MultiCallable):
    def __call__(self, request: Any = None, *options: Any, **named: Any) -> Any:
        return self.with_call(request, *options, **named)[0]

    def with_call(self, request: Any = None, *options: Any, **named: Any) -> tuple[Any, Any]:
        """The reply, and the call with its metadata."""
        call = self._finish(named.pop("request_iterator", request), CallOptions(*options, **named))
        return call.result(), call

    def future(self, request: Any = None, *options: Any, **named: Any) -> Any:
        """Start the call, and return it as a `Future`."""
        return self._start(named.pop("request_iterator", request), CallOptions(*options, **named))


class _ManyReplies(MultiCallable):
    def __call__(self, request: Any = None, *options: Any, **named: Any) -> Any:
        return self._start(named.pop("request_iterator", request), CallOptions(*options, **named))


class UnaryUnaryMultiCallable(_OneReply):
    __module__ = "tensorwire.grpc"

    def __call__(self, request: Any = None, *options: Any, **named: Any) -> Any:
        # Only a failure needs an object for the call.
        ending = self._checked().call(request, CallOptions(*options, **named))
        if ending.code:
            raise ended(self._method, ending)
        return ending.reply


class UnaryStreamMultiCallable(_ManyReplies):
    __module__ = "tensorwire.grpc"


class StreamUnaryMultiCallable(_OneReply):
    __module__ = "tensorwire.grpc"


class StreamStreamMultiCallable(_ManyReplies):
    __module__ = "tensorwire.grpc"


class BaseChannel:
    """What stubs call, on sync and aio channels alike."""

    _transport: Transport

    def _callable(self, kind: str, method: Method) -> Any:
        raise NotImplementedError

    def _bind(self, kind: str, path: str, serialize: Serializer, parse: Parser) -> Any:
        streams = kind.startswith("stream"), kind.endswith("stream")
        return self._callable(kind, Method(self._transport, path, serialize, parse, *streams))

    def unary_unary(
        self,
        method: str,
        request_serializer: Serializer = None,
        response_deserializer: Parser = None,
        _registered_method: bool = False,
    ) -> Any:
        return self._bind("unary_unary", method, request_serializer, response_deserializer)

    def unary_stream(
        self,
        method: str,
        request_serializer: Serializer = None,
        response_deserializer: Parser = None,
        _registered_method: bool = False,
    ) -> Any:
        return self._bind("unary_stream", method, request_serializer, response_deserializer)

    def stream_unary(
        self,
        method: str,
        request_serializer: Serializer = None,
        response_deserializer: Parser = None,
        _registered_method: bool = False,
    ) -> Any:
        return self._bind("stream_unary", method, request_serializer, response_deserializer)

    def stream_stream(
        self,
        method: str,
        request_serializer: Serializer = None,
        response_deserializer: Parser = None,
        _registered_method: bool = False,
    ) -> Any:
        return self._bind("stream_stream", method, request_serializer, response_deserializer)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise not_offered("a channel of tensorwire.grpc", name)


CALLABLES: dict[str, type[MultiCallable]] = {
    "unary_unary": UnaryUnaryMultiCallable,
    "unary_stream": UnaryStreamMultiCallable,
    "stream_unary": StreamUnaryMultiCallable,
    "stream_stream": StreamStreamMultiCallable,
}


@interface
class Channel(BaseChannel):
    """Connects on first use, and again after a connection is lost or the process has forked. Threads may share it."""

    __module__ = "tensorwire.grpc"

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def _callable(self, kind: str, method: Method) -> Any:
        return CALLABLES[kind](method)

    def close(self) -> None:
        """Cancel the calls that are under way, and hang up."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def insecure_channel(
    target: str, options: OptionPairs | None = None, compression: Compression | None = None
) -> Channel:
    """A channel without TLS."""
    return Channel(Transport(target, None, options, compression))


def secure_channel(
    target: str,
    credentials: ChannelCredentials,
    options: OptionPairs | None = None,
    compression: Compression | None = None,
) -> Channel:
    """A channel with TLS."""
    return Channel(Transport(target, checked(credentials, ChannelCredentials), options, compression))


def channel_ready_future(channel: Channel) -> Future[None]:
    """Is done once the channel has reached a server."""
    transport = checked(channel, Channel)._transport
    return under_way(Method(transport, "any method", None, None, False, False), transport.connect(None, True), None, ())


def call_once(
    bind: Callable[[Channel], Any],
    request: Any,
    target: str,
    *,
    options: OptionPairs,
    channel_credentials: ChannelCredentials | None,
    call_credentials: CallCredentials | None,
    insecure: bool,
    wait_for_ready: bool | None,
    **named: Any,
) -> Any:
    """For the functions of generated modules that take a target in place of a channel."""
    if insecure and channel_credentials:
        raise ValueError("give either insecure or channel_credentials")
    channel = _kept_channel(target, tuple(options or ()), channel_credentials, insecure)
    return bind(channel)(request, credentials=call_credentials, wait_for_ready=wait_for_ready is not False, **named)


@functools.lru_cache(maxsize=16)
def _kept_channel(target: str, options: OptionPairs, credentials: ChannelCredentials | None, insecure: bool) -> Channel:
    return Channel(Transport(target, None if insecure else credentials or ssl_channel_credentials(), options, None))
