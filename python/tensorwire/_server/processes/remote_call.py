"""A `Call` in a worker process. Its values are copied there, and its methods send a question to the parent."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..batching import BatchRule
from ..call import Call, Parameter, served


class Question(NamedTuple):
    about: Literal["is_cancelled", "set_reply_headers"]
    caller: int = 0
    arguments: tuple[Any, ...] = ()


Ask = Callable[[Question], Any]


@dataclass
class _Caller:
    """Stands for the native `Caller`."""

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
    ask: Any = None

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def is_cancelled(self) -> bool:
        # Once the call has ended, `ask` returns None, which counts as cancelled.
        return self.ask(Question("is_cancelled", self.index)) is not False

    def set_reply_headers(self, headers: list[tuple[str, bytes]]) -> None:
        self.ask(Question("set_reply_headers", self.index, (headers,)))


class PackedCall(NamedTuple):
    model: str
    version: int
    callers: list[_Caller]
    rule: BatchRule | None

    @classmethod
    def of(cls, call: Call) -> "PackedCall":
        callers = [
            _Caller(
                index=index,
                rows=caller.rows,
                protocol=caller.protocol,
                method=caller.method,
                signature=caller.signature,
                id=caller.id,
                outputs=caller.outputs,
                parameters=caller.parameters,
                input_parameters=caller.input_parameters,
                output_parameters=caller.output_parameters,
                headers=caller.headers,
                deadline=None if (left := caller.seconds_left) is None else time.monotonic() + left,
            )
            for index, caller in enumerate(call._callers)
        ]
        return cls(call.model, call.version, callers, call._rule)

    def unpack(self, ask: Ask) -> Call:
        callers: Any = self.callers
        for caller in callers:
            caller.ask = ask
        return served(callers, self.model, self.version, self.rule)


def answer(call: Call, question: Question) -> Any:
    return getattr(call._callers[question.caller], question.about)(*question.arguments)
