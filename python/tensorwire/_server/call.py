"""What a handler can know of the call that it answers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from .._native.rpc import Batch, Caller
from .._rpc.metadata import Metadata, from_headers, to_headers
from .regrouping import SharedMetadata, Watch

Parameter = bool | int | float | str | None

# Clients refuse headers over 8 KiB, in which each takes 32 bytes more than its text.
_MAX_REPLY_METADATA_BYTES = 6 << 10


@dataclass(frozen=True, kw_only=True)
class Call:
    """Given to a handler that takes a second argument.

    A batch has one for all its callers. If the handler reads a `protocol`, an `id`, `outputs` or a
    key of `metadata` on which they differ, it is stopped there, and they run again in batches that
    agree on it. `members` has each caller's own values, and stops nothing.
    """

    model: str = ""
    version: int = 1
    signature: str = "serving_default"
    method: str = "predict"
    """Or "classify" or "regress", whose one input, `inputs`, holds serialized tf.Examples."""
    # A factory leaves no class attribute, so `__getattr__` can fill these in when they are first read.
    protocol: str = field(default_factory=str)
    id: str = field(default_factory=str)
    outputs: tuple[str, ...] = field(default_factory=tuple)
    """The outputs that are wanted; none means all."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    metadata: dict[str, str | bytes] = field(default_factory=dict, repr=False)
    """gRPC metadata or HTTP headers, with lower-case keys. A key that ends in `-bin` has bytes."""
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
        if len(self._callers) < 2:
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

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in _READERS or not self._callers:
                raise AttributeError(f"'Call' object has no attribute {name!r}")
            return self.__dict__.setdefault(name, _READERS[name](self._callers, self._watch))


def describe(batch: Batch, model: str, version: int) -> Call:
    callers = batch.callers()
    return served(callers, model, version, Watch(batch) if len(callers) > 1 else None)


def served(callers: list[Caller], model: str, version: int, watch: Watch | None) -> Call:
    call, first = object.__new__(Call), callers[0]
    call.__dict__.update(
        model=model, version=version, signature=first.signature, method=first.method, _native=callers, _watch=watch
    )
    return call


def _agreed(name: str, callers: list[Caller], watch: Watch | None) -> Any:
    """None if the callers differ, which can only be seen once they have been answered."""
    first, *others = (getattr(caller, name) for caller in callers)
    if watch and any(other != first for other in others):
        watch.read(name)
        return None
    return first


def _metadata(callers: list[Caller], watch: Watch | None) -> dict[str, str | bytes]:
    each = [from_headers(caller.headers) for caller in callers]
    return SharedMetadata(each, watch) if watch else each[0]


def _deadline(callers: list[Caller], _: Watch | None) -> float | None:
    times_left = [left for caller in callers if (left := caller.seconds_left) is not None]
    return time.monotonic() + max(times_left) if len(times_left) == len(callers) else None


_READERS: dict[str, Callable[[list[Caller], Watch | None], object]] = {
    "protocol": lambda callers, watch: _agreed("protocol", callers, watch) or "",
    "id": lambda callers, watch: _agreed("id", callers, watch) or "",
    "outputs": lambda callers, watch: tuple(_agreed("outputs", callers, watch) or ()),
    "parameters": lambda callers, _: callers[0].parameters,
    "metadata": _metadata,
    "deadline": _deadline,
}
