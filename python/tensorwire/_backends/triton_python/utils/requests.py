"""Requests: those that a model gets, and those that it makes of other models."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .errors import TritonModelException, not_offered
from .inner_calls import InnerCall, ResponseIterator, predict, predict_async
from .responses import InferenceResponse, InferenceResponseSender
from .tensors import Arrays, Tensor, checked, find, received

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_MEMORY_GPU = 0
TRITONSERVER_MEMORY_CPU = 1

_FLAGS = {
    "sequence_start": TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
    "sequence_end": TRITONSERVER_REQUEST_FLAG_SEQUENCE_END,
}
# The protocol carries these as parameters, and Triton does not show them as such.
_RESERVED = {*_FLAGS, "sequence_id", "priority", "timeout", "binary_data_output"}


class PreferredMemory(NamedTuple):
    """Has no effect: every tensor is on the CPU."""

    preferred_memory_type: int
    preferred_device_id: int = 0


class InferenceTrace:
    def get_context(self) -> None:
        """As in a Triton that does not trace."""


class InferenceRequest:
    __slots__ = ("_id", "_inputs", "_model", "_outputs", "_parameters", "_sender")

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Mapping[str, bool | int | float | str] | None = None,
    ) -> None:
        self._parameters: dict[str, Any] = dict(parameters or {})
        for key, value in self._parameters.items():
            if not isinstance(key, str) or not isinstance(value, int | float | str):
                raise TritonModelException(
                    f"a parameter has a name and a bool, number or str, unlike {key!r}: {value!r}"
                )
        self._parameters |= {
            key: value for key, value in (("sequence_id", correlation_id), ("timeout", timeout)) if value
        }
        self.set_flags(flags)
        self._id, self._inputs = request_id, checked(inputs)
        self._outputs: Collection[str] = list(dict.fromkeys(requested_output_names))
        self._model = model_name, None if model_version == -1 else model_version
        self._sender: InferenceResponseSender | None = None

    def inputs(self) -> list[Tensor]:
        return self._inputs.copy()

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> Any:
        return self._parameters.get("sequence_id", 0)

    def flags(self) -> int:
        return sum(bit for key, bit in _FLAGS.items() if self._parameters.get(key))

    def set_flags(self, flags: int) -> None:
        kept = {key: value for key, value in self._parameters.items() if key not in _FLAGS}
        self._parameters = kept | {key: True for key, bit in _FLAGS.items() if flags & bit}

    def timeout(self) -> Any:
        """In microseconds."""
        return self._parameters.get("timeout", 0)

    def parameters(self) -> str:
        """As JSON."""
        own = {key: value for key, value in self._parameters.items() if key not in _RESERVED}
        return json.dumps(own, ensure_ascii=False, separators=(",", ":"))

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            raise TritonModelException("only a request that execute has got has a response sender")
        return self._sender

    def is_cancelled(self) -> bool:
        return self.get_response_sender().is_cancelled()

    def set_release_flags(self, flags: int) -> None:
        if flags != TRITONSERVER_REQUEST_RELEASE_ALL:
            raise TritonModelException(not_offered("the rescheduling of a request"))

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        """Call another model. A failure is a response with an error."""
        return ResponseIterator(self._as_call()) if decoupled else predict(self._as_call())

    def async_exec(self, decoupled: bool = False) -> Any:
        """Starts the call at once, and returns asyncio's future for what `exec` would."""
        return predict_async(self._as_call(), decoupled)

    def _as_call(self) -> InnerCall:
        model, version = self._model
        options = {"model": model, "version": version, "outputs": list(self._outputs), "id": self._id}
        return {tensor._name: tensor._sent for tensor in self._inputs}, options | {"parameters": self._parameters}


def incoming(sender: InferenceResponseSender, inputs: Arrays, id: str, parameters: dict[str, Any]) -> InferenceRequest:
    request = object.__new__(InferenceRequest)
    request._id, request._inputs, request._parameters = id, received(inputs), parameters
    request._model, request._outputs, request._sender = ("", None), sender._wanted, sender
    return request


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return find(inference_request.inputs(), name)
