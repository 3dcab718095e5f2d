"""A `Call` in a worker process. Its values are copied there, and its methods ask the parent."""

import time
from dataclasses import dataclass
from typing import Any

from ..._rpc.metadata import Headers
from ..._rpc.tracing import is_traced, trace_headers
from ..batching import BatchRule
from ..call import Call, Parameter, served
from . import current

PackedCall = tuple[str, int, list[tuple[Any, ...]], tuple[Any, ...] | None]
"""Plain tuples, which are sent without pickle."""
PackedContext = tuple[PackedCall | None, Headers | None] | None
"""The call and the trace context, unless the handler needs neither."""


@dataclass
class _Caller:
    """Stands for the native `Caller`."""

    call_id: int
    index: int
    rows: int
    protocol: str
    method: str
    signature: str
    id: str
    outputs: list[str]
    parameters: dict[str, Parameter]
    input_parameters: dict[str, dict[str, Parameter]]
    output_parameters: dict[str, dict[str, Parameter]]
    headers: list[tuple[str, bytes]]
    deadline: float | None

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def is_cancelled(self) -> Any:
        return current.parent().ask("is_cancelled", self.call_id, self.index).result()

    def set_reply_headers(self, headers: list[tuple[str, bytes]]) -> None:
        current.parent().ask("set_reply_headers", self.call_id, self.index, headers).result()


def pack_context(call: Call | None) -> PackedContext:
    trace = trace_headers() if is_traced.get() else None
    return None if call is None and trace is None else (pack_call(call) if call else None, trace)


def pack_call(call: Call) -> PackedCall:
    callers = [
        (
            caller.rows,
            caller.protocol,
            caller.method,
            caller.signature,
            caller.id,
            caller.outputs,
            caller.parameters,
            caller.input_parameters,
            caller.output_parameters,
            caller.headers,
            None if (left := caller.seconds_left) is None else time.monotonic() + left,
        )
        for caller in call._callers
    ]
    return call.model, call.version, callers, None if (rule := call._rule) is None else tuple(rule)


def unpack_call(call_id: int, packed: PackedCall) -> Call:
    model, version, members, rule = packed
    callers: Any = [_Caller(call_id, index, *member) for index, member in enumerate(members)]
    return served(callers, model, version, None if rule is None else BatchRule(*rule))
