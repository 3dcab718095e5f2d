"""aio channels, and what their stubs call."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from .._call import CANCELLED
from .._channel import BaseChannel
from .._credentials import ChannelCredentials, checked
from .._grpcio import interface
from .._interceptors import check_interceptors
from .._options import OptionPairs
from .._status import Compression
from .._transport import CallOptions, Method, Transport
from ._call import usage_error
from ._interceptors import intercepted_call


@interface
class _MultiCallable:
    def __init__(self, method: Method, intercepts: Sequence[Callable[..., Any]]) -> None:
        self._method, self._intercepts = method, intercepts

    def __call__(self, request: Any = None, *options: Any, **named: Any) -> Any:
        request = named.pop("request_iterator", request)
        return intercepted_call(self._intercepts, self._method, request, CallOptions(*options, **named))


class UnaryUnaryMultiCallable(_MultiCallable):
    pass


class UnaryStreamMultiCallable(_MultiCallable):
    pass


class StreamUnaryMultiCallable(_MultiCallable):
    pass


class StreamStreamMultiCallable(_MultiCallable):
    pass


_CALLABLES = [
    [UnaryUnaryMultiCallable, UnaryStreamMultiCallable],
    [StreamUnaryMultiCallable, StreamStreamMultiCallable],
]


@interface
class Channel(BaseChannel):
    """Like the sync channel. It serves one event loop at a time."""

    def __init__(self, transport: Transport, interceptors: Sequence[Any] | None) -> None:
        self._transport, self._interceptors = transport, list(interceptors or ())
        check_interceptors(self._interceptors)

    def _callable(self, kind: str, method: Method) -> Any:
        intercepts = [getattr(each, f"intercept_{kind}", None) for each in self._interceptors]
        return _CALLABLES[method.streams_requests][method.streams_replies](method, list(filter(None, intercepts)))

    async def channel_ready(self) -> None:
        """Return once the channel has reached a server."""
        if not self._transport.is_closed:
            probe = self._transport.connect(None, True)
            try:
                await self._transport.here().wakeup.result(probe.finished, None)
            finally:
                probe.cancel(*CANCELLED)
        if self._transport.is_closed:
            raise usage_error("Channel is closed.")

    async def close(self, grace: float | None = None) -> None:
        """Give the calls that are under way `grace` seconds, cancel them, and hang up."""
        was_closed, self._transport.is_closed = self._transport.is_closed, True
        try:
            if grace and not was_closed:
                here = self._transport.here()
                await here.wakeup.result(here.channel.idle, grace)
        finally:
            self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def insecure_channel(
    target: str,
    options: OptionPairs | None = None,
    compression: Compression | None = None,
    interceptors: Sequence[Any] | None = None,
) -> Channel:
    """A channel without TLS."""
    return Channel(Transport(target, None, options, compression), interceptors)


def secure_channel(
    target: str,
    credentials: ChannelCredentials,
    options: OptionPairs | None = None,
    compression: Compression | None = None,
    interceptors: Sequence[Any] | None = None,
) -> Channel:
    """A channel with TLS."""
    return Channel(Transport(target, checked(credentials, ChannelCredentials), options, compression), interceptors)
