"""Responses, and their way to the server."""

from collections.abc import Collection, Iterable
from typing import Any

from numpy.typing import NDArray

from ...._server.processes import current
from . import context
from .errors import TritonError, TritonModelException, not_offered
from .tensors import Arrays, Tensor, checked, find

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1

Content = Arrays | tuple[int, str] | None
"""Outputs, or a status code with its message, or nothing."""
Reply = tuple[int, Content, bool]
"""With the request's number, and whether it is the last."""

# One thread may send to many streams, so it waits for a slow reader only this seldom.
_BYTES_BETWEEN_WAITS = 8 << 20
_BYTES_FOR_A_REPLY = 256


class InferenceResponse:
    __slots__ = ("_error", "_tensors")

    def __init__(
        self, output_tensors: Iterable[Tensor] = (), error: TritonError | None = None, parameters: object = None
    ) -> None:
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}")
        if parameters:
            raise TritonModelException(not_offered("the parameters of a response"))
        self._tensors, self._error = checked(output_tensors), error

    def output_tensors(self) -> list[Tensor]:
        return self._tensors.copy()

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return find(inference_response.output_tensors(), name)


class InferenceResponseSender:
    """Answers one request, from any thread."""

    __slots__ = ("_is_closed", "_is_decoupled", "_number", "_sent_bytes", "_wanted")

    def __init__(self, number: int, wanted: Collection[str], is_decoupled: bool) -> None:
        self._number, self._wanted, self._is_decoupled = number, wanted, is_decoupled
        self._is_closed, self._sent_bytes = False, 0

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            raise TritonModelException(f"flags must be 0 or TRITONSERVER_RESPONSE_COMPLETE_FINAL, not {flags!r}")
        if not self._is_decoupled and (response is None or not flags):
            raise TritonModelException("a model that is not decoupled must send one response, with the final flag")
        if response is None and not flags:
            raise TritonModelException("send needs a response, or the final flag")
        _, content, _ = reply = self._reply(response, bool(flags))
        current.parent().tell("answer", *reply)
        self._sent_bytes += _BYTES_FOR_A_REPLY + (sum(map(_size, content.values())) if isinstance(content, dict) else 0)
        if self._sent_bytes >= _BYTES_BETWEEN_WAITS and not flags:
            self._sent_bytes = 0
            current.parent().ask("wait_for_reader", self._number).result()

    def is_cancelled(self) -> bool:
        return not self._is_closed and current.parent().ask("is_request_cancelled", self._number).result()

    def _reply(self, response: InferenceResponse | None, is_last: bool) -> Reply:
        if response is not None and not isinstance(response, InferenceResponse):
            raise TritonModelException(f"expected an InferenceResponse, not {type(response).__name__}")
        if self._is_closed:
            raise TritonModelException("the request has had its final response")
        self._is_closed = is_last
        if response is None:
            return self._number, None, is_last
        if (error := response._error) is not None:
            return self._number, (int(error.code()), error.message()), is_last
        wanted = self._wanted
        return self._number, {each._name: each._sent for each in response._tensors if each._name in wanted}, is_last

    def __del__(self) -> None:
        if not self._is_closed:
            context.later(current.parent().tell, "dropped", self._number)


def _size(array: NDArray[Any]) -> int:
    return sum(map(len, array.flat)) + array.nbytes if array.dtype.hasobject else array.nbytes
