"""Calls to a server's models from within its process. Native code finds the calling handler in a context variable."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from typing import Any, TypedDict

from .._client.base import check_options, with_metadata
from .._client.results import Outputs
from .._errors import RpcError, StatusCode
from .._native.rpc import LocalCall
from .._rpc.metadata import Metadata
from .._rpc.tracing import trace_headers
from .._rpc.wakeup import Wakeup
from .call import Parameter
from .event_loop import REPLIES_IN_A_ROW, EventLoop
from .lifecycle import Lifecycle


class LocalOptions(TypedDict, total=False):
    model: str | None
    version: int | str | None
    label: str | None
    signature: str | None
    outputs: Iterable[str] | None
    id: str | None
    parameters: Mapping[str, Parameter] | None
    input_parameters: Mapping[str, Mapping[str, Parameter]] | None
    timeout: float | None
    metadata: Metadata | Callable[[], Metadata] | None


_DEFAULTS = {"model": "default"}


class LocalCalls:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._this_thread = threading.local()

    def predict(self, inputs: Any, options: Mapping[str, Any]) -> Outputs:
        try:
            outputs: Outputs = self._start("predict", inputs, options, is_blocking=True).wait()
        except RpcError as error:
            _name_callee(error, options)
            raise
        return outputs

    def predict_async(self, inputs: Any, options: Mapping[str, Any]) -> Awaitable[Outputs]:
        return self._next_reply(self._start("predict", inputs, options, is_blocking=False), options, _deadline(options))

    def stream(self, inputs: Any, options: Mapping[str, Any]) -> Generator[Outputs, None, None]:
        return _replies(self._start("stream", inputs, options, is_blocking=True), options)

    def stream_async(self, inputs: Any, options: Mapping[str, Any]) -> AsyncGenerator[Outputs, None]:
        call = self._start("stream", inputs, options, is_blocking=False)
        return self._async_replies(call, options, _deadline(options))

    def _start(self, method: str, inputs: Any, options: Mapping[str, Any], is_blocking: bool) -> LocalCall:
        checked = check_options(method, options, LocalOptions.__optional_keys__, _DEFAULTS)
        if not (running := self._lifecycle.running):
            raise RpcError(StatusCode.UNAVAILABLE, "the server is not running")
        if running.spans or "metadata" in checked:
            checked["metadata"] = with_metadata(trace_headers() if running.spans else [], checked.get("metadata"))
        try:
            return running.local_client.start(inputs, checked, method == "stream", is_blocking)
        except RpcError as error:
            _name_callee(error, options)
            raise

    async def _async_replies(
        self, call: LocalCall, options: Mapping[str, Any], deadline: float | None
    ) -> AsyncGenerator[Outputs, None]:
        try:
            while True:
                for _ in range(REPLIES_IN_A_ROW):
                    if (outputs := await self._next_reply(call, options, deadline)) is None:
                        return
                    yield outputs
                await asyncio.sleep(0)
        finally:
            call.cancel()

    async def _next_reply(self, call: LocalCall, options: Mapping[str, Any], deadline: float | None) -> Any:
        loop, running = asyncio.get_running_loop(), self._lifecycle.running
        events = running.workers.event_loop_of(loop) if running else None
        timer = None if deadline is None else loop.call_later(deadline - time.monotonic(), call.wake)
        try:
            return await (_on_own_loop(call, events) if events else self._wakeup().result(lambda: call))
        except RpcError as error:
            _name_callee(error, options)
            raise
        finally:
            if timer:
                timer.cancel()

    def _wakeup(self) -> Wakeup:
        """For an event loop that is not the server's."""
        if not hasattr(self._this_thread, "wakeup"):
            self._this_thread.wakeup = Wakeup()
        wakeup: Wakeup = self._this_thread.wakeup
        return wakeup


async def _on_own_loop(call: LocalCall, events: EventLoop) -> Any:
    """That loop watches a socket for its queues already, so a wait needs no system call of its own."""
    woken: asyncio.Future[None] | None = None

    def wake() -> None:
        if woken and not woken.done():
            woken.set_result(None)

    ticket, waker = events.add_waker(wake)
    try:
        while (reply := call.poll(waker)) is NotImplemented:
            woken = events.loop.create_future()
            await woken
    except BaseException:
        call.cancel()
        raise
    finally:
        events.remove_waker(ticket)
    return reply


def _replies(call: LocalCall, options: Mapping[str, Any]) -> Generator[Outputs, None, None]:
    try:
        yield from iter(call.wait, None)
    except RpcError as error:
        _name_callee(error, options)
        raise
    finally:
        call.cancel()


def _deadline(options: Mapping[str, Any]) -> float | None:
    """An inherited one needs no timer, since it cancels the parent. The margin is for a timer that fires early."""
    timeout = options.get("timeout")
    return None if timeout is None else time.monotonic() + timeout + 0.02


def _name_callee(error: RpcError, options: Mapping[str, Any]) -> None:
    error._callee = options.get("model") or _DEFAULTS["model"]
