"""A call on a sync channel. As in grpcio, one object is the call, its future, its replies and its error."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self

from .._native import rpc
from ._grpcio import also_grpcios
from ._interfaces import Call, Future
from ._metadata import Metadatum, decode_metadata
from ._status import CODES, FutureCancelledError, FutureTimeoutError, RpcError, StatusCode
from ._transport import Ending, LocalFailure, Method, deadline_after, logger, time_until

CANCELLED = StatusCode.CANCELLED.value[0], "Locally cancelled by application!"


class RpcCall(RpcError, Call, Future[Any]):
    _native: rpc.GrpcCall
    """Absent if the call had ended when this was made."""
    _ending: Ending | None = None
    _deadline: float | None = None
    _owns_stream = False

    def __init__(self, method: Method) -> None:
        self._method = method

    def _wait(self, timeout: float | None = None) -> Ending:
        if self._ending is None:
            if (finished := self._native.finished(timeout).wait()) is None:
                raise also_grpcios(FutureTimeoutError, "FutureTimeoutError")
            ending = self._method.ending(*finished)
            self._ending = self._ending or ending
        return self._ending

    def initial_metadata(self) -> tuple[Metadatum, ...]:
        return decode_metadata((self._ending or Ending(*self._native.begun().wait())).headers)

    def trailing_metadata(self) -> tuple[Metadatum, ...]:
        return decode_metadata(self._wait().trailers)

    def code(self) -> StatusCode:
        return CODES[self._wait().code]

    def details(self) -> str:
        return self._wait().details

    def debug_error_string(self) -> str:
        return f"{self.code().name}:{self.details()}"

    def time_remaining(self) -> float | None:
        return time_until(self._deadline)

    def done(self) -> bool:
        return self._ending is not None or self._native.is_done()

    def running(self) -> bool:
        return not self.done()

    is_active = running

    def cancel(self) -> bool:
        return self._ending is None and self._native.cancel(*CANCELLED)

    def cancelled(self) -> bool:
        return self.done() and self._wait()[:2] == CANCELLED

    def exception(self, timeout: float | None = None) -> Exception | None:
        if (ending := self._wait(timeout))[:2] == CANCELLED:
            raise also_grpcios(FutureCancelledError, "FutureCancelledError")
        return self if ending.code else None

    def result(self, timeout: float | None = None) -> Any:
        if self.exception(timeout):
            raise self
        return self._wait().reply

    def traceback(self, timeout: float | None = None) -> TracebackType | None:
        try:
            self.result(timeout)
        except RpcError:
            return self.__traceback__
        return None

    def add_callback(self, callback: Callable[[], object]) -> bool:
        if self.done():
            return False
        watcher = self._method.transport.here().watcher
        return watcher.call_when_done(self._native.finished(None), partial(self._run, callback))

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if not self.add_callback(partial(fn, self)):
            fn(self)

    def _run(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except Exception:
            logger.exception("a callback of a call to %a failed", self._method.path)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._owns_stream and (reply := self._native.read().wait()) is not None:
            try:
                return self._method.decode(reply)
            except LocalFailure as failure:
                failure.end(self._native)
                self._ending, self._owns_stream = failure.ending, False
        if self._wait().code:
            raise self
        raise StopIteration

    next = __next__

    def __repr__(self) -> str:
        state = f"{self.code().name}: {self.details()!r}" if self.done() else "under way"
        return f"<call to {self._method.path}, {state}>"

    __str__ = __repr__

    def __del__(self) -> None:
        if self._owns_stream:
            self._native.cancel(*CANCELLED)


def _new(method: Method) -> RpcCall:
    return also_grpcios(RpcCall, "RpcError", "Call", "Future")(method)


def ended(method: Method, ending: Ending) -> RpcCall:
    call = _new(method)
    call._ending = ending
    return call


def under_way(method: Method, native: rpc.GrpcCall, timeout: float | None, requests: Iterable[Any]) -> RpcCall:
    call = _new(method)
    call._native, call._deadline, call._owns_stream = native, deadline_after(timeout), method.streams_replies
    if method.streams_requests:
        threading.Thread(target=_send, args=(method, native, requests), name="tensorwire requests", daemon=True).start()
    return call


def _send(method: Method, native: rpc.GrpcCall, requests: Iterable[Any]) -> None:
    try:
        if not native.is_done() and all(native.write(method.encode(request)).wait() for request in requests):
            native.write(None).wait()
    except LocalFailure as failure:
        failure.end(native)
    except BaseException:
        method.iteration_failed().end(native)
