"""What a handler can know of the call that it answers."""

import base64
import binascii
import time
from dataclasses import dataclass, field

from .._native.rpc import Batch

Parameter = bool | int | float | str | None


@dataclass(frozen=True, kw_only=True)
class Call:
    """Given to a handler that takes a second argument.

    A batch shows what its calls share: the metadata entries, protocol and id that are equal in
    all of them, every output that any of them wants, and the latest deadline.
    """

    model: str = ""
    version: int = 1
    signature: str = "serving_default"
    protocol: str = ""
    id: str = ""
    outputs: tuple[str, ...] = ()
    """The outputs that are wanted; none means all."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    metadata: dict[str, str | bytes] = field(default_factory=dict, repr=False)
    """gRPC metadata or HTTP headers, with lower-case keys. A key that ends in `-bin` has bytes."""
    deadline: float | None = None
    """On the clock of `time.monotonic`."""

    def time_remaining(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())


def describe(batch: Batch, model: str, version: int) -> Call:
    protocols, signatures, ids, outputs, parameters, headers, times_left = zip(*batch.calls(), strict=True)
    first, *others = map(_metadata, headers)
    return Call(
        model=model,
        version=version,
        signature=signatures[0],
        protocol=protocols[0] if len(set(protocols)) == 1 else "",
        id=ids[0] if len(set(ids)) == 1 else "",
        outputs=tuple({name: None for names in outputs for name in names}) if all(outputs) else (),
        parameters=parameters[0],
        metadata={key: value for key, value in first.items() if all(other.get(key) == value for other in others)},
        deadline=None if None in times_left else time.monotonic() + max(times_left),
    )


def _metadata(headers: list[tuple[str, bytes]]) -> dict[str, str | bytes]:
    values: dict[str, list[bytes]] = {}
    for key, value in headers:
        values.setdefault(key, []).append(value)
    return {
        key: b",".join(map(_binary, parts)) if key.endswith("-bin") else b",".join(parts).decode(errors="replace")
        for key, parts in values.items()
    }


def _binary(value: bytes) -> bytes:
    try:
        return base64.b64decode(value + b"=" * (-len(value) % 4), validate=True)
    except binascii.Error:
        return value
