"""A model as the server is told of it: a handler, its declarations, and how it is run."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._native.rpc import Health, usable_cores
from .._rpc import checks
from .batching import BatchRule, batch_rule, check_padding, check_rows
from .declarations import Described, Signature
from .groups import WorkerGroup
from .handlers import Handler, is_async, is_streaming, runner, wants_call
from .padding import Scalar, padding_bytes

_ASYNC_CALLS_AT_ONCE = 256

_MAX_DEFAULT_WORKERS = 4


@dataclass(kw_only=True)
class Model:
    name: str
    handler: Handler
    version: int = 1
    labels: Sequence[str] = ()
    is_default: bool = False
    platform: str = "python"
    signatures: Sequence[Signature] = (Signature(),)
    workers: int | None = None
    max_batch_size: int | None = None
    declared_batch_size: int = 0
    """What Triton's clients are told of a model that takes rows, but whose calls are not joined."""
    max_batch_delay: float = 0.0
    allowed_batch_sizes: Sequence[int] = ()
    """A batch is filled up to the next of these, which ascend."""
    pad: Mapping[str, Scalar] = field(default_factory=dict)
    batch_by: Iterable[str] | None = None
    unjoined: Sequence[str] | None = None
    """If the handler splits its batches: the inputs whose shapes may differ within one."""
    health: Health | None = None
    class_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each output, the names of its classes."""
    serialized_config: bytes | None = None
    """Triton's `ModelConfig`, if it was loaded with one."""
    wants_call: bool = field(init=False)
    run: Callable[..., Any] = field(init=False)
    """The handler, with positional arguments."""
    batch_rule: BatchRule | None = field(init=False, default=None)
    is_async: bool = field(init=False)
    is_streaming: bool = field(init=False)
    padding: dict[str, dict[str, bytes]] = field(init=False)

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text for text in (self.name, *self.labels)):
            raise ValueError(f"a model's name and labels must be text, and not empty: {self.name!r}, {self.labels!r}")
        self.version = checks.natural("version", self.version)
        if isinstance(handler := self.handler, WorkerGroup):
            self.wants_call, self.is_async, self.is_streaming = (
                handler.wants_call,
                handler.is_async,
                handler.is_streaming,
            )
        else:
            self.wants_call, self.is_async, self.is_streaming = (
                wants_call(handler),
                is_async(handler),
                is_streaming(handler),
            )
        self.run = runner(handler, self.wants_call)
        self.padding = {name: padding_bytes(name, value) for name, value in self.pad.items()}
        self.class_labels = {output: list(labels) for output, labels in self.class_labels.items()}
        self.max_batch_delay = checks.seconds("max_batch_delay", self.max_batch_delay)
        if self.workers is not None:
            checks.positive("workers", self.workers)
        if self.max_batch_size is not None:
            checks.positive("max_batch_size", self.max_batch_size)
            if self.is_streaming and self.unjoined is None:
                raise ValueError("a handler that yields cannot be batched")
            self.batch_rule = batch_rule(self.batch_by, self.wants_call)
            self._check_padding()
            for signature in self.signatures:
                check_rows(signature, self.max_batch_size)
                if self.pad:
                    check_padding(signature, self.pad)
        elif self.max_batch_delay or self.pad:
            raise ValueError(f"{'pad' if self.pad else 'max_batch_delay'} needs max_batch_size")

    @property
    def subject(self) -> str:
        """What the log calls it."""
        return f"model {self.name!a}"

    def _check_padding(self) -> None:
        for name, by_dtype in self.padding.items():
            specs = [spec for signature in self.signatures for spec in signature.inputs or () if spec.name == name]
            if not specs and all(signature.inputs is not None for signature in self.signatures):
                raise ValueError(f"pad names {name!r}, which is not an input of the model")
            if misfits := [spec.dtype for spec in specs if spec.dtype and spec.dtype not in by_dtype]:
                raise ValueError(f"pad[{name!r}] is {self.pad[name]!r}, which is not a {misfits[0]}")

    @property
    def concurrency(self) -> int:
        """How many batches or streams run at once."""
        if self.workers:
            return self.workers
        # Batches only form while calls have to wait.
        each = _ASYNC_CALLS_AT_ONCE if self.is_async and not self.max_batch_size else 1
        return each * self.handler.count if isinstance(self.handler, WorkerGroup) else each

    def run_by(self, handler: Handler, concurrency: int = 1) -> "Model":
        """The model as one worker of its group sees it."""
        model = copy.copy(self)
        model.handler, model.workers = handler, concurrency
        model.run = runner(handler, self.wants_call)
        return model


def default_workers(described: Described, max_batch_size: int | None) -> int | None:
    """A runtime that is thread-safe takes a few calls at once, unless they are to wait and form batches."""
    return min(usable_cores(), _MAX_DEFAULT_WORKERS) if described.is_thread_safe and not max_batch_size else None
