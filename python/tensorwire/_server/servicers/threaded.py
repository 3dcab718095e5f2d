"""Runs a sync method on the current thread. The codes and texts of failures are those of `grpc.server`."""

import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, Self

from ..._native.rpc import Batch, Rpc
from ...grpc._grpcio import also_grpcios, interface
from ...grpc._metadata import encode_metadata
from ...grpc._status import Compression, RpcError, Status, StatusCode
from ..workers import Workers
from .context import BaseContext, end, report, run_callbacks
from .handlers import Handlers, Method

# Without a deadline, grpcio counts down to the end of its clock.
_END_OF_TIME = float(2**63)


class _Cancelled(RpcError):
    pass


def _cancelled() -> _Cancelled:
    return also_grpcios(_Cancelled, "RpcError")()


@interface
class ServicerContext(BaseContext):
    """The second argument of a sync method."""

    __module__ = "tensorwire.grpc"

    _callbacks: list[Callable[[], object]] | None = None
    _has_aborted = False
    # One for all contexts: it is held for a moment, and by few calls.
    _callbacks_lock = threading.Lock()

    def __init__(self, batch: Batch, rpc: Rpc, workers: Workers) -> None:
        self._batch, self._rpc, self._workers = batch, rpc, workers

    def time_remaining(self) -> float:
        left = self._rpc.seconds_left
        return _END_OF_TIME - time.time() if left is None else max(left, 0.0)

    def add_callback(self, callback: Callable[[], object]) -> bool:
        """Another thread calls it, since the method may be blocked until then."""
        if self._rpc.is_cancelled():
            return False
        with self._callbacks_lock:
            if self._callbacks is None:
                self._events = self._workers.callback_loop()
                self._ticket, self._waker = self._events.add_waker(self._on_end)
                self._callbacks = []
            if is_in_time := self._rpc.watch(self._waker):
                self._callbacks.append(callback)
            elif not self._callbacks:
                self._events.remove_waker(self._ticket)
            return is_in_time

    def _on_end(self) -> None:
        with self._callbacks_lock:
            callbacks, self._callbacks = self._callbacks or [], []
            self._events.remove_waker(self._ticket)
        run_callbacks(self._rpc, callbacks)

    def set_compression(self, compression: Compression) -> None:
        self._rpc.set_compression(compression or 0)

    def send_initial_metadata(self, initial_metadata: Any) -> None:
        if self._rpc.is_cancelled():
            raise _cancelled()
        if not self._rpc.send_headers(encode_metadata(initial_metadata)):
            raise ValueError("Initial metadata no longer allowed!")

    def trailing_metadata(self) -> Any:
        return self._trailing_metadata

    def set_details(self, details: str | bytes) -> None:
        self._details = details if isinstance(details, bytes) else details.encode(errors="replace")

    def details(self) -> Any:
        return self._details

    def abort(self, code: StatusCode, details: str = "", trailing_metadata: Any = ()) -> NoReturn:
        if trailing_metadata:
            self.set_trailing_metadata(trailing_metadata)
        if code == StatusCode.OK:
            code, details = StatusCode.UNKNOWN, ""
        self.set_details(details)
        self._code, self._has_aborted = code, True
        # Interceptors tell an abort from a fault by this very type.
        raise Exception

    def abort_with_status(self, status: Status) -> NoReturn:
        self.set_trailing_metadata(status.trailing_metadata)
        self.abort(status.code, status.details)

    def _fail(self, code: StatusCode, details: str) -> None:
        """A code or details that the method has set come first."""
        details = details if self._details is None else self._details
        end(self._rpc, code if self._code is None else self._code, details, self._trailers)

    def _raised(self, error: BaseException, during: str) -> None:
        if isinstance(error, _Cancelled):
            self._fail(StatusCode.CANCELLED, "")
        else:
            self._fail(StatusCode.UNKNOWN, "" if self._has_aborted else f"{during}: {report(self._rpc, error)}")

    def _read(self, method: Method) -> Any:
        """None after the last request."""
        if (message := self._rpc.read()) is None:
            if self._rpc.is_cancelled():
                raise _cancelled()
            return None
        try:
            return method.parse(message) if method.parse else message
        except Exception as error:
            report(self._rpc, error)
            self._fail(StatusCode.INTERNAL, "Exception deserializing request!")
            # The method must not take the requests so far for all.
            raise _cancelled() from error

    def _serialized(self, method: Method, reply: object) -> bytes | None:
        try:
            message = method.serialize(reply) if method.serialize else reply
            if isinstance(message, bytes):
                return message
            if message is not None:
                raise TypeError(f"a reply must be serialized to bytes, not to {type(message).__name__}")
        except Exception as error:
            report(self._rpc, error)
        self._fail(StatusCode.INTERNAL, "Failed to serialize response!")
        return None

    def _write(self, method: Method, reply: object) -> bool:
        """Says whether the call goes on. None ends it."""
        if reply is None:
            self._succeed()
        elif (message := self._serialized(method, reply)) is not None:
            self._rpc.send(message)
        return self._batch.wait_for_reader()


class _Requests:
    def __init__(self, context: ServicerContext, method: Method) -> None:
        self._context, self._method = context, method

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (request := self._context._read(self._method)) is None:
            raise StopIteration
        return request

    next = __next__


def answer(handlers: Handlers, workers: Workers, batch: Batch) -> None:
    rpc = handlers.open(batch)
    try:
        method = handlers.find(rpc)
    except BaseException as error:
        report(rpc, error)
        return end(rpc, StatusCode.UNKNOWN, "Error in service handler!", [])
    if method is None:
        return end(rpc, StatusCode.UNIMPLEMENTED, "Method not found!", [])
    run(method, new_context(batch, rpc, workers))


def new_context(batch: Batch, rpc: Rpc, workers: Workers) -> ServicerContext:
    return also_grpcios(ServicerContext, "ServicerContext")(batch, rpc, workers)


def run(method: Method, context: ServicerContext) -> None:
    during, behaviour = "Exception calling application", method.behaviour
    try:
        request = _Requests(context, method) if method.streams_requests else context._read(method)
        if request is None:
            context._fail(StatusCode.UNIMPLEMENTED, f'"{context._rpc.path}" requires exactly one request message.')
        elif not method.streams_replies:
            if (message := context._serialized(method, behaviour(request, context))) is not None:
                context._succeed(message)
        elif getattr(behaviour, "experimental_non_blocking", False):
            behaviour(request, context, _sender(method, context))
        else:
            replies, during = behaviour(request, context), "Exception iterating responses"
            while context._write(method, next(replies, None)):
                pass
            # If the caller has gone, this gives back the request's share of the budget.
            end(context._rpc, StatusCode.CANCELLED, "", [])
    except BaseException as error:
        context._raised(error, during)


def _sender(method: Method, context: ServicerContext) -> Callable[[object], None]:
    """For a method that returns at once and replies later, from any thread, as grpcio's health servicer does."""
    lock = threading.Lock()

    def send(reply: object) -> None:
        with lock:
            context._write(method, reply)

    # The call stays open even if the method lets go of `send`.
    context.add_callback(lambda: None)
    return send
