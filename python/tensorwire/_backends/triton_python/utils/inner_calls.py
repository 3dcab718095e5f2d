"""Calls to other models, which Triton names business logic scripting. The parent's `Listener` makes them."""

import contextlib
import itertools
from concurrent.futures import CancelledError, Future
from typing import Any, Self

from ...._errors import RpcError
from ...._server.processes import current
from . import context
from .errors import TritonError
from .responses import InferenceResponse
from .tensors import Arrays, received

InnerCall = tuple[Arrays, dict[str, Any]]
"""Its inputs, and the options of `Server.predict`."""


class ResponseIterator:
    """The responses of a decoupled model. Dropping it cancels the call."""

    _numbers = itertools.count()

    def __init__(self, call: InnerCall) -> None:
        self._number = next(self._numbers)
        self._next, self._has_ended = _ask(call, "open_stream", self._number), False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InferenceResponse:
        with contextlib.suppress(CancelledError):  # By another thread.
            if not self._has_ended:
                response, goes_on = _read(self._next)
                if goes_on and not self._has_ended:
                    self._next = current.parent().ask("next_reply", self._number)
                else:
                    self.cancel()
                return response
        raise StopIteration

    def cancel(self) -> None:
        self._has_ended = True
        _close(self._number, self._next)

    def __del__(self) -> None:
        if not self._has_ended:
            context.later(_close, self._number, self._next)


def _close(number: int, reading: Future[Any]) -> None:
    reading.cancel()
    current.parent().tell("close_stream", number)


def predict(call: InnerCall) -> InferenceResponse:
    return _read(_ask(call, "predict"))[0]


def predict_async(call: InnerCall, decoupled: bool) -> Any:
    import asyncio  # It is slow to import.

    async def finish() -> InferenceResponse | ResponseIterator:
        with contextlib.suppress(RpcError):
            await asyncio.wrap_future(first)
        return responses or _read(first)[0]

    loop = asyncio.get_running_loop()
    responses = ResponseIterator(call) if decoupled else None
    first = responses._next if responses else _ask(call, "predict")
    return loop.create_task(finish())


def _ask(call: InnerCall, *question: Any) -> Future[Any]:
    return current.parent().ask(*question, current.call_id.get(), context.server_id, *call)


def _read(reply: Future[Any]) -> tuple[InferenceResponse, bool]:
    """With whether more may follow. As in Triton, an end that comes by itself is an empty response."""
    try:
        if (result := reply.result()) is None:
            return InferenceResponse(), False
    except RpcError as error:
        # Triton does not keep the code either. The callee's NOT_FOUND would mislead this model's caller.
        return InferenceResponse(error=TritonError(error.message)), False
    outputs, attributes = result
    return InferenceResponse(received(outputs)), not attributes.get("parameters", {}).get("triton_final_response")
