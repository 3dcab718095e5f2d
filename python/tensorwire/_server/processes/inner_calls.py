"""`Server.predict` in a worker process. A Server there stands for the parent's, which makes the call."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Generator, Mapping
from concurrent.futures import Future
from typing import Any

from ..._client.base import check_options, with_metadata
from ..._client.results import Outputs
from ..._rpc.metadata import from_headers
from ..._rpc.tracing import is_traced, trace_headers
from ..local_calls import LocalOptions
from . import current
from .host import sendable
from .server_names import Names

_stream_ids = itertools.count()


class CallsToParent:
    """It has the methods of `LocalCalls`. `Listener` is the parent's half."""

    def __init__(self, names: Names) -> None:
        self._names = names

    def predict(self, inputs: Any, options: Mapping[str, Any]) -> Any:
        _refuse_blocking("predict")
        return _wait(current.parent().ask("predict", *self._request("predict", inputs, options)))

    async def predict_async(self, inputs: Any, options: Mapping[str, Any]) -> Any:
        return await _wait_async(current.parent().ask("predict", *self._request("predict", inputs, options)))

    def stream(self, inputs: Any, options: Mapping[str, Any]) -> Generator[Outputs, None, None]:
        _refuse_blocking("stream")
        return _replies(self._request("stream", inputs, options))

    def stream_async(self, inputs: Any, options: Mapping[str, Any]) -> AsyncGenerator[Outputs, None]:
        return _async_replies(self._request("stream", inputs, options))

    def _request(self, method: str, inputs: Any, options: Mapping[str, Any]) -> tuple[Any, ...]:
        checked = check_options(method, options, LocalOptions.__optional_keys__, {})
        if headers := with_metadata(trace_headers() if is_traced.get() else [], checked.pop("metadata", None)):
            checked["metadata"] = from_headers(headers)
        return current.call_id.get(), self._names, sendable(inputs, "input"), checked


def _replies(request: tuple[Any, ...]) -> Generator[Outputs, None, None]:
    parent, id = current.parent(), next(_stream_ids)
    try:
        reply = parent.ask("open_stream", id, *request)
        while (outputs := _wait(reply)) is not None:
            yield outputs
            reply = parent.ask("next_reply", id)
    finally:
        parent.tell("close_stream", id)


async def _async_replies(request: tuple[Any, ...]) -> AsyncGenerator[Outputs, None]:
    parent, id = current.parent(), next(_stream_ids)
    try:
        reply = parent.ask("open_stream", id, *request)
        while (outputs := await _wait_async(reply)) is not None:
            yield outputs
            reply = parent.ask("next_reply", id)
    finally:
        parent.tell("close_stream", id)


def _wait(reply: Future[Any]) -> Outputs | None:
    try:
        return _outputs(reply.result())
    finally:
        reply.cancel()


async def _wait_async(reply: Future[Any]) -> Outputs | None:
    return _outputs(await asyncio.wrap_future(reply))


def _outputs(reply: tuple[dict[str, Any], dict[str, Any]] | None) -> Outputs | None:
    if reply is None:
        return None
    outputs = Outputs(reply[0])
    vars(outputs).update(reply[1])
    return outputs


def _refuse_blocking(method: str) -> None:
    """The parent cannot see that this process's event loop is held up, and so would miss a deadlock."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    if current.call_id.get() is not None:
        raise RuntimeError(f"server.{method} would block the worker's event loop; use server.{method}_async")
