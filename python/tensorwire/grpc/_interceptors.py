"""Client interceptors on sync channels."""

from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

from ._call import RpcCall
from ._channel import CALLABLES, Channel, MultiCallable, _ManyReplies, _OneReply
from ._credentials import checked
from ._interfaces import ClientCallDetails
from ._status import RpcError, StatusCode
from ._transport import CallOptions, Ending, Method


class _Fields(NamedTuple):
    method: str
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None
    compression: Any


class _Details(_Fields, ClientCallDetails):
    pass


def passed_on(details: Any, method: Method, options: CallOptions) -> tuple[Method, CallOptions]:
    """An attribute that an interceptor's details lack stays as it was."""
    path = getattr(details, "method", method.path)
    options = CallOptions(*(getattr(details, name, value) for name, value in options._asdict().items()))
    return method._replace(path=path.decode() if isinstance(path, bytes) else path), options


def check_interceptors(interceptors: Iterable[Any]) -> None:
    for interceptor in interceptors:
        if not any(hasattr(interceptor, f"intercept_{kind}") for kind in CALLABLES):
            raise TypeError(
                f"{interceptor!r} is not a client interceptor: it has no method such as intercept_unary_unary"
            )


class _Raised(RpcCall):
    """Stands for a call that an exception kept from being made."""

    _ending = Ending(StatusCode.INTERNAL.value[0], "Exception raised while intercepting the RPC")

    def __init__(self, method: Method, error: Exception) -> None:
        self._method, self._error = method, error

    def exception(self, timeout: float | None = None) -> Exception:
        return self._error

    def traceback(self, timeout: float | None = None) -> TracebackType | None:
        return self._error.__traceback__

    def result(self, timeout: float | None = None) -> NoReturn:
        raise self._error

    __next__ = next = result


class _Intercepted(MultiCallable):
    def __init__(self, method: Method, intercept: Callable[..., Any], inner: Callable[[Method], MultiCallable]) -> None:
        self._method, self._intercept, self._inner = method, intercept, inner

    def _start(self, request: Any, options: CallOptions) -> Any:
        def continuation(details: Any, request: Any) -> Any:
            method, changed = passed_on(details, self._method, options)
            return self._inner(method)._start(request, changed)

        try:
            return self._intercept(continuation, _Details(self._method.path, *options), request)
        except Exception as error:
            return _Raised(self._method, error)

    def _finish(self, request: Any, options: CallOptions) -> Any:
        def continuation(details: Any, request: Any) -> Any:
            method, changed = passed_on(details, self._method, options)
            try:
                return self._inner(method)._finish(request, changed)
            except Exception as error:
                return error if isinstance(error, RpcError) else _Raised(method, error)

        return self._intercept(continuation, _Details(self._method.path, *options), request)


class _InterceptedOneReply(_Intercepted, _OneReply):
    pass


class _InterceptedManyReplies(_Intercepted, _ManyReplies):
    pass


class _InterceptedChannel(Channel):
    def __init__(self, inner: Channel, interceptor: Any) -> None:
        self._transport, self._inner, self._interceptor = inner._transport, inner, interceptor

    def _callable(self, kind: str, method: Method) -> Any:
        if not (intercept := getattr(self._interceptor, f"intercept_{kind}", None)):
            return self._inner._callable(kind, method)
        wrapper = _InterceptedManyReplies if method.streams_replies else _InterceptedOneReply
        return wrapper(method, intercept, lambda changed: self._inner._callable(kind, changed))


def intercept_channel(channel: Channel, *interceptors: Any) -> Channel:
    """A view of `channel` whose calls pass through the interceptors, from the first to the last."""
    check_interceptors(interceptors)
    for interceptor in reversed(interceptors):
        channel = _InterceptedChannel(checked(channel, Channel), interceptor)
    return channel
