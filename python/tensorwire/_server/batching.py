"""Which callers may share a batch, and which models may be batched at all."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from .declarations import Signature, Spec

PER_REQUEST_HEADERS = (
    # Deadlines and lengths
    "grpc-timeout",
    "x-envoy-expected-rq-timeout-ms",
    "content-length",
    "inference-header-content-length",
    # Request ids
    "request-id",
    "x-correlation-id",
    "x-ms-client-request-id",
    "x-request-id",
    # Trace context
    "traceparent",
    "tracestate",
    "b3",
    "grpc-trace-bin",
    "sentry-trace",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-cloud-trace-context",
    "x-datadog-parent-id",
    "x-datadog-tags",
    "x-datadog-trace-id",
)


class BatchRule(NamedTuple):
    """The callers in a batch agree on `headers`; or, if `is_exclusion`, on all other headers."""

    headers: tuple[str, ...]
    is_exclusion: bool

    def shared(self, metadata: dict[str, str | bytes]) -> dict[str, str | bytes]:
        """What a batch's `Call` shows of any one caller's metadata."""
        kept = {key: value for key, value in metadata.items() if (key in self.headers) != self.is_exclusion}
        return kept if self.is_exclusion else _NamedHeaders(kept, self.headers)


def batch_rule(batch_by: Iterable[str] | None, wants_call: bool) -> BatchRule:
    if batch_by is None:
        return BatchRule(PER_REQUEST_HEADERS, is_exclusion=True) if wants_call else BatchRule((), is_exclusion=False)
    names = [batch_by] if isinstance(batch_by, str) else list(batch_by)
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f"batch_by lists the names of headers, and {name!r} is not one")
    return BatchRule(tuple(name.lower() for name in names), is_exclusion=False)


class _NamedHeaders(dict[str, str | bytes]):
    """Asking for a header outside `batch_by` is no KeyError, which a check could take for the header's absence."""

    def __init__(self, entries: dict[str, str | bytes], names: tuple[str, ...]) -> None:
        super().__init__(entries)
        self._names = names

    def _check(self, key: object) -> None:
        if key not in self._names:
            raise LookupError(
                f"the callers in a batch may differ in the header {key!r}: "
                f"add it to batch_by, which is {list(self._names)}, or read it from call.members"
            )

    def __missing__(self, key: str) -> NoReturn:
        self._check(key)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        self._check(key)
        return super().__contains__(key)

    if not TYPE_CHECKING:

        def get(self, key, default=None):
            self._check(key)
            return super().get(key, default)

        def pop(self, key, *default):
            self._check(key)
            return super().pop(key, *default)

        def setdefault(self, key, default=None):
            self._check(key)
            return super().setdefault(key, default)

        def copy(self):
            return _NamedHeaders(self, self._names)


def check_rows(signature: Signature, max_batch_size: int) -> None:
    """Refuse a signature whose shapes show that the rows of an output are not the callers' rows."""
    if signature.max_rows is not None and max_batch_size > signature.max_rows:
        raise ValueError(f"max_batch_size is {max_batch_size}, but the model takes at most {signature.max_rows} rows")
    inputs = signature.inputs or []
    row_names = {_dim_name(spec, 0) for spec in inputs} - {None}
    other_names = {name for spec in inputs for name in spec.dim_names[1:]} - {None}
    # Such calls are neither joined nor split.
    is_always_full = bool(inputs) and all(spec.shape and spec.shape[0] == max_batch_size for spec in inputs)
    for spec in signature.outputs or ():
        if spec.shape is None:
            continue
        if not spec.shape:
            reason = "it is a scalar"
        elif spec.shape[0] is not None and not (is_always_full and spec.shape[0] == max_batch_size):
            reason = f"its first dimension is always {spec.shape[0]}"
        elif later := row_names.intersection(spec.dim_names[1:]):
            reason = f"the inputs' first dimension, {later.pop()!r}, is a later one in it"
        elif _dim_name(spec, 0) in other_names - row_names:
            reason = f"its first dimension, {spec.dim_names[0]!r}, is a later one in the inputs"
        else:
            continue
        raise ValueError(
            f"the model cannot be batched, since output {_described(spec)} does not have one row for each row "
            f"of the inputs: {reason}. Serve it without max_batch_size, or correct the declared shape"
        )


def check_padding(signature: Signature, padded: Collection[str]) -> None:
    """Refuse a signature with an output that could show padding and cannot be cut back."""
    if signature.inputs is not None and not any(spec.name in padded for spec in signature.inputs):
        return
    known = {name for spec in signature.inputs or () for name in spec.dim_names[1:]} - {None}
    for spec in signature.outputs or ():
        for axis, size in enumerate(spec.shape or ()):
            if axis and size is None and _dim_name(spec, axis) not in known:
                raise ValueError(
                    f"the model cannot be padded, since dimension {axis} of output {_described(spec)} could show the "
                    "padding. Declare it with its size, or with the name of the input's dimension that it equals"
                )


def _dim_name(spec: Spec, axis: int) -> str | None:
    return spec.dim_names[axis] if axis < len(spec.dim_names) else None


def _described(spec: Spec) -> str:
    return f"{spec.name!r} {[_dim_name(spec, axis) or size for axis, size in enumerate(spec.shape or ())]}"
