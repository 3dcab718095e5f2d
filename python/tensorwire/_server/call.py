"""What a handler can know of the call that it answers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from .._native.rpc import Batch, Caller
from .._rpc.metadata import Metadata, from_headers, to_headers
from .batching import BatchRule

if TYPE_CHECKING:
    from .model import Model

Parameter = bool | int | float | str | None

# Clients refuse headers over 8 KiB, in which each takes 32 bytes more than its text.
_MAX_REPLY_METADATA_BYTES = 6 << 10


@dataclass(frozen=True, kw_only=True)
class Call:
    """Given to a handler that takes a second argument.

    A batch has one for all its callers, with what they share. `members` has each caller's own.
    """

    __module__ = "tensorwire"

    model: str = ""
    version: int = 1
    signature: str = "serving_default"
    method: str = "predict"
    """Or "classify" or "regress", whose one input, `inputs`, holds serialized tf.Examples."""
    # A factory leaves no class attribute, so `__getattr__` can fill these in when they are first read.
    protocol: str = field(default_factory=str)
    id: str = field(default_factory=str, repr=False)
    """On a model that batches, reading it raises: each of `members` has its own."""
    outputs: tuple[str, ...] = field(default_factory=tuple)
    """The outputs that are wanted; none means all."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    input_parameters: dict[str, dict[str, Parameter]] = field(default_factory=dict)
    """By name, for the inputs that have any."""
    output_parameters: dict[str, dict[str, Parameter]] = field(default_factory=dict)
    """By name, for the wanted outputs that have any."""
    metadata: dict[str, str | bytes] = field(default_factory=dict, repr=False)
    """gRPC metadata or HTTP headers, with lower-case keys. A key that ends in `-bin` has bytes.

    On a model that batches it has the headers that the callers share.
    """
    deadline: float | None = field(default_factory=lambda: None)
    """On the clock of `time.monotonic`. In a batch, the latest."""

    def time_remaining(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def cancelled(self) -> bool:
        """Whether the caller has gone or its deadline has passed; in a batch, whether that holds for all."""
        return bool(self._callers) and all(caller.is_cancelled() for caller in self._callers)

    def set_reply_metadata(self, metadata: Metadata) -> None:
        """Set headers of the reply, or of the failure. A handler that yields must do so before its first yield."""
        headers = to_headers(metadata)
        if sum(len(key) + len(value) + 32 for key, value in headers) > _MAX_REPLY_METADATA_BYTES:
            raise ValueError(f"reply metadata may take at most {_MAX_REPLY_METADATA_BYTES} bytes")
        for caller in self._callers:
            caller.set_reply_headers(headers)

    @property
    def members(self) -> tuple["Call", ...]:
        """The `Call` of each caller in a batch, in the order of their rows; otherwise just this one."""
        if self._rule is None:
            return (self,)
        return tuple(served([caller], self.model, self.version, None) for caller in self._callers)

    @property
    def rows(self) -> int:
        """How many rows of the inputs are this call's, if the model batches; otherwise 1."""
        return sum(caller.rows for caller in self._callers) if self._callers else 1

    @property
    def _callers(self) -> Sequence[Caller]:
        callers: Sequence[Caller] = self.__dict__.get("_native", ())
        return callers

    @property
    def _rule(self) -> BatchRule | None:
        rule: BatchRule | None = self.__dict__.get("_batch_rule")
        return rule

    def __getstate__(self) -> dict[str, Any]:
        names = [item.name for item in fields(self) if item.name != "id" or self._rule is None]
        return {name: getattr(self, name) for name in names} | {"_batch_rule": self._rule}

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "id" and self._rule is not None:
                raise RuntimeError("a model that batches has no single call.id; read the id of each of call.members")
            if name not in _READERS or not self._callers:
                raise AttributeError(f"'Call' object has no attribute {name!r}")
            return self.__dict__.setdefault(name, _READERS[name](self))


def describe(batch: Batch, model: "Model") -> Call:
    return served(batch.callers(), model.name, model.version, model.batch_rule)


def served(callers: list[Caller], model: str, version: int, rule: BatchRule | None) -> Call:
    """`rule` is None unless the model batches."""
    call, first = object.__new__(Call), callers[0]
    call.__dict__.update(
        model=model, version=version, signature=first.signature, method=first.method, _native=callers, _batch_rule=rule
    )
    return call


def _metadata(call: Call) -> dict[str, str | bytes]:
    metadata = from_headers(call._callers[0].headers)
    return metadata if call._rule is None else call._rule.shared(metadata)


def _deadline(call: Call) -> float | None:
    times_left = [left for caller in call._callers if (left := caller.seconds_left) is not None]
    return time.monotonic() + max(times_left) if len(times_left) == len(call._callers) else None


# The scheduler joins only callers that agree on what is read from the first.
_READERS: dict[str, Callable[[Call], object]] = {
    "protocol": lambda call: call._callers[0].protocol,
    "id": lambda call: call._callers[0].id,
    "outputs": lambda call: tuple(call._callers[0].outputs),
    "parameters": lambda call: call._callers[0].parameters,
    "input_parameters": lambda call: call._callers[0].input_parameters,
    "output_parameters": lambda call: call._callers[0].output_parameters,
    "metadata": _metadata,
    "deadline": _deadline,
}
